// libcudart: versions, and choosing and describing a device.
#include "../device/device.h"

extern "C" {

cudaError_t cudaDriverGetVersion(int *version) {
    *version = driver_version();
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = visible_devices();
    return remember(*count ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= visible_devices()) return remember(cudaErrorInvalidDevice);
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    *value = device_attribute(attribute);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    cudaDeviceProp &p = *properties = {};
    strcpy(p.name, DEVICE_NAME);
    p.uuid.bytes[15] = p.pciBusID = device;
    p.totalGlobalMem = DEVICE_MEMORY;
    p.major = device_attribute(cudaDevAttrComputeCapabilityMajor);
    p.multiProcessorCount = device_attribute(cudaDevAttrMultiProcessorCount);
    p.warpSize = device_attribute(cudaDevAttrWarpSize);
    p.memoryBusWidth = device_attribute(cudaDevAttrGlobalMemoryBusWidth);
    p.l2CacheSize = device_attribute(cudaDevAttrL2CacheSize);
    p.totalConstMem = device_attribute(cudaDevAttrTotalConstantMemory);
    p.textureAlignment = device_attribute(cudaDevAttrTextureAlignment);
    for (int axis = 0; axis < 3; axis++) {
        p.maxThreadsDim[axis] = device_attribute(cudaDevAttrMaxBlockDimX + axis);
        p.maxGridSize[axis] = device_attribute(cudaDevAttrMaxGridDimX + axis);
    }
    p.maxThreadsPerBlock = device_attribute(cudaDevAttrMaxThreadsPerBlock);
    p.maxThreadsPerMultiProcessor = device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
    p.maxBlocksPerMultiProcessor = device_attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
    p.regsPerBlock = device_attribute(cudaDevAttrMaxRegistersPerBlock);
    p.regsPerMultiprocessor = device_attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
    p.sharedMemPerBlock = device_attribute(cudaDevAttrMaxSharedMemoryPerBlock);
    p.sharedMemPerBlockOptin = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    p.sharedMemPerMultiprocessor = device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    p.reservedSharedMemPerBlock = device_attribute(cudaDevAttrReservedSharedMemoryPerBlock);
    p.canMapHostMemory = p.clusterLaunch = p.concurrentKernels = p.cooperativeLaunch = 1;
    p.streamPrioritiesSupported = p.unifiedAddressing = 1;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, size, "0000:%02x:00.0", device);
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int, int) {
    *can_access = 0;
    return cudaSuccess;
}

}  // extern "C"
