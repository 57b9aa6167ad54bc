/* nsys learns of cudaProfilerStart and cudaProfilerStop from NVIDIA's driver, which the null device lacks. These two
   tell it through an NVTX range instead. The domain is a library's, so the range is no label. */
#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t domain;
static nvtxRangeId_t range;

int cudaProfilerStart(void) {
    domain = nvtxDomainCreateA("CCCL");
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "cudaProfilerApi");
    range = nvtxDomainRangeStartEx(domain, &attributes);
    return 0;
}

int cudaProfilerStop(void) {
    nvtxDomainRangeEnd(domain, range);
    return 0;
}
