// libcupti: the records that wait for Kineto.
#pragma once

#include "../device/device.h"

// All our records have one size. Newer versions of CUPTI's structures only add fields at the end, which stay 0.
union Record {
    char padding[256];
    CUpti_Activity any;
    CUpti_ActivityKernel9 kernel;
    CUpti_ActivityMemcpy5 copy;
    CUpti_ActivityMemset4 fill;
    CUpti_ActivityAPI call;
    CUpti_ActivityExternalCorrelation link;
};

bool is_enabled(CUpti_ActivityKind kind);
// Counts a record of GPU work, and says whether the setting `lost` names it.
bool loses_next_gpu_record();
// A new record, all zeros but for its kind. Hold the lock while you fill it.
Record &add_record(CUpti_ActivityKind kind);
