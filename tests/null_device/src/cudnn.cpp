// libcudnn: a convolution is one kernel, with a made-up name. This is only the legacy API, which torch is told to use.
#include "device/device.h"

namespace cudnn {

enum Status { SUCCESS = 0, EXECUTION_FAILED = 5000 };
using Unused = const void *;

struct Handle {
    cudaStream_t stream = nullptr;
};

static Status launch(const Handle *handle, const char *name) {
    ApiCall call(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    const Work work = kernel(function_named(name), dim3(1024), dim3(256));
    return submit(call, work, handle->stream) ? EXECUTION_FAILED : SUCCESS;
}

static Status create_descriptor(Unused *descriptor) {
    static char ignored;
    *descriptor = &ignored;
    return SUCCESS;
}

// There is one algorithm, which needs no workspace.
static Status list_algorithms(int *count, void *results) {
    constexpr size_t RESULT_SIZE = 48;
    memset(results, 0, RESULT_SIZE);
    *count = 1;
    return SUCCESS;
}

static Status no_workspace(size_t *size) {
    *size = 0;
    return SUCCESS;
}

extern "C" {

size_t cudnnGetVersion() { return NULL_DEVICE_CUDNN_VERSION; }  // That of the wheel, from build.py.
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }
const char *cudnnGetErrorString(int) { return "an error of the null device's cuDNN"; }

Status cudnnCreate(Handle **handle) {
    *handle = new Handle;
    return SUCCESS;
}

Status cudnnSetStream(Handle *handle, cudaStream_t stream) {
    handle->stream = stream;
    return SUCCESS;
}

Status cudnnCreateTensorDescriptor(Unused *descriptor) { return create_descriptor(descriptor); }
Status cudnnCreateFilterDescriptor(Unused *descriptor) { return create_descriptor(descriptor); }
Status cudnnCreateConvolutionDescriptor(Unused *descriptor) { return create_descriptor(descriptor); }

#define CONVOLUTION(PASS, KERNEL_NAME)                                                                              \
    Status cudnnConvolution##PASS(Handle *handle) { return launch(handle, KERNEL_NAME); }                           \
    Status cudnnGetConvolution##PASS##Algorithm_v7(Handle *, Unused, Unused, Unused, Unused, int, int *count,       \
                                                   void *results) {                                                 \
        return list_algorithms(count, results);                                                                     \
    }                                                                                                               \
    Status cudnnGetConvolution##PASS##WorkspaceSize(Handle *, Unused, Unused, Unused, Unused, int, size_t *size) {  \
        return no_workspace(size);                                                                                  \
    }

CONVOLUTION(Forward, "null_device_conv_fprop")
CONVOLUTION(BackwardData, "null_device_conv_dgrad")
CONVOLUTION(BackwardFilter, "null_device_conv_wgrad")

Status cudnnBatchNormalizationForwardInference(Handle *handle) { return launch(handle, "null_device_batch_norm"); }
Status cudnnBatchNormalizationForwardTrainingEx(Handle *handle) { return launch(handle, "null_device_batch_norm"); }
Status cudnnBatchNormalizationBackwardEx(Handle *handle) { return launch(handle, "null_device_batch_norm_backward"); }

Status cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Handle *, int, int, Unused, Unused, Unused, Unused,
                                                                Unused, size_t *size) {
    return no_workspace(size);
}

Status cudnnGetBatchNormalizationBackwardExWorkspaceSize(Handle *, int, int, Unused, Unused, Unused, Unused, Unused,
                                                         Unused, Unused, size_t *size) {
    return no_workspace(size);
}

Status cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Handle *, int, int, Unused, Unused, size_t *size) {
    return no_workspace(size);
}

}  // extern "C"
}  // namespace cudnn
