// libcupti: how kernels, copies and memsets show in a profile.
#include "records.h"

constexpr unsigned FIRST_ADDED_NODE_ID = 1 << 24;  // Beyond the ids of any capture.
constexpr uint64_t A_MINUTE_NS = 60'000'000'000;

// The fields that kernels, copies and memsets share.
template <class Activity>
static void describe(Activity &activity, const Work &work, const Execution &execution) {
    // As with the real CUPTI, a lost record is there, but with a time so long ago that Kineto drops it.
    activity.start = execution.start - (loses_next_gpu_record() ? A_MINUTE_NS : 0);
    activity.end = activity.start + work.duration_ns;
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
        if (form == "two events" || form == "two nodes") {
            Execution second = execution;
            if (form == "two nodes") second.node_id += FIRST_ADDED_NODE_ID;
            second.start = end + GAP_NS;
            record_copy(work, second);
            return second.start + work.duration_ns;
        }
    }
    return end;
}
