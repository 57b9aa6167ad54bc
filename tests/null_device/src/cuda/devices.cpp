// libcuda: devices, contexts and pointers. Each device has one context, which always exists.
#include "../device/device.h"

static char contexts[MAX_DEVICES];  // Only their addresses matter.

static CUcontext context_of(int device) { return CUcontext(&contexts[device]); }

static int device_of(CUcontext context) {
    return context ? reinterpret_cast<char *>(context) - contexts : current_device;
}

#undef cuCtxGetDevice

extern "C" {

CUresult cuInit(unsigned) { return visible_devices() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int *version) { return as_driver_result(cudaDriverGetVersion(version)); }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = cudaGetErrorString(cudaError_t(error));
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **text) { return cuGetErrorString(error, text); }

CUresult cuDeviceGetCount(int *count) {
    *count = visible_devices();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
    snprintf(name, size, "%s", DEVICE_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
    *bytes = DEVICE_MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    *value = device_attribute(attribute);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active) {
    *flags = 0;
    *active = 1;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = context_of(device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext *context) { return cuDevicePrimaryCtxRetain(context, current_device); }

CUresult cuCtxSetCurrent(CUcontext context) {
    current_device = device_of(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    *device = device_of(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) { return cuCtxGetDevice_v2(device, nullptr); }

// Triton asks this of every pointer that it passes to a kernel, and refuses those that the device cannot reach.
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    const Allocation allocation = allocation_at(reinterpret_cast<void *>(pointer));
    if (allocation.type == cudaMemoryTypeUnregistered) return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *static_cast<CUdeviceptr *>(value) = pointer; break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *static_cast<CUdeviceptr *>(value) = allocation.start; break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *static_cast<size_t *>(value) = allocation.size; break;
        case CU_POINTER_ATTRIBUTE_CONTEXT: *static_cast<CUcontext *>(value) = context_of(allocation.device); break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *static_cast<int *>(value) = allocation.type; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int *>(value) = allocation.device; break;
        default: return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr pointer) {
    for (unsigned index = 0; index < count; index++) cuPointerGetAttribute(values[index], attributes[index], pointer);
    return CUDA_SUCCESS;
}

}  // extern "C"
