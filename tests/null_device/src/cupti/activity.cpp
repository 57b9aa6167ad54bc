// libcupti: keeps a record of each call and each piece of work, and hands them to the real Kineto when it flushes.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <sstream>

#include "records.h"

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

Record &add_record(CUpti_ActivityKind kind) {
    if (!held_buffer.start) held_buffer = new_buffer();  // Kineto flushes only if it has lent a buffer.
    records.push_back({});
    records.back().any.kind = kind;
    return records.back();
}

bool is_enabled(CUpti_ActivityKind kind) { return request_buffer && enabled_kinds.count(kind); }

// Since the profiler was last prepared.
static long gpu_records;

bool loses_next_gpu_record() {
    const long position = gpu_records++;
    std::istringstream lost(setting("NULL_DEVICE_LOST", ""));
    for (long each; lost >> each;) {
        if (each == position) return true;
    }
    return false;
}

static std::atomic<unsigned> last_correlation;

static bool is_recorded(CUpti_ActivityKind kind, unsigned callback_id) {
    const auto choice = enabled_functions.find({kind, callback_id});
    const bool is_profiling = is_enabled(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    return choice == enabled_functions.end() ? is_enabled(kind) : choice->second && is_profiling;
}

// These come before the records of the call's GPU work. An older Kineto ties a kernel to its op only in that order.
static void add_links(CUpti_ActivityKind kind, unsigned callback_id, unsigned correlation) {
    Lock lock;
    if (!is_enabled(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) || !is_recorded(kind, callback_id)) return;
    for (int id_kind = 0; id_kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; id_kind++) {
        if (external_ids()[id_kind].empty()) continue;
        auto &link = add_record(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION).link;
        link.externalKind = CUpti_ExternalCorrelationKind(id_kind);
        link.externalId = external_ids()[id_kind].back();
        link.correlationId = correlation;
    }
}

ApiCall::ApiCall(CUpti_runtime_api_trace_cbid name)
    : correlation(++last_correlation), kind(CUPTI_ACTIVITY_KIND_RUNTIME), callback_id(name), start(now()) {
    add_links(kind, callback_id, correlation);
}

ApiCall::ApiCall(CUpti_driver_api_trace_cbid name)
    : correlation(++last_correlation), kind(CUPTI_ACTIVITY_KIND_DRIVER), callback_id(name), start(now()) {
    add_links(kind, callback_id, correlation);
}

ApiCall::~ApiCall() {
    Lock lock;
    if (!is_recorded(kind, callback_id)) return;
    auto &call = add_record(kind).call;
    call.cbid = callback_id;
    call.start = start;
    call.end = now();
    call.processId = getpid();
    call.threadId = uint32_t(pthread_self());
    call.correlationId = correlation;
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
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) gpu_records = 0;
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
