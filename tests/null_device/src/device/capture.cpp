// The rules by which a call spoils a capture. They follow cuda.h on cudaThreadExchangeStreamCaptureMode.
#include "device.h"

namespace null_device {

std::set<Capture *> &running_captures = *new std::set<Capture *>;
thread_local cudaStreamCaptureMode thread_capture_mode = cudaStreamCaptureModeGlobal;

cudaError_t invalidate(Capture &capture, cudaError_t error, const char *cause) {
    log(std::string("a capture was invalidated by ") + cause);
    capture.invalidated = true;
    capture.graph->usable = false;  // cuda.h allows a driver to do this at once.
    return error;
}

cudaError_t check_unsafe_call(const char *name) {
    Lock lock;
    if (thread_capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
    for (Capture *capture : running_captures) {
        const bool is_own = capture->thread == std::this_thread::get_id();
        const bool prohibits = is_own ? capture->mode != cudaStreamCaptureModeRelaxed
                                      : capture->mode == cudaStreamCaptureModeGlobal &&
                                            thread_capture_mode == cudaStreamCaptureModeGlobal;
        if (prohibits) return invalidate(*capture, cudaErrorStreamCaptureUnsupported, name);
    }
    return cudaSuccess;
}

}  // namespace null_device
