// libcupti: keeps a record of each call and each piece of work, and hands them to the real Kineto when it flushes.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cmath>

#include "device/device.h"

// All our records have one size. Newer versions of CUPTI's structures only add fields at the end, which stay 0.
union Record {
    char padding[256];
    CUpti_Activity any;
    CUpti_ActivityKernel9 kernel;
    CUpti_ActivityMemcpy5 copy;
    CUpti_ActivityMemset4 fill;
    CUpti_ActivityAPI call;
    CUpti_ActivityExternalCorrelation link;
};

struct Buffer {
    uint8_t *start = nullptr;
    size_t size = 0;
};

static auto &records = *new std::vector<Record>;
static auto &enabled_kinds = *new std::set<CUpti_ActivityKind>;
// Single functions that Kineto has switched on or off, by kind and callback id.
static auto &enabled_functions = *new std::map<std::pair<CUpti_ActivityKind, unsigned>, bool>;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;
static Buffer held_buffer;

// The ids of the ops and ranges that are open on this thread, by kind. They tie a launch to its op.
static std::vector<uint64_t> *external_ids() {
    static thread_local auto *stacks = new std::vector<uint64_t>[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];
    return stacks;
}

// Kineto wants times on a clock of its own. We read both clocks when it gives us that, and again at each flush.
struct ClockReading {
    uint64_t ours, theirs;
};
static CUpti_TimestampCallbackFunc their_clock;
static ClockReading first_reading;

// The best of several tries, because the thread may be interrupted between the two clocks.
static ClockReading read_clocks() {
    ClockReading best{};
    uint64_t shortest = UINT64_MAX;
    for (int attempt = 0; attempt < 16; attempt++) {
        const uint64_t before = now(), theirs = their_clock(), after = now();
        if (after - before >= shortest) continue;
        shortest = after - before;
        best = {before + shortest / 2, theirs};
    }
    return best;
}

static void convert_to_their_clock(std::vector<Record> &batch) {
    const ClockReading last = read_clocks();
    const double rate = double(last.theirs - first_reading.theirs) / (last.ours - first_reading.ours);
    auto convert = [&](auto &timed) {
        const uint64_t duration = std::llround((timed.end - timed.start) * rate);
        timed.start = last.theirs + std::llround(int64_t(timed.start - last.ours) * rate);
        timed.end = timed.start + duration;
    };
    for (Record &record : batch) {
        switch (record.any.kind) {
            case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: convert(record.kernel); break;
            case CUPTI_ACTIVITY_KIND_MEMCPY: convert(record.copy); break;
            case CUPTI_ACTIVITY_KIND_MEMSET: convert(record.fill); break;
            case CUPTI_ACTIVITY_KIND_RUNTIME:
            case CUPTI_ACTIVITY_KIND_DRIVER: convert(record.call); break;
            default: break;
        }
    }
}

static Buffer new_buffer() {
    Buffer buffer;
    size_t max_records;
    request_buffer(&buffer.start, &buffer.size, &max_records);
    return buffer;
}

static Record &add_record(CUpti_ActivityKind kind) {
    if (!held_buffer.start) held_buffer = new_buffer();  // Kineto flushes only if it has lent a buffer.
    records.push_back({});
    records.back().any.kind = kind;
    return records.back();
}

static bool is_enabled(CUpti_ActivityKind kind) { return request_buffer && enabled_kinds.count(kind); }

static std::atomic<unsigned> last_correlation;

ApiCall::ApiCall(CUpti_runtime_api_trace_cbid name)
    : correlation(++last_correlation), kind(CUPTI_ACTIVITY_KIND_RUNTIME), callback_id(name), start(now()) {}

ApiCall::ApiCall(CUpti_driver_api_trace_cbid name)
    : correlation(++last_correlation), kind(CUPTI_ACTIVITY_KIND_DRIVER), callback_id(name), start(now()) {}

ApiCall::~ApiCall() {
    Lock lock;
    const auto choice = enabled_functions.find({kind, callback_id});
    const bool is_profiling = is_enabled(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (!(choice == enabled_functions.end() ? is_enabled(kind) : choice->second && is_profiling)) return;

    for (int id_kind = 0; id_kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; id_kind++) {
        if (external_ids()[id_kind].empty() || !is_enabled(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION)) continue;
        auto &link = add_record(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION).link;
        link.externalKind = CUpti_ExternalCorrelationKind(id_kind);
        link.externalId = external_ids()[id_kind].back();
        link.correlationId = correlation;
    }
    auto &call = add_record(kind).call;
    call.cbid = callback_id;
    call.start = start;
    call.end = now();
    call.processId = getpid();
    call.threadId = uint32_t(pthread_self());
    call.correlationId = correlation;
}

// The fields that kernels, copies and memsets share.
template <class Activity>
static void describe(Activity &activity, const Work &work, const Execution &execution) {
    activity.start = execution.start;
    activity.end = execution.start + work.duration_ns;
    activity.deviceId = execution.device;
    activity.contextId = execution.device + 1;
    activity.streamId = execution.stream;
    activity.correlationId = execution.correlation;
    activity.graphId = execution.graph_id;
    activity.graphNodeId = uint64_t(execution.graph_id) << 32 | execution.node_id;
}

// To play an older Kineto, which left long names mangled, we spoil the name. null_device_traces.py restores it.
static const char *name_for_kineto(const Function &function) {
    const size_t limit = setting("NULL_DEVICE_DEMANGLE_LIMIT", 0);
    const bool stays_mangled = limit && strlen(function.name) > limit;
    return stays_mangled ? function_named(std::string("still mangled: ") + function.name)->name : function.name;
}

static void record_kernel(const Work &work, const Execution &execution) {
    auto &kernel = add_record(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL).kernel;
    describe(kernel, work, execution);
    kernel.name = name_for_kineto(*work.function);
    kernel.gridX = work.grid.x, kernel.gridY = work.grid.y, kernel.gridZ = work.grid.z;
    kernel.blockX = work.block.x, kernel.blockY = work.block.y, kernel.blockZ = work.block.z;
    kernel.dynamicSharedMemory = work.shared_memory;
    kernel.registersPerThread = REGISTERS_PER_THREAD;
}

// A driver may run a graph's copy or memset as a kernel of its own.
static void record_as_kernel(const char *name, Work work, const Execution &execution) {
    work.function = function_named(name);
    work.block = dim3(256);
    record_kernel(work, execution);
}

static CUpti_ActivityMemoryKind memory_kind(const void *pointer) {
    if (!pointer) return CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;  // A copy that moves nothing.
    switch (allocation_at(pointer).type) {
        case cudaMemoryTypeDevice: return CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        case cudaMemoryTypeHost: return CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
        default: return CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    }
}

static CUpti_ActivityMemcpyKind direction(const Work &copy) {
    const bool to_device = memory_kind(copy.target) == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    if (memory_kind(copy.source) == CUPTI_ACTIVITY_MEMORY_KIND_DEVICE) {
        return to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    }
    return to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD : CUPTI_ACTIVITY_MEMCPY_KIND_HTOH;
}

static void record_copy(const Work &work, const Execution &execution) {
    auto &copy = add_record(CUPTI_ACTIVITY_KIND_MEMCPY).copy;
    describe(copy, work, execution);
    copy.bytes = work.bytes;
    copy.copyKind = direction(work);
    copy.srcKind = memory_kind(work.source);
    copy.dstKind = memory_kind(work.target);
}

static void record_memset(const Work &work, const Execution &execution) {
    auto &fill = add_record(CUPTI_ACTIVITY_KIND_MEMSET).fill;
    describe(fill, work, execution);
    fill.bytes = work.bytes;
    // As in real traces, where a graph's memsets are called "Memset (Unknown)".
    fill.memoryKind = execution.graph_id ? CUPTI_ACTIVITY_MEMORY_KIND_UNKNOWN : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
}

uint64_t null_device::record_work(const Work &work, const Execution &execution) {
    const uint64_t end = execution.start + work.duration_ns;
    if (!is_enabled(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) return end;

    if (work.type == CU_GRAPH_NODE_TYPE_KERNEL) {
        record_kernel(work, execution);
    } else if (work.type == CU_GRAPH_NODE_TYPE_MEMSET) {
        const bool as_kernel = execution.graph_id && setting("NULL_DEVICE_MEMSETS", "event") == "kernel";
        as_kernel ? record_as_kernel("memset32", work, execution) : record_memset(work, execution);
    } else {
        const bool may_change = execution.graph_id && direction(work) == CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
        const std::string form = may_change ? setting("NULL_DEVICE_COPIES", "event") : "event";
        form == "kernel" ? record_as_kernel("memcpy32_post", work, execution) : record_copy(work, execution);
        if (form == "two events") {
            Execution second = execution;
            second.start = end + GAP_NS;
            record_copy(work, second);
            return second.start + work.duration_ns;
        }
    }
    return end;
}

extern "C" {

CUptiResult cuptiGetVersion(uint32_t *version) {
    *version = CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult, const char **text) {
    *text = "an error of the null device's CUPTI";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    static const struct {
        CUpti_CallbackDomain domain;
        uint32_t id;
        const char *name;
    } CALLBACKS[] = {
#include "callback_names.inc"  // build.py makes it from CUPTI's headers.
    };
    for (const auto &callback : CALLBACKS) {
        if (callback.domain != domain || callback.id != id) continue;
        *name = callback.name;
        return CUPTI_SUCCESS;
    }
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    Lock lock;
    request_buffer = request;
    complete_buffer = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    Lock lock;
    const bool is_first = !their_clock;
    their_clock = clock;
    if (is_first) first_reading = read_clocks();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    Lock lock;
    enabled_kinds.insert(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    Lock lock;
    enabled_kinds.erase(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
    Lock lock;
    enabled_functions[{CUPTI_ACTIVITY_KIND_RUNTIME, id}] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
    Lock lock;
    enabled_functions[{CUPTI_ACTIVITY_KIND_DRIVER, id}] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
    external_ids()[kind].push_back(id);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t *id) {
    std::vector<uint64_t> &stack = external_ids()[kind];
    if (stack.empty()) return CUPTI_ERROR_QUEUE_EMPTY;
    if (id) *id = stack.back();
    stack.pop_back();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t) {
    std::vector<Record> batch;
    Buffer buffer;
    {
        Lock lock;
        std::swap(batch, records);
        std::swap(buffer, held_buffer);
    }
    if (their_clock) convert_to_their_clock(batch);
    for (size_t done = 0; buffer.start; buffer = done < batch.size() ? new_buffer() : Buffer{}) {
        const size_t count = std::min(batch.size() - done, buffer.size / sizeof(Record));
        memcpy(buffer.start, batch.data() + done, count * sizeof(Record));
        complete_buffer(nullptr, 0, buffer.start, buffer.size, count * sizeof(Record));
        done += count;
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t size, CUpti_Activity **record) {
    uint8_t *next = *record ? reinterpret_cast<uint8_t *>(*record) + sizeof(Record) : buffer;
    if (next >= buffer + size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = reinterpret_cast<CUpti_Activity *>(next);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
    *dropped = 0;
    return CUPTI_SUCCESS;
}

}  // extern "C"
