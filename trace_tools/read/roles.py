"""Which events matter, by category and name, in each dialect of the profiler's JSON."""

from __future__ import annotations

import re

from .. import markers
from ..labelmap import Kind
from ..trace import Role

GPU_KINDS: dict[str, Kind] = {
    "kernel": "kernel",
    "gpu_memcpy": "memcpy",
    "gpu_memset": "memset",
    # 2021
    "Kernel": "kernel",
    "Memcpy": "memcpy",
    "Memset": "memset",
}
CALL_CATEGORIES = ("cuda_runtime", "cuda_driver", "Runtime")
OP_CATEGORIES = ("cpu_op", "Operator")
RANGE_CATEGORIES = ("user_annotation",)
FRAME_CATEGORIES = ("python_function",)
WINDOW_CATEGORIES = ("Trace",)

MODULE_PREFIX = "nn.Module: "
STEP = re.compile(r"ProfilerStep#(\d{1,18})")

_WORK = re.compile("Launch|Memcpy|Memset|(Begin|End)Capture")
_NO_WORK = re.compile("Get|Query|Synchronize|Event|IsCapturing|Occupancy|Attribute|LastError|SetDevice")
_MARKERS = ((markers.LABEL, Role.LABEL), (markers.REPLAY, Role.REPLAY), (markers.FUSED, Role.FUSED))


def call_matters(name: str) -> bool:
    """Calls that are unknown here are kept: they may launch something."""
    return bool(_WORK.search(name) or not _NO_WORK.search(name))


def role_of_op(name: str) -> Role:
    if name.startswith("autograd::engine::evaluate_function: "):
        return Role.EVALUATE
    if name in ("aten::add", "aten::add_"):
        return Role.ADD
    if name == "torch::autograd::AccumulateGrad":
        return Role.BACKWARD
    return _marked(name) or Role.OP


def role_of_old_op(name: str) -> Role:
    """In 2021, `record_function` ranges shared the category of ops. An op has a namespace, or is an autograd node."""
    is_op = "::" in name or re.search(r"Backward\d*$|^CopySlices$|^CopyBackwards$", name)
    return role_of_op(name) if is_op else role_of_range(name)


def role_of_range(name: str) -> Role:
    return _marked(name) or Role.RANGE


def _marked(name: str) -> Role | None:
    if STEP.fullmatch(name):
        return Role.STEP
    return next((role for prefix, role in _MARKERS if name.startswith(prefix)), None)
