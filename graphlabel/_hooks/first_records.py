"""Keeps a profile from losing the program's first kernels.

CUPTI from CUDA 12.6 Update 2 to 13.0 gives the first GPU records of a profile wrong times, and the profiler then drops
them: one more with each profile of a process (pytorch/pytorch#192021). So we give it records to lose. torch switches
CUPTI on when it prepares a profile, and keeps only what runs after the profile starts. Kernels that we launch between
the two are therefore in no trace and no table.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection
from typing import Any

import torch

from graphlabel._core.state import process
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime, tools

#: Beyond one for each profile that we have seen. It allows for those before graphlabel was loaded, and takes about a
#: millisecond to launch.
SPARE_KERNELS = 256
#: The profiler's times for the CPU and the GPU can disagree a little, which must not bring our kernels into the trace.
_PAUSE_SECONDS = 0.001

_profiles = itertools.count(1)


def _prepare(original: Callable[..., Any]) -> Callable[..., Any]:
    def prepare(config: Any, activities: Collection[Any], *args: Any, **kwargs: Any) -> Any:
        result = original(config, activities, *args, **kwargs)
        try:
            if PATCHES.active and torch.profiler.ProfilerActivity.CUDA in activities:
                _launch_spare_kernels(SPARE_KERNELS + next(_profiles))
        except Exception as error:
            warn_fault("a trace may lack its first kernels", error, "first_records")
        return result

    return prepare


@runtime.untraced
def _launch_spare_kernels(count: int) -> None:
    """Only on GPUs that the program already uses, and never into a capture."""
    if not torch.cuda.is_initialized() or process.recorders:  # type: ignore[no-untyped-call]
        return
    for device in filter(tools.is_in_use, range(torch.cuda.device_count())):
        with torch.cuda.device(device):
            if runtime.is_stream_capturing():
                continue
            for _ in range(count):
                tools.spin(0)
            torch.cuda.current_stream().synchronize()
    time.sleep(_PAUSE_SECONDS)


PATCHES = Patches("the profiler", {tools.PREPARE_PROFILER: _prepare})
