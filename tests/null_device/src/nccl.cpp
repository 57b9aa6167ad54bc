// libnccl: a collective is one kernel, named as NCCL names its own.
//
// Ranks never talk to each other, and nothing here opens a socket. Each rank acts as if all the others held what it
// holds: a gather repeats its input, and a reduction or a broadcast passes it on. That satisfies the checks by which
// DDP and FSDP compare their ranks as they start.
#include "device/device.h"

namespace nccl {

// nccl.h needs a toolkit that the wheels lack, so its types are spelled out here.
enum Status { SUCCESS = 0, CUDA_FAILED = 1 };
enum DataType { INT32 = 2, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 };
constexpr int NO_COLOR = -1;

struct UniqueId {
    char bytes[128];
};

struct Communicator {
    int rank, size;
};

struct ElementType {
    const char *name;
    size_t size;
};

static ElementType element_type(DataType type) {
    switch (type) {
        case FLOAT64: return {"f64", 8};
        case FLOAT32: return {"f32", 4};
        case FLOAT16: return {"f16", 2};
        case INT64:
        case UINT64: return {"u64", 8};
        case INT32:
        case UINT32: return {"u32", 4};
        case BFLOAT16: return {"bf16", 2};
        default: return {"u8", 1};
    }
}

static size_t bytes(size_t count, DataType type) { return count * element_type(type).size; }

static std::string reduction(const char *name, DataType type) {
    return std::string(name) + "_Sum_" + element_type(type).name + "_RING_LL";
}

static Status launch(const std::string &collective, size_t bytes, cudaStream_t stream) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060);
    const std::string name = "ncclDevKernel_" + collective;
    // Demangled, it ends in "(ncclDevKernelArgsStorage<4096ul>)".
    const std::string mangled = "_Z" + std::to_string(name.size()) + name + "24ncclDevKernelArgsStorageILm4096EE";
    Work work = kernel(function_named(mangled), dim3(2), dim3(512));
    work.duration_ns = collective_ns(bytes);
    return submit(call, work, stream) ? CUDA_FAILED : SUCCESS;
}

// Data moves when the collective is called, and not again in a replay.
static void move(void *target, size_t target_offset, const void *source, size_t source_offset, size_t bytes) {
    if (!target || !source) return;
    memmove(static_cast<char *>(target) + target_offset, static_cast<const char *>(source) + source_offset, bytes);
}

extern "C" {

Status ncclGetVersion(int *version) {
    *version = NULL_DEVICE_NCCL_VERSION;  // That of the wheel, from build.py.
    return SUCCESS;
}

const char *ncclGetErrorString(Status) { return "an error of the null device's NCCL"; }
const char *ncclGetLastError(Communicator *) { return ""; }

Status ncclGetUniqueId(UniqueId *id) {
    *id = {};
    return SUCCESS;
}

Status ncclCommInitRank(Communicator **communicator, int size, UniqueId, int rank) {
    *communicator = new Communicator{rank, size};
    return SUCCESS;
}

Status ncclCommInitRankConfig(Communicator **communicator, int size, UniqueId id, int rank, void *) {
    return ncclCommInitRank(communicator, size, id, rank);
}

// The other ranks' colours are unknown, so the new communicator is a copy of its parent.
Status ncclCommSplit(Communicator *parent, int color, int, Communicator **communicator, void *) {
    *communicator = color == NO_COLOR ? nullptr : new Communicator(*parent);
    return SUCCESS;
}

Status ncclCommCount(const Communicator *communicator, int *size) {
    *size = communicator->size;
    return SUCCESS;
}

Status ncclCommUserRank(const Communicator *communicator, int *rank) {
    *rank = communicator->rank;
    return SUCCESS;
}

Status ncclCommGetAsyncError(Communicator *, Status *error) {
    *error = SUCCESS;
    return SUCCESS;
}

Status ncclAllReduce(const void *input, void *output, size_t count, DataType type, int, Communicator *,
                           cudaStream_t stream) {
    move(output, 0, input, 0, bytes(count, type));
    return launch(reduction("AllReduce", type), 2 * bytes(count, type), stream);
}

Status ncclReduce(const void *input, void *output, size_t count, DataType type, int, int, Communicator *,
                        cudaStream_t stream) {
    move(output, 0, input, 0, bytes(count, type));
    return launch(reduction("Reduce", type), bytes(count, type), stream);
}

Status ncclReduceScatter(const void *input, void *output, size_t count, DataType type, int,
                               Communicator *communicator, cudaStream_t stream) {
    const size_t share = bytes(count, type);
    move(output, 0, input, communicator->rank * share, share);
    return launch(reduction("ReduceScatter", type), communicator->size * share, stream);
}

Status ncclAllGather(const void *input, void *output, size_t count, DataType type, Communicator *communicator,
                           cudaStream_t stream) {
    const size_t share = bytes(count, type);
    for (int rank = 0; rank < communicator->size; rank++) move(output, rank * share, input, 0, share);
    return launch("AllGather_RING_LL", communicator->size * share, stream);
}

Status ncclBroadcast(const void *input, void *output, size_t count, DataType type, int, Communicator *,
                           cudaStream_t stream) {
    move(output, 0, input, 0, bytes(count, type));
    return launch("Broadcast_RING_LL", bytes(count, type), stream);
}

Status ncclBcast(void *buffer, size_t count, DataType type, int root, Communicator *communicator,
                       cudaStream_t stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

Status ncclAlltoAll(const void *input, void *output, size_t count, DataType type, Communicator *communicator,
                          cudaStream_t stream) {
    const size_t total = communicator->size * bytes(count, type);
    move(output, 0, input, 0, total);
    return launch("SendRecv", total, stream);
}

Status ncclSend(const void *, size_t count, DataType type, int, Communicator *, cudaStream_t stream) {
    return launch("SendRecv", bytes(count, type), stream);
}

Status ncclRecv(void *, size_t count, DataType type, int, Communicator *, cudaStream_t stream) {
    return launch("SendRecv", bytes(count, type), stream);
}

}  // extern "C"
}  // namespace nccl
