// libcudart: registering and launching kernels. The names with two underscores are called by the code that nvcc writes.
#include <unordered_map>

#include "../device/device.h"

// By the address of the host function that stands for the kernel.
static auto &registered_functions = *new std::unordered_map<const void *, Function>;

// A launch names its kernel by that address, or by a handle that we gave out.
static const Function *function_of(const void *address_or_handle) {
    Lock lock;
    auto found = registered_functions.find(address_or_handle);
    return found != registered_functions.end() ? &found->second : static_cast<const Function *>(address_or_handle);
}

// What stands between <<< and >>>. They nest if a kernel's argument launches another.
struct LaunchConfiguration {
    dim3 grid, block;
    size_t shared_memory;
    cudaStream_t stream;
};
static thread_local std::vector<LaunchConfiguration> configurations;

extern "C" {

void **__cudaRegisterFatBinary(void *) { return new void *; }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void **) { return 1; }

void __cudaRegisterFunction(void **, const char *host_function, char *, const char *name) {
    Lock lock;
    registered_functions[host_function] = {name};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_memory, cudaStream_t stream) {
    configurations.push_back({grid, block, shared_memory, stream});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_memory, cudaStream_t *stream) {
    const LaunchConfiguration &last = configurations.back();
    *grid = last.grid;
    *block = last.block;
    *shared_memory = last.shared_memory;
    *stream = last.stream;
    configurations.pop_back();
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const Function **handle, const void *host_function) {
    *handle = function_of(host_function);
    return cudaSuccess;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *handle, const void *host_function) {
    *handle = cudaFunction_t(function_of(host_function));
    return cudaSuccess;
}

#if CUDART_VERSION >= 12080
cudaError_t cudaLibraryGetKernel(cudaKernel_t *handle, cudaLibrary_t, const char *name) {
    *handle = cudaKernel_t(function_named(name));
    return cudaSuccess;
}
#endif

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared_memory,
                             cudaStream_t stream) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    return remember(submit(call, kernel(function_of(function), grid, block, shared_memory, arguments), stream));
}

cudaError_t __cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared_memory,
                               cudaStream_t stream) {
    return cudaLaunchKernel(function, grid, block, arguments, shared_memory, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                                        size_t shared_memory, cudaStream_t stream) {
    return cudaLaunchKernel(function, grid, block, arguments, shared_memory, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **arguments) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060);
    Work work = kernel(function_of(function), config->gridDim, config->blockDim, config->dynamicSmemBytes, arguments);
    for (unsigned index = 0; index < config->numAttrs; index++) {
        const cudaLaunchAttribute &attribute = config->attrs[index];
        if (attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization) {
            work.programmatic = attribute.val.programmaticStreamSerializationAllowed;
        }
    }
    return remember(submit(call, work, config->stream));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t callback, void *data) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchHostFunc_v10000);
    Work work;
    work.type = CU_GRAPH_NODE_TYPE_HOST;
    work.callback = callback;
    work.target = data;
    return remember(submit(call, work, stream));
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    attributes->maxThreadsPerBlock = device_attribute(cudaDevAttrMaxThreadsPerBlock);
    attributes->maxDynamicSharedSizeBytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    attributes->numRegs = REGISTERS_PER_THREAD;
    attributes->ptxVersion = attributes->binaryVersion = 90;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int, size_t) {
    *blocks = BLOCKS_PER_MULTIPROCESSOR;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *, int, size_t, unsigned) {
    *blocks = BLOCKS_PER_MULTIPROCESSOR;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *, const cudaLaunchConfig_t *) {
    *clusters = device_attribute(cudaDevAttrMultiProcessorCount) / 2;
    return cudaSuccess;
}

}  // extern "C"
