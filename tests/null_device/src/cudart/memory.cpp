// libcudart: allocations, copies and memsets.
#include "../device/device.h"

static Work copy_work(void *target, const void *source, size_t bytes) {
    Work work;
    work.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    work.target = target;
    work.source = source;
    work.bytes = bytes;
    work.duration_ns = transfer_ns(bytes);
    return work;
}

extern "C" {

cudaError_t cudaMalloc(void **pointer, size_t size) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaMalloc_v3020);
    return remember(allocate(pointer, size, cudaMemoryTypeDevice));
}

cudaError_t cudaMallocHost(void **pointer, size_t size) {
    return remember(allocate(pointer, size, cudaMemoryTypeHost));
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned) { return cudaMallocHost(pointer, size); }

// As on a GPU, freeing waits for the device's work, which may still use the memory.
cudaError_t cudaFree(void *pointer) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaFree_v3020);
    if (pointer) wait_until(device_free_at());
    return remember(release(pointer));
}

cudaError_t cudaFreeHost(void *pointer) { return remember(release(pointer)); }

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned) {
    *on_device = on_host;
    return cudaSuccess;
}

// A __device__ variable is its own placeholder in the host's code.
cudaError_t cudaGetSymbolAddress(void **address, const void *symbol) {
    *address = const_cast<void *>(symbol);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = free_memory();
    *total = DEVICE_MEMORY;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
    const Allocation allocation = allocation_at(pointer);
    *attributes = {};
    attributes->type = allocation.type;
    attributes->device = allocation.device;
    if (allocation.type != cudaMemoryTypeUnregistered) attributes->devicePointer = const_cast<void *>(pointer);
    if (allocation.type != cudaMemoryTypeDevice) attributes->hostPointer = const_cast<void *>(pointer);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020);
    return bytes ? remember(submit(call, copy_work(target, source, bytes), stream)) : cudaSuccess;
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t bytes, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(target, source, bytes, kind, nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void *target, int, const void *source, int, size_t bytes, cudaStream_t stream) {
    return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
}

// The rows are copied once, now, and not again by a replay.
cudaError_t cudaMemcpy2DAsync(void *target, size_t target_pitch, const void *source, size_t source_pitch, size_t width,
                              size_t height, cudaMemcpyKind, cudaStream_t stream) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaMemcpy2DAsync_v3020);
    for (size_t row = 0; row < height; row++) {
        memmove(static_cast<char *>(target) + row * target_pitch,
                static_cast<const char *>(source) + row * source_pitch, width);
    }
    return remember(submit(call, copy_work(nullptr, nullptr, width * height), stream));
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t bytes, cudaStream_t stream) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaMemsetAsync_v3020);
    Work work;
    work.type = CU_GRAPH_NODE_TYPE_MEMSET;
    work.target = target;
    work.fill_value = value;
    work.bytes = bytes;
    work.duration_ns = transfer_ns(bytes / 2);  // It writes, and does not read.
    return bytes ? remember(submit(call, work, stream)) : cudaSuccess;
}

cudaError_t cudaMemset(void *target, int value, size_t bytes) { return cudaMemsetAsync(target, value, bytes, nullptr); }

}  // extern "C"
