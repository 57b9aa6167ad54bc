// libnvidia-ml: what torch and the engines ask about the devices before they start CUDA.
#include "device/device.h"

namespace nvml {

enum Status { SUCCESS = 0, INVALID_ARGUMENT = 2 };

struct Device {};
static Device devices[MAX_DEVICES];

struct Memory {
    unsigned long long total, free, used;
};

extern "C" {

Status nvmlInit() { return SUCCESS; }
Status nvmlInit_v2() { return SUCCESS; }
Status nvmlInitWithFlags(unsigned) { return SUCCESS; }
Status nvmlShutdown() { return SUCCESS; }
const char *nvmlErrorString(int) { return "an error of the null device's NVML"; }

Status nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = driver_version();
    return SUCCESS;
}

Status nvmlDeviceGetCount_v2(unsigned *count) {
    *count = installed_devices();
    return SUCCESS;
}

Status nvmlDeviceGetHandleByIndex_v2(int index, Device **device) {
    if (index < 0 || index >= installed_devices()) return INVALID_ARGUMENT;
    *device = &devices[index];
    return SUCCESS;
}

// The devices have no bus ids of their own. torch asks this only about its current device.
Status nvmlDeviceGetHandleByPciBusId_v2(const char *, Device **device) {
    *device = &devices[current_device];
    return SUCCESS;
}

// torch fills in "no fabric" before it asks, and that is the answer.
Status nvmlDeviceGetGpuFabricInfoV(Device *, void *) { return SUCCESS; }

// For the message of an out-of-memory error.
Status nvmlDeviceGetComputeRunningProcesses(Device *, unsigned *count, void *) {
    *count = 0;
    return SUCCESS;
}

Status nvmlDeviceGetName(Device *, char *name, unsigned size) {
    snprintf(name, size, "%s", DEVICE_NAME);
    return SUCCESS;
}

Status nvmlDeviceGetUUID(Device *device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012x", unsigned(device - devices));
    return SUCCESS;
}

Status nvmlDeviceGetCudaComputeCapability(Device *, int *major, int *minor) {
    *major = device_attribute(cudaDevAttrComputeCapabilityMajor);
    *minor = device_attribute(cudaDevAttrComputeCapabilityMinor);
    return SUCCESS;
}

Status nvmlDeviceGetMemoryInfo(Device *, Memory *memory) {
    *memory = {DEVICE_MEMORY, free_memory(), DEVICE_MEMORY - free_memory()};
    return SUCCESS;
}

}  // extern "C"
}  // namespace nvml
