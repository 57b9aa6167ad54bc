// libcudart: capturing, instantiating and launching graphs.
#include "../device/device.h"

// Whether every node leads to the stream that began the capture, as it must when the capture ends.
static bool all_work_is_joined(const Capture &capture) {
    const std::vector<Node *> &nodes = capture.graph->nodes;
    std::vector<char> joined(nodes.size());
    for (const Node *node : capture.origin->frontier) joined[node->id] = true;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
        if (!joined[(*node)->id]) return false;
        for (const Node *dependency : (*node)->dependencies) joined[dependency->id] = true;
    }
    return true;
}

cudaError_t null_device::capture_info(cudaStream_t handle, cudaStreamCaptureStatus *status, unsigned long long *id,
                                      cudaGraph_t *graph, const cudaGraphNode_t **frontier,
                                      const cudaGraphEdgeData **edge_data, size_t *frontier_size) {
    Lock lock;
    Stream &stream = *stream_of(handle);
    if (!stream.capture || stream.capture->invalidated) {
        *status = stream.capture ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusNone;
        return cudaSuccess;
    }
    static const cudaGraphEdgeData ordinary_edges[4096] = {};
    *status = cudaStreamCaptureStatusActive;
    if (id) *id = stream.capture->id;
    if (graph) *graph = cudaGraph_t(stream.capture->graph);
    if (frontier) *frontier = reinterpret_cast<cudaGraphNode_t *>(stream.frontier.data());
    if (edge_data) *edge_data = ordinary_edges;
    if (frontier_size) *frontier_size = stream.frontier.size();
    return cudaSuccess;
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    std::swap(*mode, thread_capture_mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaStreamBeginCapture_v10000);
    Lock lock;
    Stream *stream = stream_of(handle);
    if (is_default_stream(handle)) return remember(cudaErrorStreamCaptureUnsupported);
    if (stream->capture) return remember(cudaErrorIllegalState);
    static unsigned long long next_id = 1;
    stream->capture = new Capture{next_id++, new Graph, stream, mode, std::this_thread::get_id(), {stream}};
    running_captures.insert(stream->capture);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaStreamEndCapture_v10000);
    Lock lock;
    *graph = nullptr;
    Capture *capture = stream_of(handle)->capture;
    if (!capture) return remember(cudaErrorIllegalState);
    if (capture->origin != stream_of(handle)) return remember(cudaErrorStreamCaptureUnmatched);

    const bool is_joined = all_work_is_joined(*capture);
    for (Stream *stream : capture->streams) {
        stream->capture = nullptr;
        stream->frontier.clear();
    }
    capture->ended = true;
    running_captures.erase(capture);

    if (capture->invalidated) return remember(cudaErrorStreamCaptureInvalidated);
    if (!is_joined) return remember(invalidate(*capture, cudaErrorStreamCaptureUnjoined, "a stream that did not join"));
    *graph = cudaGraph_t(capture->graph);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    return capture_info(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **frontier,
                                     const cudaGraphEdgeData **edge_data, size_t *frontier_size) {
    return capture_info(stream, status, id, graph, frontier, edge_data, frontier_size);
}
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **frontier, size_t *frontier_size) {
    return capture_info(stream, status, id, graph, frontier, nullptr, frontier_size);
}
#endif

// torch asks this itself. Unlike the driver's form, which graphlabel uses, it is never counted or made to misbehave.
cudaError_t cudaGraphGetNodes(cudaGraph_t handle, cudaGraphNode_t *nodes, size_t *count) {
    Lock lock;
    copy_out(reinterpret_cast<Graph *>(handle)->nodes, nodes, count);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *handle, cudaGraph_t graph_handle, unsigned long long) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaGraphInstantiateWithFlags_v11040);
    Lock lock;
    const Graph *graph = reinterpret_cast<Graph *>(graph_handle);
    if (!graph || !graph->usable) return remember(cudaErrorInvalidValue);
    Graph *executable = new Graph;  // It has an id of its own. Its nodes keep theirs.
    executable->nodes = graph->nodes;
    *handle = cudaGraphExec_t(executable);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *handle, cudaGraph_t graph, unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(handle, graph, flags);
}

// The executable keeps its id, and runs the other graph's work from now on.
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t handle, cudaGraph_t graph_handle, cudaGraphExecUpdateResultInfo *) {
    Lock lock;
    Graph &executable = *reinterpret_cast<Graph *>(handle);
    const Graph &graph = *reinterpret_cast<Graph *>(graph_handle);
    if (!graph.usable || graph.nodes.size() != executable.nodes.size()) return remember(cudaErrorGraphExecUpdateFailure);
    executable.nodes = graph.nodes;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000);
    Lock lock;
    const Graph *executable = reinterpret_cast<Graph *>(handle);
    Stream &stream = *stream_of(stream_handle);
    if (!executable || !executable->usable) return remember(cudaErrorInvalidValue);
    if (stream.capture) return remember(invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported, "a replay"));
    replay(call, *executable, stream);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    reinterpret_cast<Graph *>(graph)->usable = false;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return cudaGraphDestroy(cudaGraph_t(executable)); }

}  // extern "C"
