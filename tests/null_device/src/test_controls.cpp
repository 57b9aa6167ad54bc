// What gpu.py calls: chosen nodes that no torch op would make, and counters of how the driver was used.
#include "device/device.h"

extern "C" {

// How often a graph's nodes were counted.
int null_device_counts = 0;
// Queries of a graph that was destroyed or invalidated, or of a node of the wrong type.
int null_device_illegal_calls = 0;
// Unless it is negative, one query fails after this many more.
int null_device_fail_after = -1;

// The fields are those of gpu.launch.
struct ChosenNode {
    int type;
    const char *name;
    unsigned grid[3], block[3];
    size_t bytes;
    uint64_t duration_ns;
    int programmatic;
    Work::Handle handle;
    Graph *body;
};

static Work work_of(const ChosenNode &node) {
    const dim3 grid(node.grid[0], node.grid[1], node.grid[2]), block(node.block[0], node.block[1], node.block[2]);
    Work work = kernel(function_named(node.name), grid, block);
    work.type = node.type;
    work.bytes = node.bytes;
    work.duration_ns = node.duration_ns;
    work.programmatic = node.programmatic;
    work.handle = node.handle;
    work.body = node.body;
    return work;
}

cudaError_t null_device_launch(const ChosenNode *node, cudaStream_t stream) {
    ApiCall call(node->type == CU_GRAPH_NODE_TYPE_MEMCPY   ? CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020
                 : node->type == CU_GRAPH_NODE_TYPE_MEMSET ? CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_v3020
                                                           : CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    return submit(call, work_of(*node), stream);
}

// A graph in which each node waits for the one before it.
Graph *null_device_chain(const ChosenNode *nodes, size_t count) {
    Graph *graph = new Graph;
    std::vector<Node *> previous;
    for (size_t index = 0; index < count; index++) previous = {graph->add(work_of(nodes[index]), previous)};
    return graph;
}

}  // extern "C"

namespace null_device {

void note_count() { null_device_counts++; }

CUresult illegal_call(const char *what) {
    Lock lock;
    log(std::string("illegal: ") + what);
    null_device_illegal_calls++;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult check_query(const Graph *graph) {
    Lock lock;
    if (!graph || !graph->usable) return illegal_call("a query of a graph that is gone");
    if (null_device_fail_after >= 0 && null_device_fail_after-- == 0) return CUDA_ERROR_UNKNOWN;
    return CUDA_SUCCESS;
}

}  // namespace null_device
