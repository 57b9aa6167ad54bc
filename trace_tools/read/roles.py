"""What each event of a trace is to us: its group follows from its category, and a CPU event's role from its name."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable

from trace_tools.model import markers
from trace_tools.model.labelmap import Kind
from trace_tools.model.trace import Role


class Group(enum.IntEnum):
    """Kinds of event that are read alike."""

    IGNORED = 0
    GPU = 1
    CALL = 2
    OP = 3
    #: Ops and ranges, which shared a category in 2021.
    OLD_OP = 4
    RANGE = 5
    FRAME = 6
    WINDOW = 7
    METADATA = 8
    OVERHEAD = 9
    OS_CALL = 10


#: The groups whose damaged records are worth a warning.
MISSED_IF_LOST = (Group.GPU, Group.CALL, Group.RANGE)

#: In the name of the call by which another stream joins a capture.
FORK = "StreamWaitEvent"
MODULE_PREFIX = "nn.Module: "
#: Stands for all the work of an autograd thread, in a recording that does not show its nodes.
AUTOGRAD_THREAD = "(autograd thread)"
STEP = re.compile(r"ProfilerStep#(\d{1,18})")

_WORK = re.compile("Launch|Memcpy|Memset|(Begin|End)Capture")
_NO_WORK = re.compile("Get|Query|Synchronize|Event|IsCapturing|Occupancy|Attribute|LastError|SetDevice")
_WAITS = re.compile(r"Synchronize|Wait$|Finish$|^(?:cuda|hip|cuMem)Free(?:_v\d+)?$|Memcpy(?!.*(?:Async|Node))")
_MARKERS = ((markers.LABEL, Role.LABEL), (markers.REPLAY, Role.REPLAY), (markers.FUSED, Role.FUSED))


def call_matters(name: str) -> bool:
    """Whether the call may launch work or shape a capture. One that is unknown here may."""
    return bool(_WORK.search(name) or FORK in name or not _NO_WORK.search(name))


def call_waits(name: str) -> bool:
    """Whether the call returns only when the GPU has done some work."""
    return bool(_WAITS.search(name)) and "Enqueue" not in name


def role_of_op(name: str) -> Role:
    if name.startswith("autograd::engine::evaluate_function: "):
        return Role.EVALUATE
    if name in ("aten::add", "aten::add_"):
        return Role.ADD
    if name in ("torch::autograd::AccumulateGrad", AUTOGRAD_THREAD):
        return Role.BACKWARD
    return _marked(name) or Role.OP


def role_of_old_op(name: str) -> Role:
    """In 2021, `record_function` ranges shared the category of ops. An op has a namespace, or is an autograd node."""
    is_op = "::" in name or re.search(r"Backward\d*$|^CopySlices$|^CopyBackwards$", name)
    return role_of_op(name) if is_op else role_of_range(name)


def role_of_range(name: str) -> Role:
    return _marked(name) or Role.RANGE


def role_of_frame(name: str) -> Role:
    return Role.MODULE if name.startswith(MODULE_PREFIX) else Role.FRAME


def _always(role: Role, name: str) -> Role:
    """No lambda, because the answers are pickled with their questions when a file is read in parts."""
    return role


def _marked(name: str) -> Role | None:
    if STEP.fullmatch(name):
        return Role.STEP
    return next((role for prefix, role in _MARKERS if name.startswith(prefix)), None)


ROLE_OF_NAME: dict[int, Callable[[str], Role]] = {
    Group.OP: role_of_op,
    Group.OLD_OP: role_of_old_op,
    Group.RANGE: role_of_range,
    Group.FRAME: role_of_frame,
    Group.WINDOW: functools.partial(_always, Role.WINDOW),
    Group.OVERHEAD: functools.partial(_always, Role.OVERHEAD),
    Group.OS_CALL: functools.partial(_always, Role.OS_CALL),
}


class Category(str, enum.Enum):
    """An event's `cat`. Decoding it to a member makes no string, and finding its group needs no look-up."""

    group: int

    def __new__(cls, value: str, group: Group = Group.IGNORED) -> Category:
        member = str.__new__(cls, value)
        member._value_, member.group = value, int(group)
        return member

    @classmethod
    def _missing_(cls, value: object) -> Category:
        return cls.OTHER

    OTHER = ""
    KERNEL = "kernel", Group.GPU
    MEMCPY = "gpu_memcpy", Group.GPU
    MEMSET = "gpu_memset", Group.GPU
    #: A replay that Nsight Systems timed as a whole, in a trace that `annotate` wrote.
    WHOLE_GRAPH = "gpu_graph", Group.GPU
    RUNTIME = "cuda_runtime", Group.CALL
    DRIVER = "cuda_driver", Group.CALL
    XPU_RUNTIME = "xpu_runtime", Group.CALL
    XPU_DRIVER = "xpu_driver", Group.CALL
    PLUGIN_RUNTIME = "privateuse1_runtime", Group.CALL
    PLUGIN_DRIVER = "privateuse1_driver", Group.CALL
    OP = "cpu_op", Group.OP
    RANGE = "user_annotation", Group.RANGE
    FRAME = "python_function", Group.FRAME
    WINDOW = "Trace", Group.WINDOW
    OVERHEAD = "overhead", Group.OVERHEAD
    #: In a trace that `annotate` wrote from a recording of Nsight Systems.
    OS_CALL = "os_runtime", Group.OS_CALL
    #: Not in any file: the category that events of the phase `M` are given.
    METADATA = "graphlabel metadata", Group.METADATA
    # As written in 2021.
    OLD_KERNEL = "Kernel", Group.GPU
    OLD_MEMCPY = "Memcpy", Group.GPU
    OLD_MEMSET = "Memset", Group.GPU
    OLD_RUNTIME = "Runtime", Group.CALL
    OLD_OP = "Operator", Group.OLD_OP
    # Ignored, but so common that `_missing_` would slow reading down.
    SPAN = "graphlabel"
    GPU_RANGE = "gpu_user_annotation"
    SYNC = "cuda_sync"


GPU_KINDS: dict[str, Kind] = {
    Category.KERNEL.value: "kernel",
    Category.MEMCPY.value: "memcpy",
    Category.MEMSET.value: "memset",
    Category.WHOLE_GRAPH.value: "other",
    Category.OLD_KERNEL.value: "kernel",
    Category.OLD_MEMCPY.value: "memcpy",
    Category.OLD_MEMSET.value: "memset",
}
