// libcublas and libcublasLt: a matrix product is one kernel, with a made-up name and a time that grows with its size.
// Their headers need a toolkit that the wheels lack, so the types are spelled out here. Unnamed arguments are unused.
#include <library_types.h>

#include "device/device.h"

namespace cublas {

enum Status { SUCCESS = 0, EXECUTION_FAILED = 13 };
using Unused = const void *;

struct Handle {
    cudaStream_t stream = nullptr;
};

struct MatrixLayout {
    cudaDataType type;
    uint64_t rows, columns;
    int batch = 1;
};

struct ElementType {
    const char *name;
    int size;
};

static ElementType element_type(cudaDataType type) {
    switch (type) {
        case CUDA_R_64F: return {"f64", 8};
        case CUDA_R_32F: return {"f32", 4};
        case CUDA_R_16F: return {"f16", 2};
        case CUDA_R_16BF: return {"bf16", 2};
        default: return {"8bit", 1};
    }
}

// An m by k matrix times a k by n one, `batch` times.
static Status multiply(cudaStream_t stream, cudaDataType type, uint64_t m, uint64_t n, uint64_t k, int batch = 1) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    constexpr unsigned TILE = 64;
    const ElementType element = element_type(type);
    const dim3 grid((m + TILE - 1) / TILE, (n + TILE - 1) / TILE, batch);
    Work work = kernel(function_named(std::string("null_device_gemm_") + element.name), grid, dim3(128));
    work.duration_ns = matmul_ns(m, n, k, batch, element.size);
    return submit(call, work, stream) ? EXECUTION_FAILED : SUCCESS;
}

extern "C" {

Status cublasCreate_v2(Handle **handle) {
    *handle = new Handle;
    return SUCCESS;
}

Status cublasSetStream_v2(Handle *handle, cudaStream_t stream) {
    handle->stream = stream;
    return SUCCESS;
}

Status cublasGetMathMode(Handle *, int *mode) {
    *mode = 0;
    return SUCCESS;
}

Status cublasGetPointerMode_v2(Handle *handle, int *mode) { return cublasGetMathMode(handle, mode); }

Status cublasSgemm_v2(Handle *handle, int, int, int m, int n, int k) {
    return multiply(handle->stream, CUDA_R_32F, m, n, k);
}

Status cublasDgemm_v2(Handle *handle, int, int, int m, int n, int k) {
    return multiply(handle->stream, CUDA_R_64F, m, n, k);
}

Status cublasGemmEx(Handle *handle, int, int, int m, int n, int k, Unused, Unused, cudaDataType type) {
    return multiply(handle->stream, type, m, n, k);
}

Status cublasSgemmEx(Handle *handle, int, int, int m, int n, int k, Unused, Unused, cudaDataType type) {
    return multiply(handle->stream, type, m, n, k);
}

Status cublasSgemmStridedBatched(Handle *handle, int, int, int m, int n, int k, Unused, Unused, int, long long, Unused,
                                 int, long long, Unused, Unused, int, long long, int batch) {
    return multiply(handle->stream, CUDA_R_32F, m, n, k, batch);
}

Status cublasDgemmStridedBatched(Handle *handle, int, int, int m, int n, int k, Unused, Unused, int, long long, Unused,
                                 int, long long, Unused, Unused, int, long long, int batch) {
    return multiply(handle->stream, CUDA_R_64F, m, n, k, batch);
}

Status cublasGemmStridedBatchedEx(Handle *handle, int, int, int m, int n, int k, Unused, Unused, cudaDataType type, int,
                                  long long, Unused, int, int, long long, Unused, Unused, int, int, long long,
                                  int batch) {
    return multiply(handle->stream, type, m, n, k, batch);
}

Status cublasSgemv_v2(Handle *handle, int, int m, int k) { return multiply(handle->stream, CUDA_R_32F, m, 1, k); }
Status cublasDgemv_v2(Handle *handle, int, int m, int k) { return multiply(handle->stream, CUDA_R_64F, m, 1, k); }
Status cublasSdot_v2(Handle *handle, int k) { return multiply(handle->stream, CUDA_R_32F, 1, 1, k); }
Status cublasDdot_v2(Handle *handle, int k) { return multiply(handle->stream, CUDA_R_64F, 1, 1, k); }
Status cublasDotEx(Handle *handle, int k, Unused, cudaDataType type) { return multiply(handle->stream, type, 1, 1, k); }

size_t cublasLtGetVersion() { return CUDART_VERSION * 10; }

Status cublasLtCreate(Handle **handle) { return cublasCreate_v2(handle); }

Status cublasLtMatmulDescCreate(Unused *description) {
    static char ignored;
    *description = &ignored;
    return SUCCESS;
}

Status cublasLtMatmulPreferenceCreate(Unused *preference) { return cublasLtMatmulDescCreate(preference); }

Status cublasLtMatrixLayoutCreate(MatrixLayout **layout, cudaDataType type, uint64_t rows, uint64_t columns) {
    *layout = new MatrixLayout{type, rows, columns};
    return SUCCESS;
}

Status cublasLtMatrixLayoutSetAttribute(MatrixLayout *layout, int attribute, const void *value) {
    constexpr int BATCH_COUNT = 5;
    if (attribute == BATCH_COUNT) layout->batch = *static_cast<const int *>(value);
    return SUCCESS;
}

Status cublasLtMatrixLayoutDestroy(MatrixLayout *layout) {
    delete layout;
    return SUCCESS;
}

// There is one algorithm, which needs no workspace.
Status cublasLtMatmulAlgoGetHeuristic(Handle *, Unused, Unused, Unused, Unused, Unused, Unused, int, void *results,
                                      int *count) {
    constexpr size_t RESULT_SIZE = 96;
    memset(results, 0, RESULT_SIZE);
    *count = 1;
    return SUCCESS;
}

Status cublasLtMatmul(Handle *, Unused, Unused, Unused, const MatrixLayout *left, Unused, Unused, Unused, Unused,
                      Unused, Unused, const MatrixLayout *result, Unused, Unused, size_t, cudaStream_t stream) {
    const uint64_t k = left->rows * left->columns / result->rows;  // Whether it is transposed or not.
    return multiply(stream, left->type, result->rows, result->columns, k, result->batch);
}

}  // extern "C"
}  // namespace cublas
