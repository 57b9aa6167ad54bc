// What the device says of itself. It has the limits of an H100, so that libraries choose the kernels for one.
#include "device.h"

namespace null_device {

thread_local int current_device = 0;

int driver_version() { return setting("NULL_DEVICE_DRIVER", 13010); }

int installed_devices() { return std::min(setting("NULL_DEVICE_DEVICES", 1), MAX_DEVICES); }

int visible_devices() {
    const char *listed = getenv("CUDA_VISIBLE_DEVICES");
    if (!listed) return installed_devices();
    if (!*listed || *listed == '-') return 0;
    return std::min<int>(installed_devices(), 1 + std::count(listed, listed + strlen(listed), ','));
}

// The runtime and the driver number the attributes alike. Those that are not listed are 0.
int device_attribute(int attribute) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: return 9;
        case cudaDevAttrMultiProcessorCount: return 132;
        case cudaDevAttrWarpSize: return 32;
        case cudaDevAttrClockRate: return 1'980'000;
        case cudaDevAttrMemoryClockRate: return 2'619'000;
        case cudaDevAttrGlobalMemoryBusWidth: return 5120;
        case cudaDevAttrL2CacheSize: return 50 << 20;
        case cudaDevAttrTotalConstantMemory: return 64 << 10;
        case cudaDevAttrTextureAlignment: return 512;

        case cudaDevAttrMaxThreadsPerBlock:
        case cudaDevAttrMaxBlockDimX:
        case cudaDevAttrMaxBlockDimY: return 1024;
        case cudaDevAttrMaxBlockDimZ: return 64;
        case cudaDevAttrMaxGridDimX: return INT32_MAX;
        case cudaDevAttrMaxGridDimY:
        case cudaDevAttrMaxGridDimZ: return 65535;
        case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
        case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
        case cudaDevAttrMaxRegistersPerBlock:
        case cudaDevAttrMaxRegistersPerMultiprocessor: return 64 << 10;

        case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 227 << 10;
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 228 << 10;
        case cudaDevAttrReservedSharedMemoryPerBlock: return 1 << 10;

        case cudaDevAttrCanMapHostMemory:
        case cudaDevAttrClusterLaunch:
        case cudaDevAttrConcurrentKernels:
        case cudaDevAttrCooperativeLaunch:
        case cudaDevAttrStreamPrioritiesSupported:
        case cudaDevAttrUnifiedAddressing: return 1;
        default: return 0;
    }
}

}  // namespace null_device
