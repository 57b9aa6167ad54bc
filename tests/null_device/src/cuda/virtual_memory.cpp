// libcuda: virtual memory, as far as torch's expandable segments use it. A handle is mapped at one address at a time.
#include <sys/mman.h>

#include "../device/device.h"

struct PhysicalMemory {
    size_t size;
    int device;
};

extern "C" {

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *,
                                       CUmemAllocationGranularity_flags) {
    *granularity = 2 << 20;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t, CUdeviceptr, unsigned long long) {
    void *found = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (found == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    *start = CUdeviceptr(found);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
    munmap(reinterpret_cast<void *>(start), size);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long) {
    if (cudaError_t error = take_physical_memory(size, properties->location.id)) return as_driver_result(error);
    *handle = CUmemGenericAllocationHandle(new PhysicalMemory{size, properties->location.id});
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    const auto *memory = reinterpret_cast<PhysicalMemory *>(handle);
    return_physical_memory(memory->size, memory->device);
    delete memory;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
    map_memory(start, size, reinterpret_cast<PhysicalMemory *>(handle)->device);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
    unmap_memory(start, size);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t) { return CUDA_SUCCESS; }

}  // extern "C"
