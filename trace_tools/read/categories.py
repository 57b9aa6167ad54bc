"""The categories of Kineto's events, in each of its dialects. Its JSON and Perfetto's protobuf both have them."""

from __future__ import annotations

import enum

from trace_tools.model.labelmap import Kind
from trace_tools.read.roles import Group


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
