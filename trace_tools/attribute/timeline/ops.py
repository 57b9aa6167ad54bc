"""The op that made a launch, and the user's code that called it."""

from __future__ import annotations

import functools
import re

import numpy as np

from trace_tools.attribute.timeline.autograd import autograd_nodes, forward_ops
from trace_tools.attribute.timeline.nesting import holders, innermost, parents, select
from trace_tools.attribute.timeline.op_inputs import arguments, tensor_inputs
from trace_tools.model.labelmap import OpCall
from trace_tools.model.op_info import OpInfo, is_users_code
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Ints, take

_FRAME = re.compile(r"(?P<file>[^<].*?)\((?P<line>\d+)\): .*")
_LIBRARY_FOLDER = re.compile(r".*/(?:site-packages|dist-packages|lib/python3[.\d]*)/")


class OpTree:
    """The op calls of a trace, each known by its row among `Role.OP`. Nothing is worked out until it is asked for."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.ops = trace.cpu[Role.OP]
        self._described: dict[tuple[int, int], OpCall] = {}

    @functools.cached_property
    def parent(self) -> Ints:
        """The call that each was made inside of, or -1."""
        return parents(self.ops)

    def nest(self, row: int) -> list[int]:
        """The call in `row` and the calls around it, outermost first."""
        rows = []
        while row >= 0:
            rows.append(row)
            row = int(self.parent[row])
        return rows[::-1]

    def describe(self, row: int) -> OpCall:
        name, inputs = key = int(self.ops.name[row]), int(self.ops.inputs[row])
        if key not in self._described:
            self._described[key] = OpCall(self._trace.names[name], arguments(*self._trace.op_inputs[inputs][:4]))
        return self._described[key]


def describe_ops(trace: Trace, op: Ints, thread: Ints, time: Ints) -> list[OpInfo]:
    """For launches on `thread` at `time`, where `op` has the row of the innermost op around each."""
    ops = trace.cpu[Role.OP]
    tensors = functools.cache(lambda inputs: tensor_inputs(*trace.op_inputs[inputs][:2]))

    @functools.cache
    def describe(name: int, inputs: int, frame: int) -> OpInfo:
        source = source_line(trace.names[frame]) if frame >= 0 else None
        shapes, dtypes = (name >= 0 and tensors(inputs)) or (None, None)
        return OpInfo(trace.names[name] if name >= 0 else None, shapes, dtypes, source)

    columns = (take(ops.name, op), take(ops.inputs, op), user_frames(trace, thread, time))
    return list(map(describe, *(column.tolist() for column in columns)))


def user_frames(trace: Trace, thread: Ints, time: Ints) -> Ints:
    """The name of the innermost frame of the user's code, or -1. A launch in backward gets that of its forward code."""
    frames = trace.cpu[Role.FRAME]
    users = [name for name in np.unique(frames.name).tolist() if source_line(trace.names[name])]
    frames = select(frames, np.isin(frames.name, users))
    found = innermost(frames, thread, time)
    nodes = autograd_nodes(trace)
    if len(frames) and len(nodes):
        node, ops = innermost(nodes, thread, time), trace.cpu[Role.FORWARD]
        op = take(forward_ops(trace, nodes), node)
        # A custom autograd Function has a `backward` of the user's own. Any other node shows its forward line.
        has_own = (found >= 0) & (take(frames.start, found) >= take(nodes.start, node))
        found = np.where((op >= 0) & ~has_own, take(holders(frames, ops), op), found)
    return take(frames.name, found)


def source_line(frame: str) -> str | None:
    """The profiler writes `file(line): function`, and leaves out the part of the file that is on `sys.path`."""
    if not (parts := _FRAME.fullmatch(frame)):
        return None
    package = _LIBRARY_FOLDER.sub("", parts["file"]).partition("/")[0]
    return f"{parts['file']}:{parts['line']}" if is_users_code(package) else None
