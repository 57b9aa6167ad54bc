"""Private names through which we start, stop and test a profile ourselves. tests/run/ fails when one moves."""

from __future__ import annotations

from typing import Any

import torch

_torch: Any = torch

# What we patch, as `module:attribute`. A schedule's warm-up lies between the first two; `emit_nvtx` skips the first.
PREPARE_PROFILER = "torch.autograd.profiler:_prepare_profiler"
BEFORE_PROFILER = "torch.autograd.profiler:_run_on_profiler_start"
AFTER_PROFILER = "torch.autograd.profiler:_run_on_profiler_stop"


def profiler_config_for_all_threads() -> Any:
    """Makes a profile that any thread may stop. None where torch has no such thing."""
    try:
        return _torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    except TypeError:
        return None


def prepare_again(profiler: Any) -> None:
    """Gives a running `torch.profiler.profile` a new Kineto session. Stopping one that has lost its own crashes."""
    profiler.profiler._prepare_trace()


def end_early(record_function: Any) -> None:
    """Ends its event. Leaving the block then has nothing more to end."""
    _torch.ops.profiler._record_function_exit._RecordFunction(record_function.record)


def stop_recording_ops() -> None:
    """For this thread, without a call into Kineto or CUPTI."""
    _torch.autograd._enable_record_function(False)


def is_in_use(device: int) -> bool:
    """Whether this process has a context on that GPU. Making one would take hundreds of megabytes there."""
    return bool(_torch._C._cuda_hasPrimaryContext(device))


def spin(cycles: int) -> None:
    """Launches a kernel that does nothing for that many clock cycles."""
    _torch.cuda._sleep(cycles)
