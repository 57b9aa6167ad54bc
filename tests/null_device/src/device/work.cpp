// Streams, and the running of work: one item at a time, or a whole graph.
#include "device.h"

namespace null_device {

// The ids that a profile shows.
constexpr unsigned DEFAULT_STREAM_ID = 7, FIRST_STREAM_ID = 13, FIRST_BRANCH_STREAM_ID = 1001;

static uint64_t last_work_ends[MAX_DEVICES];

uint64_t device_free_at() { return last_work_ends[current_device]; }

Stream *new_stream(int priority) {
    Lock lock;
    static unsigned next_id = FIRST_STREAM_ID;
    return new Stream{next_id++, current_device, priority};
}

bool is_default_stream(cudaStream_t handle) {
    return !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
}

Stream *stream_of(cudaStream_t handle) {
    if (!is_default_stream(handle)) return reinterpret_cast<Stream *>(handle);
    Lock lock;
    static Stream *defaults[MAX_DEVICES];
    if (!defaults[current_device]) defaults[current_device] = new Stream{DEFAULT_STREAM_ID, current_device};
    return defaults[current_device];
}

const Function *function_named(const std::string &name) {
    Lock lock;
    static auto &functions = *new std::map<std::string, Function>;
    auto entry = functions.try_emplace(name).first;
    entry->second.name = entry->first.c_str();
    return &entry->second;
}

Work kernel(const Function *function, dim3 grid, dim3 block, size_t shared_memory, void **arguments) {
    Work work;
    work.function = function;
    work.grid = grid;
    work.block = block;
    work.shared_memory = shared_memory;
    work.duration_ns = kernel_ns(*function, grid, block, arguments);
    return work;
}

Graph::Graph() {
    Lock lock;
    static unsigned next_id = 1;
    id = next_id++;
}

Node *Graph::add(const Work &work, const std::vector<Node *> &dependencies) {
    nodes.push_back(new Node{work, this, unsigned(nodes.size()), dependencies});
    for (Node *dependency : dependencies) dependency->dependents.push_back(nodes.back());
    has_programmatic_edges |= work.programmatic && !dependencies.empty();
    return nodes.back();
}

static bool shows_in_profile(const Work &work) {
    return work.type == CU_GRAPH_NODE_TYPE_KERNEL || work.type == CU_GRAPH_NODE_TYPE_MEMCPY ||
           work.type == CU_GRAPH_NODE_TYPE_MEMSET;
}

static bool is_allocated(const void *pointer) { return allocation_at(pointer).type != cudaMemoryTypeUnregistered; }

// Does the work now, and returns the made-up time at which the next item can start.
static uint64_t run(const Work &work, const Execution &execution) {
    if (work.type == CU_GRAPH_NODE_TYPE_MEMCPY && work.target) {
        // By the time of a replay, the memory of the capture may be gone.
        const bool is_there = !execution.graph_id || (is_allocated(work.target) && is_allocated(work.source));
        if (is_there) memmove(work.target, work.source, work.bytes);
    } else if (work.type == CU_GRAPH_NODE_TYPE_MEMSET && is_allocated(work.target)) {
        fill_memory(work.target, work.fill_value, work.bytes);
    } else if (work.callback) {
        work.callback(work.target);
    }
    if (!shows_in_profile(work)) return execution.start;
    const uint64_t end = record_work(work, execution);
    last_work_ends[execution.device] = std::max(last_work_ends[execution.device], end);
    return end + GAP_NS;
}

static bool is_empty(dim3 size) { return !size.x || !size.y || !size.z; }

cudaError_t submit(const ApiCall &call, const Work &work, cudaStream_t handle) {
    Lock lock;
    if (is_empty(work.grid) || is_empty(work.block)) return cudaErrorInvalidConfiguration;
    Stream &stream = *stream_of(handle);
    if (!stream.capture) {
        const uint64_t start = std::max(stream.free_at, now() + LAUNCH_LATENCY_NS);
        stream.free_at = run(work, {start, stream.device, stream.id, call.correlation});
    } else if (stream.capture->invalidated) {
        return cudaErrorStreamCaptureInvalidated;
    } else {
        stream.frontier = {stream.capture->graph->add(work, stream.frontier)};
    }
    return cudaSuccess;
}

// One launch of a graph. Every node starts as soon as its dependencies have ended, on the first lane that is free.
// The first lane is the launching stream. As on a GPU, the others have nothing to do with the streams of the capture.
class Replay {
public:
    Replay(const ApiCall &call, const Graph &executable, const Stream &stream)
        : call(call), executable(executable), stream(stream), next_nested_id(executable.nodes.size()) {}

    // Returns when the last node ends.
    uint64_t run_nodes(const Graph &graph, uint64_t start) {
        std::vector<uint64_t> ends;
        uint64_t last_end = start;
        for (const Node *node : graph.nodes) {
            uint64_t ready = start;
            for (const Node *dependency : node->dependencies) ready = std::max(ready, ends[dependency->id]);
            // A body runs once, even a loop's. Its nodes are numbered after those of the top level.
            const unsigned id = &graph == &executable ? node->id : next_nested_id++;
            ends.push_back(node->body ? run_nodes(*node->body, ready) : run_node(*node, id, ready));
            last_end = std::max(last_end, ends.back());
        }
        return last_end;
    }

private:
    uint64_t run_node(const Node &node, unsigned id, uint64_t start) {
        size_t lane = 0;
        while (lane < lanes_free_at.size() && lanes_free_at[lane] > start) lane++;
        if (lane == lanes_free_at.size()) lanes_free_at.push_back(start);
        const unsigned stream_id = lane == 0 ? stream.id : FIRST_BRANCH_STREAM_ID + lane - 1;
        return lanes_free_at[lane] = run(node, {start, stream.device, stream_id, call.correlation, executable.id, id});
    }

    const ApiCall &call;
    const Graph &executable;
    const Stream &stream;
    unsigned next_nested_id;
    std::vector<uint64_t> lanes_free_at;
};

void replay(const ApiCall &call, const Graph &executable, Stream &stream) {
    const uint64_t start = std::max(stream.free_at, now() + LAUNCH_LATENCY_NS);
    stream.free_at = Replay(call, executable, stream).run_nodes(executable, start);
}

}  // namespace null_device
