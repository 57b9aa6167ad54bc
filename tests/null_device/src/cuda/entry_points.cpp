// libcuda: finding a driver function by name and version, which is how cuda-bindings and torch reach all the others.
#include <dlfcn.h>

#include "../device/device.h"

// A function that has changed its arguments, or that an old driver lacks.
struct EntryPoint {
    const char *name;
    int since;
    const char *symbol;
};

// Newest first within a name.
static const EntryPoint ENTRY_POINTS[] = {
    {"cuStreamGetCaptureInfo", 12030, "cuStreamGetCaptureInfo_v3"},
    {"cuStreamGetCaptureInfo", 11030, "cuStreamGetCaptureInfo_v2"},
    {"cuGraphGetEdges", 12030, "cuGraphGetEdges_v2"},
    {"cuGraphGetEdges", 10000, "cuGraphGetEdges"},
    {"cuGraphNodeGetDependencies", 12030, "cuGraphNodeGetDependencies_v2"},
    {"cuGraphNodeGetDependentNodes", 12030, "cuGraphNodeGetDependentNodes_v2"},
    {"cuGraphKernelNodeGetParams", 12000, "cuGraphKernelNodeGetParams_v2"},
    {"cuCtxGetDevice", 13000, "cuCtxGetDevice_v2"},
    {"cuCtxGetDevice", 2000, "cuCtxGetDevice"},
    {"cuFuncGetName", 12030, "cuFuncGetName"},
    {"cuKernelGetName", 12030, "cuKernelGetName"},
    {"cuGraphNodeGetToolsId", 13010, "cuGraphNodeGetToolsId"},
    {"cuGraphGetId", 13010, "cuGraphGetId"},
    {"cuGraphExecGetId", 13010, "cuGraphExecGetId"},
};

// The newest form that is no newer than the caller, or null if the driver is older than that form.
static void *find_entry_point(const std::string &name, int callers_version, int drivers_version) {
    static void *library = dlopen("libcuda.so.1", RTLD_NOW);
    bool is_listed = false;
    for (const EntryPoint &entry : ENTRY_POINTS) {
        if (entry.name != name) continue;
        is_listed = true;
        if (entry.since > callers_version) continue;
        return entry.since <= drivers_version ? dlsym(library, entry.symbol) : nullptr;
    }
    if (is_listed) return nullptr;
    for (const char *suffix : {"_v4", "_v3", "_v2", ""}) {
        if (void *function = dlsym(library, (name + suffix).c_str())) return function;
    }
    return nullptr;
}

extern "C" {

// With the setting driver=0 this finds nothing, so cuda-bindings has no driver, although torch works.
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult *result) {
    *function = driver_version() ? find_entry_point(name, version, driver_version()) : nullptr;
    if (result) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
    *function = find_entry_point(name, version, std::max(driver_version(), CUDART_VERSION));
    if (result) *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *result) {
    return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, result);
}

}  // extern "C"
