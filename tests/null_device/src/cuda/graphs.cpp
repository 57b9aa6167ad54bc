// libcuda: the queries of captures and graphs. These are all that graphlabel calls.
// Wherever cuda.h allows a driver to be awkward, this one is, or a setting makes it so.
#include "../device/device.h"

// cuda.h renames these to the forms of its own version. We define the forms of every version.
#undef cuStreamGetCaptureInfo
#undef cuGraphGetEdges

// A node's CUkernel differs from its CUfunction in this bit, so that we notice one that is passed for the other.
constexpr uintptr_t KERNEL_HANDLE_BIT = 1;

static const Graph *graph_of(const void *handle) { return static_cast<const Graph *>(handle); }
static const Node *node_of(CUgraphNode handle) { return reinterpret_cast<const Node *>(handle); }

static CUresult check_node(CUgraphNode handle) { return check_query(handle ? node_of(handle)->graph : nullptr); }

static CUresult check_node(CUgraphNode handle, CUgraphNodeType type) {
    if (CUresult error = check_node(handle)) return error;
    return node_of(handle)->type == type ? CUDA_SUCCESS : illegal_call("a query of a node of another type");
}

void null_device::copy_out(const std::vector<Node *> &nodes, CUgraphNode *buffer, size_t *count) {
    for (size_t index = 0; buffer && index < *count; index++) {
        buffer[index] = index < nodes.size() ? CUgraphNode(nodes[index]) : nullptr;
    }
    if (!buffer || *count > nodes.size()) *count = nodes.size();
}

static void copy_out_with_edges(const std::vector<Node *> &nodes, CUgraphNode *buffer, CUgraphEdgeData *edge_data,
                                size_t *count) {
    copy_out(nodes, buffer, count);
    if (edge_data) std::fill_n(edge_data, *count, CUgraphEdgeData{});
}

// cuda.h promises no order.
static std::vector<Node *> in_listing_order(std::vector<Node *> nodes) {
    const std::string order = setting("NULL_DEVICE_NODE_ORDER", "creation");
    if (order == "reversed") std::reverse(nodes.begin(), nodes.end());
    if (order == "last two swapped" && nodes.size() > 1) std::swap(nodes.back(), nodes[nodes.size() - 2]);
    return nodes;
}

static void walk(const Graph &graph) {
    for (const Node *node : graph.nodes) static_cast<void>(*static_cast<const volatile int *>(&node->type));
}

extern "C" {

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **frontier, const CUgraphEdgeData **edge_data, size_t *count) {
    Lock lock;
    // A real driver refuses only while a blocking stream is captured. We refuse during any capture.
    if (is_default_stream(stream) && !running_captures.empty()) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const Capture *capture = stream_of(stream)->capture;
    if (capture && capture->graph->has_programmatic_edges && frontier && !edge_data) return CUDA_ERROR_LOSSY_QUERY;
    return as_driver_result(capture_info(stream, reinterpret_cast<cudaStreamCaptureStatus *>(status),
                                         reinterpret_cast<unsigned long long *>(id), graph, frontier,
                                         reinterpret_cast<const cudaGraphEdgeData **>(edge_data), count));
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **frontier, size_t *count) {
    return cuStreamGetCaptureInfo_v3(stream, status, id, graph, frontier, nullptr, count);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return as_driver_result(cudaThreadExchangeStreamCaptureMode(reinterpret_cast<cudaStreamCaptureMode *>(mode)));
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    Lock lock;
    const Graph *graph = graph_of(handle);
    if (CUresult error = check_query(graph)) return error;
    if (nodes) {
        copy_out(in_listing_order(graph->nodes), nodes, count);
    } else {
        note_count();
        if (setting("NULL_DEVICE_WALKS_TO_COUNT", 1)) walk(*graph);
        *count = graph->nodes.size();
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    Lock lock;
    if (CUresult error = check_query(graph_of(graph))) return error;
    std::vector<Node *> roots;
    for (Node *node : graph_of(graph)->nodes) {
        if (node->dependencies.empty()) roots.push_back(node);
    }
    copy_out(roots, nodes, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges_v2(CUgraph handle, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *edge_data,
                            size_t *count) {
    Lock lock;
    const Graph *graph = graph_of(handle);
    if (CUresult error = check_query(graph)) return error;
    if (from && !edge_data && graph->has_programmatic_edges) return CUDA_ERROR_LOSSY_QUERY;
    std::vector<Node *> sources, targets;
    for (Node *node : graph->nodes) {
        sources.insert(sources.end(), node->dependencies.begin(), node->dependencies.end());
        targets.resize(sources.size(), node);
    }
    size_t capacity = *count;
    copy_out(sources, from, &capacity);
    copy_out_with_edges(targets, to, to ? edge_data : nullptr, count);
    for (size_t index = 0; to && edge_data && index < *count; index++) {
        if (targets[index]->programmatic) edge_data[index].type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) {
    return cuGraphGetEdges_v2(graph, from, to, nullptr, count);
}

CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *edge_data,
                                       size_t *count) {
    Lock lock;
    if (CUresult error = check_node(node)) return error;
    copy_out_with_edges(node_of(node)->dependencies, nodes, nodes ? edge_data : nullptr, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependentNodes_v2(CUgraphNode handle, CUgraphNode *nodes, CUgraphEdgeData *edge_data,
                                         size_t *count) {
    Lock lock;
    if (CUresult error = check_node(handle)) return error;
    copy_out_with_edges(node_of(handle)->dependents, nodes, nodes ? edge_data : nullptr, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    if (CUresult error = check_node(node)) return error;
    memcpy(type, &node_of(node)->type, sizeof *type);  // It may be a type that this cuda.h does not know.
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS *params) {
    if (CUresult error = check_node(handle, CU_GRAPH_NODE_TYPE_KERNEL)) return error;
    const Node &node = *node_of(handle);
    *params = {};
    if (node.handle == Work::FUNC) params->func = CUfunction(node.function);
    if (node.handle == Work::KERN) params->kern = CUkernel(uintptr_t(node.function) | KERNEL_HANDLE_BIT);
    params->gridDimX = node.grid.x, params->gridDimY = node.grid.y, params->gridDimZ = node.grid.z;
    params->blockDimX = node.block.x, params->blockDimY = node.block.y, params->blockDimZ = node.block.z;
    params->sharedMemBytes = node.shared_memory;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *params) {
    if (CUresult error = check_node(node, CU_GRAPH_NODE_TYPE_MEMCPY)) return error;
    *params = {};
    params->WidthInBytes = node_of(node)->bytes;
    params->Height = params->Depth = 1;
    params->srcMemoryType = params->dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *params) {
    if (CUresult error = check_node(node, CU_GRAPH_NODE_TYPE_MEMSET)) return error;
    *params = {};
    params->elementSize = node_of(node)->bytes % 4 ? 1 : 4;
    params->width = node_of(node)->bytes / params->elementSize;
    params->height = 1;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *body) {
    if (CUresult error = check_node(node, CU_GRAPH_NODE_TYPE_GRAPH)) return error;
    *body = CUgraph(node_of(node)->body);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
    if (!function || uintptr_t(function) & KERNEL_HANDLE_BIT) return CUDA_ERROR_INVALID_HANDLE;
    *name = reinterpret_cast<const Function *>(function)->name;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char **name, CUkernel kernel) {
    return cuFuncGetName(name, CUfunction(uintptr_t(kernel) ^ KERNEL_HANDLE_BIT));
}

CUresult cuGraphNodeGetToolsId(CUgraphNode node, unsigned long long *id) {
    if (CUresult error = check_node(node)) return error;
    *id = uint64_t(node_of(node)->graph->id) << 32 | node_of(node)->id;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetId(CUgraph graph, unsigned *id) {
    if (!graph || !graph_of(graph)->usable) return illegal_call("a query of a graph that is gone");
    *id = graph_of(graph)->id;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecGetId(CUgraphExec executable, unsigned *id) { return cuGraphGetId(CUgraph(executable), id); }

}  // extern "C"
