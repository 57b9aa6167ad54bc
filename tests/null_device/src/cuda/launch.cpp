// libcuda: loading and launching the kernels that are compiled as the program runs, such as Triton's.
// Their code is never read. A function is only the name by which it was asked for.
#include "../device/device.h"

static char the_module;  // Only its address matters.

static const Function *function_of(CUfunction handle) { return reinterpret_cast<const Function *>(handle); }

extern "C" {

CUresult cuModuleLoadData(CUmodule *module, const void *) {
    *module = CUmodule(&the_module);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *module, const char *) { return cuModuleLoadData(module, nullptr); }

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **) {
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
    *function = CUfunction(function_named(name));
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction) {
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = device_attribute(cudaDevAttrMaxThreadsPerBlock); break;
        case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = REGISTERS_PER_THREAD; break;
        default: *value = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction, int, size_t) {
    *blocks = BLOCKS_PER_MULTIPROCESSOR;
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *, CUtensorMapDataType, cuuint32_t, void *, const cuuint64_t *,
                                const cuuint64_t *, const cuuint32_t *, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_memory, CUstream stream, void **, void **) {
    ApiCall call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
    const dim3 grid(grid_x, grid_y, grid_z), block(block_x, block_y, block_z);
    return as_driver_result(submit(call, kernel(function_of(function), grid, block, shared_memory), stream));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **) {
    ApiCall call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx);
    const dim3 grid(config->gridDimX, config->gridDimY, config->gridDimZ);
    const dim3 block(config->blockDimX, config->blockDimY, config->blockDimZ);
    Work work = kernel(function_of(function), grid, block, config->sharedMemBytes);
    for (unsigned index = 0; index < config->numAttrs; index++) {
        const CUlaunchAttribute &attribute = config->attrs[index];
        if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
            work.programmatic = attribute.value.programmaticStreamSerializationAllowed;
        }
    }
    return as_driver_result(submit(call, work, config->hStream));
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
    return as_driver_result(cudaMemsetAsync(reinterpret_cast<void *>(target), value, bytes, stream));
}

CUresult cuStreamSynchronize(CUstream stream) { return as_driver_result(cudaStreamSynchronize(stream)); }

}  // extern "C"
