// libcudart: streams, events and waiting. During a capture, events carry dependencies from one stream to another.
#include "../device/device.h"

// The state of a stream when the event was recorded.
struct Event {
    uint64_t time = 0;
    Capture *capture = nullptr;
    std::vector<Node *> frontier = {};

    bool is_captured() const { return capture && !capture->ended; }
};

static Event &event_of(cudaEvent_t handle) { return *reinterpret_cast<Event *>(handle); }

// The host may not ask after work that is only being captured.
static cudaError_t check_host_may_ask(const Stream &stream) {
    Lock lock;
    if (stream.capture) return invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported, "waiting for its stream");
    return check_unsafe_call("waiting for a stream");
}

static cudaError_t check_host_may_ask(const Event &event) {
    Lock lock;
    if (event.is_captured()) return invalidate(*event.capture, cudaErrorCapturedEvent, "waiting for its event");
    return check_unsafe_call("waiting for an event");
}

static cudaError_t submit_node_of_type(const ApiCall &call, CUgraphNodeType type, cudaStream_t stream) {
    Work work;
    work.type = type;
    return remember(submit(call, work, stream));
}

// Removes each node that another one depends on, directly or not.
static void prune(std::vector<Node *> &frontier) {
    std::set<Node *> implied;
    for (std::vector<Node *> pending = frontier; !pending.empty();) {
        Node *node = pending.back();
        pending.pop_back();
        for (Node *dependency : node->dependencies) {
            if (implied.insert(dependency).second) pending.push_back(dependency);
        }
    }
    const auto is_implied = [&](Node *node) { return implied.count(node); };
    frontier.erase(std::remove_if(frontier.begin(), frontier.end(), is_implied), frontier.end());
}

// The stream becomes part of the event's capture, and its next node will also depend on what came before the event.
static cudaError_t join_capture(cudaStream_t handle, const Event &event) {
    Stream &stream = *stream_of(handle);
    if (is_default_stream(handle)) {
        return invalidate(*event.capture, cudaErrorStreamCaptureImplicit, "the default stream joining it");
    }
    if (stream.capture && stream.capture != event.capture) {
        return invalidate(*stream.capture, cudaErrorStreamCaptureMerge, "waiting for another capture");
    }
    stream.capture = event.capture;
    stream.capture->streams.insert(&stream);
    for (Node *node : event.frontier) {
        if (!std::count(stream.frontier.begin(), stream.frontier.end(), node)) stream.frontier.push_back(node);
    }
    if (setting("NULL_DEVICE_PRUNES_EDGES", 0)) prune(stream.frontier);
    return cudaSuccess;
}

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int priority) {
    *stream = cudaStream_t(new_stream(priority));
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
    *priority = stream_of(stream)->priority;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020);
    const Stream &stream = *stream_of(handle);
    if (cudaError_t error = check_host_may_ask(stream)) return remember(error);
    wait_until(stream.free_at);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    const Stream &stream = *stream_of(handle);
    if (cudaError_t error = check_host_may_ask(stream)) return remember(error);
    return stream.free_at <= now() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaDeviceSynchronize() {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020);
    {
        Lock lock;
        for (Capture *capture : running_captures) {
            if (capture->origin->device != current_device) continue;
            return remember(invalidate(*capture, cudaErrorStreamCaptureUnsupported, "cudaDeviceSynchronize"));
        }
    }
    wait_until(device_free_at());
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = cudaEvent_t(new Event);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete &event_of(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned flags) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaEventRecordWithFlags_v11010);
    Lock lock;
    const Stream &stream = *stream_of(handle);
    if (stream.capture && flags == cudaEventRecordExternal) {
        return submit_node_of_type(call, CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle);
    }
    event_of(event) = {std::max(stream.free_at, now()), stream.capture, stream.frontier};
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020);
    if (cudaError_t error = check_host_may_ask(event_of(event))) return remember(error);
    wait_until(event_of(event).time);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    if (cudaError_t error = check_host_may_ask(event_of(event))) return remember(error);
    return event_of(event).time <= now() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    for (const Event *event : {&event_of(start), &event_of(end)}) {
        if (event->is_captured()) return remember(check_host_may_ask(*event));
    }
    *milliseconds = int64_t(event_of(end).time - event_of(start).time) / 1e6;
    return cudaSuccess;
}

// An event that was never recorded holds nothing to wait for. NVIDIA does not say what becomes of a wait for an event
// of an earlier capture, so that is let through.
cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaStreamWaitEvent_v3020);
    Lock lock;
    Stream &stream = *stream_of(handle);
    if (stream.capture && flags == cudaEventWaitExternal) {
        return submit_node_of_type(call, CU_GRAPH_NODE_TYPE_WAIT_EVENT, handle);
    }
    if (event_of(event).is_captured()) return remember(join_capture(handle, event_of(event)));
    if (stream.capture && event_of(event).time && !event_of(event).capture) {
        return remember(invalidate(*stream.capture, cudaErrorStreamCaptureIsolation, "waiting for uncaptured work"));
    }
    stream.free_at = std::max(stream.free_at, event_of(event).time);
    return cudaSuccess;
}

}  // extern "C"
