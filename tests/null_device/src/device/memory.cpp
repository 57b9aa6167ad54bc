// Device memory and pinned memory. Both are mapped lazily, so gigabytes that nothing touches cost nothing.
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"

namespace null_device {

static auto &allocations = *new std::map<uintptr_t, Allocation>;
static size_t used_memory[MAX_DEVICES];

size_t free_memory() { return DEVICE_MEMORY - used_memory[current_device]; }

cudaError_t allocate(void **pointer, size_t size, cudaMemoryType type) {
    Lock lock;
    if (cudaError_t error = check_unsafe_call("an allocation")) return error;
    if (type == cudaMemoryTypeDevice && size > free_memory()) return cudaErrorMemoryAllocation;
    size = std::max<size_t>(size, 1);
    void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
    allocations[uintptr_t(start)] = {type, uintptr_t(start), size, current_device};
    if (type == cudaMemoryTypeDevice) used_memory[current_device] += size;
    *pointer = start;
    return cudaSuccess;
}

cudaError_t release(void *pointer) {
    Lock lock;
    if (!pointer) return cudaSuccess;
    auto found = allocations.find(uintptr_t(pointer));
    if (found == allocations.end()) return cudaErrorInvalidValue;
    if (cudaError_t error = check_unsafe_call("freeing memory")) return error;
    const Allocation &allocation = found->second;
    munmap(pointer, allocation.size);
    if (allocation.type == cudaMemoryTypeDevice) used_memory[allocation.device] -= allocation.size;
    allocations.erase(found);
    return cudaSuccess;
}

// With virtual memory, a program takes physical memory and gives it an address in two separate steps.

cudaError_t take_physical_memory(size_t size, int device) {
    Lock lock;
    if (size > DEVICE_MEMORY - used_memory[device]) return cudaErrorMemoryAllocation;
    used_memory[device] += size;
    return cudaSuccess;
}

void return_physical_memory(size_t size, int device) {
    Lock lock;
    used_memory[device] -= size;
}

void map_memory(uintptr_t start, size_t size, int device) {
    Lock lock;
    mprotect(reinterpret_cast<void *>(start), size, PROT_READ | PROT_WRITE);
    allocations[start] = {cudaMemoryTypeDevice, start, size, device};
}

void unmap_memory(uintptr_t start, size_t size) {
    Lock lock;
    madvise(reinterpret_cast<void *>(start), size, MADV_DONTNEED);
    mprotect(reinterpret_cast<void *>(start), size, PROT_NONE);
    allocations.erase(allocations.lower_bound(start), allocations.lower_bound(start + size));
}

// The allocation that holds this address. For ordinary host memory, its type is "unregistered".
Allocation allocation_at(const void *pointer) {
    Lock lock;
    auto after = allocations.upper_bound(uintptr_t(pointer));
    if (after == allocations.begin()) return {};
    const Allocation &candidate = std::prev(after)->second;
    return uintptr_t(pointer) < candidate.start + candidate.size ? candidate : Allocation{};
}

// Large stretches of zeros, such as a KV cache, are handed back to the system, which gives zeros for them.
void fill_memory(void *target, int value, size_t size) {
    constexpr size_t LARGE = 1 << 20;
    if (value != 0 || size < LARGE) {
        memset(target, value, size);
        return;
    }
    const uintptr_t page = getpagesize(), start = uintptr_t(target), end = start + size;
    const uintptr_t first_page = (start + page - 1) / page * page, last_page = end / page * page;
    memset(target, 0, first_page - start);
    madvise(reinterpret_cast<void *>(first_page), last_page - first_page, MADV_DONTNEED);
    memset(reinterpret_cast<void *>(last_page), 0, end - last_page);
}

}  // namespace null_device
