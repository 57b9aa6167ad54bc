// Follows what torch's caching allocator does in the pools of CUDA graphs. See allocator_log.py, which loads this file.
// The allocator calls us while it holds its lock, so nothing here may call Python or the allocator.

#include <c10/cuda/CUDACachingAllocator.h>
#include <dlfcn.h>
#include <unwind.h>

#include <map>
#include <mutex>
#include <unordered_map>

namespace {

constexpr int64_t NEVER = INT64_MAX;

// The same fields, in the same order, as ALLOCATION in allocator_log.py.
struct Allocation {
  int64_t device, pool_first, pool_second, address, size, grew, pool_in_use, is_workspace, born, released, freed;
};

struct Pool {
  int64_t reserved = 0, in_use = 0;
  int64_t just_reserved = 0;  // The allocator reports a new segment just before the allocation that needed it.
};

struct LiveBlock {
  int64_t size;
  int64_t serial;  // How many allocations were logged before it, or -1 if it is not logged.
};

struct State {
  std::mutex lock;
  std::map<std::tuple<int64_t, int64_t, int64_t>, Pool> pools;
  std::unordered_map<int64_t, LiveBlock> live;
  // The allocations since the first of the running captures began. Those before it are dropped, and only counted.
  std::vector<Allocation> log;
  int64_t dropped = 0;
  int captures = 0;
  int64_t workspace_sizes[2] = {};
  void* workspace_makers[3] = {};
};

// Never destroyed, as tensors are still freed while the process exits.
State& state = *new State;

void* in_torch(const char* symbol) {
  static void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  return library ? dlsym(library, symbol) : nullptr;
}

int64_t size_from(const char* symbol) {
  auto function = reinterpret_cast<size_t (*)()>(in_torch(symbol));
  return function ? function() : 0;
}

// Whether one of torch's functions that set up cuBLAS for a stream is among our nearest callers. That takes
// microseconds to find out, so it is asked only of allocations that have a workspace's size.
bool is_workspace(int64_t size) {
  if (size != state.workspace_sizes[0] && size != state.workspace_sizes[1]) return false;
  struct Search {
    int frames_left = 14;
    bool found = false;
  } search;
  auto look = [](_Unwind_Context* frame, void* argument) {
    auto& search = *static_cast<Search*>(argument);
    const _Unwind_Ptr function = _Unwind_GetRegionStart(frame);
    for (void* maker : state.workspace_makers) search.found |= maker && _Unwind_Ptr(maker) == function;
    return search.found || --search.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(look, &search);
  return search.found;
}

Allocation* logged(const LiveBlock& block) {
  return block.serial >= state.dropped ? &state.log[block.serial - state.dropped] : nullptr;
}

}  // namespace

extern "C" {
// Counts the events in all graphs' pools. Python reads it whenever the current label changes.
int64_t allocator_clock = 0;
// What it showed when an allocation last failed.
int64_t out_of_memory_at = -1;
}

namespace {

template <typename Entry>
void note(const Entry& entry) {
  const auto [first, second] = entry.mempool_;
  if (first == 0 && second == 0 && entry.action_ != Entry::OOM) return;  // The pool of eager code.
  const int64_t address = entry.addr_, size = entry.size_;
  std::lock_guard<std::mutex> guard(state.lock);
  const int64_t now = allocator_clock++;
  Pool& pool = state.pools[{entry.device_, first, second}];
  switch (entry.action_) {
    case Entry::SEGMENT_ALLOC:
    case Entry::SEGMENT_MAP:
      pool.reserved += size;
      pool.just_reserved += size;
      break;
    case Entry::SEGMENT_FREE:
    case Entry::SEGMENT_UNMAP:
      pool.reserved -= size;
      break;
    case Entry::ALLOC:
      pool.in_use += size;
      state.live[address] = {size, state.captures ? state.dropped + int64_t(state.log.size()) : -1};
      if (state.captures) {
        state.log.push_back({entry.device_, int64_t(first), int64_t(second), address, size, pool.just_reserved,
                             pool.in_use, is_workspace(size), now, NEVER, NEVER});
      }
      pool.just_reserved = 0;
      break;
    case Entry::FREE_REQUESTED:
      if (auto block = state.live.find(address); block != state.live.end()) {
        if (Allocation* allocation = logged(block->second)) allocation->released = now;
      }
      break;
    case Entry::FREE_COMPLETED:
      if (auto block = state.live.find(address); block != state.live.end()) {
        if (Allocation* allocation = logged(block->second)) allocation->freed = now;
        pool.in_use -= block->second.size;
        state.live.erase(block);
      }
      break;
    case Entry::OOM:
      out_of_memory_at = now;
      break;
    default:
      break;
  }
}

}  // namespace

extern "C" {

// torch has no way to detach a tracker, so this is called once. Outside graphs' pools it returns at once.
bool attach() {
  try {
    c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto& entry) { note(entry); });
  } catch (const std::exception&) {
    return false;
  }
  // at::cuda::getCurrentCUDABlasHandle, without and with its later argument, and at::cuda::getCUDABlasLtWorkspace.
  state.workspace_makers[0] = in_torch("_ZN2at4cuda24getCurrentCUDABlasHandleEv");
  state.workspace_makers[1] = in_torch("_ZN2at4cuda24getCurrentCUDABlasHandleEb");
  state.workspace_makers[2] = in_torch("_ZN2at4cuda22getCUDABlasLtWorkspaceEv");
  return true;
}

// Returns the index in the log at which this capture's allocations begin.
int64_t begin_capture() {
  const int64_t cublas = size_from("_ZN2at4cuda22getChosenWorkspaceSizeEv");
  const int64_t cublas_lt = size_from("_ZN2at4cuda26getCUDABlasLtWorkspaceSizeEv");
  std::lock_guard<std::mutex> guard(state.lock);
  state.workspace_sizes[0] = cublas;
  state.workspace_sizes[1] = cublas_lt;
  state.captures++;
  return state.log.size();
}

void end_capture() {
  std::lock_guard<std::mutex> guard(state.lock);
  if (--state.captures > 0) return;
  state.dropped += state.log.size();
  state.log = {};
}

int64_t log_length() {
  std::lock_guard<std::mutex> guard(state.lock);
  return state.log.size();
}

void copy_log(int64_t start, int64_t count, Allocation* target) {
  std::lock_guard<std::mutex> guard(state.lock);
  std::copy_n(state.log.begin() + start, count, target);
}

Pool* pool_totals(int64_t device, int64_t first, int64_t second) {
  std::lock_guard<std::mutex> guard(state.lock);
  return &state.pools[{device, first, second}];
}

// Takes note of a block that was allocated before we were attached. Returns false if it is known already.
bool adopt(int64_t address, int64_t size) {
  std::lock_guard<std::mutex> guard(state.lock);
  return state.live.insert({address, {size, -1}}).second;
}

}  // extern "C"
