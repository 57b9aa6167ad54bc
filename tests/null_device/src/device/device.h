// The null device: what the stand-ins for NVIDIA's libraries share.
//
// Its memory is host memory. Copies and memsets really happen, kernels compute nothing, and all times are made up.
// Work is done as soon as it is submitted, but it is *timed* as on a GPU: each stream knows when it will be free, and
// a synchronisation waits for that moment.
//
// Global state is allocated and never freed, because torch calls CUDA from its own static destructors.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace null_device {

// One lock guards everything. Hold it with `Lock lock;`.
struct Lock {
    Lock();
    ~Lock();
};

// settings.cpp: see settings.py for the names.

std::string setting(const char *variable, const char *otherwise);
int setting(const char *variable, int otherwise);
void log(const std::string &message);

// hardware.cpp

constexpr const char *DEVICE_NAME = "NVIDIA H100 (null device)";
constexpr size_t DEVICE_MEMORY = 80ull << 30;
constexpr int MAX_DEVICES = 8;
// What every kernel claims to need.
constexpr int REGISTERS_PER_THREAD = 32, BLOCKS_PER_MULTIPROCESSOR = 2;

int driver_version();
int installed_devices();
int visible_devices();
int device_attribute(int attribute);
extern thread_local int current_device;

// memory.cpp

struct Allocation {
    cudaMemoryType type = cudaMemoryTypeUnregistered;
    uintptr_t start = 0;
    size_t size = 0;
    int device = 0;
};

cudaError_t allocate(void **pointer, size_t size, cudaMemoryType type);
cudaError_t release(void *pointer);
cudaError_t take_physical_memory(size_t size, int device);
void return_physical_memory(size_t size, int device);
void map_memory(uintptr_t start, size_t size, int device);
void unmap_memory(uintptr_t start, size_t size);
Allocation allocation_at(const void *pointer);
size_t free_memory();
void fill_memory(void *target, int value, size_t size);

// work.cpp

struct Function {
    const char *name;  // Mangled, as the compiler registered it.
};

struct Graph;

// A kernel, copy, memset or other item that a stream can run, or that a graph can hold.
struct Work {
    int type = CU_GRAPH_NODE_TYPE_KERNEL;
    uint64_t duration_ns = 0;

    const Function *function = nullptr;
    dim3 grid, block;
    unsigned shared_memory = 0;
    bool programmatic = false;  // It may start before the kernel that it depends on has ended.
    // Which of its two handles a kernel node reports.
    enum Handle { FUNC, KERN, NEITHER } handle = FUNC;

    void *target = nullptr;
    const void *source = nullptr;
    size_t bytes = 0;
    int fill_value = 0;

    cudaHostFn_t callback = nullptr;  // It is called with `target`.
    Graph *body = nullptr;            // Of a child graph or a conditional node.
};

struct Node : Work {
    Graph *graph;
    unsigned id;  // Its position in the graph.
    std::vector<Node *> dependencies;
    std::vector<Node *> dependents = {};
};

// A graph or an executable graph. A destroyed one stays in memory, so that a late use is counted and does not crash.
struct Graph {
    Graph();
    Node *add(const Work &work, const std::vector<Node *> &dependencies);

    unsigned id;
    bool usable = true;
    bool has_programmatic_edges = false;
    std::vector<Node *> nodes;
};

struct Capture;

struct Stream {
    unsigned id;
    int device;
    int priority = 0;
    uint64_t free_at = 0;
    Capture *capture = nullptr;
    std::vector<Node *> frontier = {};  // While capturing, the nodes that its next node will depend on.
};

class ApiCall;

Stream *new_stream(int priority);
Stream *stream_of(cudaStream_t handle);
bool is_default_stream(cudaStream_t handle);
const Function *function_named(const std::string &name);
Work kernel(const Function *function, dim3 grid, dim3 block, size_t shared_memory = 0, void **arguments = nullptr);
// Adds the work to the stream's capture if it has one, and otherwise runs it.
cudaError_t submit(const ApiCall &call, const Work &work, cudaStream_t stream);
void replay(const ApiCall &call, const Graph &executable, Stream &stream);
uint64_t device_free_at();

// capture.cpp

struct Capture {
    unsigned long long id;
    Graph *graph;
    Stream *origin;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    std::set<Stream *> streams;
    bool invalidated = false;
    bool ended = false;
};

extern std::set<Capture *> &running_captures;
extern thread_local cudaStreamCaptureMode thread_capture_mode;
cudaError_t invalidate(Capture &capture, cudaError_t error, const char *cause);
// For a call that a capture's mode may prohibit. If one does, it is invalidated, and the result is an error.
cudaError_t check_unsafe_call(const char *name);

// timing.cpp

// From a launch to the start of its work, and from the end of one item to the start of the next.
constexpr uint64_t LAUNCH_LATENCY_NS = 4000, GAP_NS = 500;

uint64_t now();
void wait_until(uint64_t time);
uint64_t kernel_ns(const Function &function, dim3 grid, dim3 block, void **arguments);
uint64_t transfer_ns(size_t bytes);
uint64_t matmul_ns(double m, double n, double k, double batch, int element_size);
uint64_t collective_ns(size_t bytes);

// cupti/

// Lives for one call of the runtime or the driver, which then shows in the profile.
class ApiCall {
public:
    explicit ApiCall(CUpti_runtime_api_trace_cbid name);
    explicit ApiCall(CUpti_driver_api_trace_cbid name);
    ~ApiCall();

    const unsigned correlation;

private:
    const CUpti_ActivityKind kind;
    const unsigned callback_id;
    const uint64_t start;
};

// When and where a piece of work ran, and why.
struct Execution {
    uint64_t start;
    int device;
    unsigned stream;
    unsigned correlation;
    unsigned graph_id = 0;  // 0 outside a replay.
    unsigned node_id = 0;
};

// Shows the work in the profile, and returns when it ends.
uint64_t record_work(const Work &work, const Execution &execution);

// cudart/errors.cpp

// Keeps an error for cudaGetLastError, and returns it.
cudaError_t remember(cudaError_t error);

// The driver's error codes have the runtime's numbers.
inline CUresult as_driver_result(cudaError_t error) { return static_cast<CUresult>(error); }

// cudart/graphs.cpp

// Any of the results after `status` may be null.
cudaError_t capture_info(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                         cudaGraph_t *graph, const cudaGraphNode_t **frontier, const cudaGraphEdgeData **edge_data,
                         size_t *frontier_size);

// cuda/graphs.cpp

// How CUDA hands out a list: with no buffer only its length, and otherwise as much as fits, padded with nulls.
void copy_out(const std::vector<Node *> &nodes, CUgraphNode *buffer, size_t *count);

// test_controls.cpp

// Whether a query of this graph may go ahead. It counts illegal ones, and fails one if a test has asked for that.
CUresult check_query(const Graph *graph);
CUresult illegal_call(const char *what);
void note_count();

}  // namespace null_device

using namespace null_device;
