"""The op that made a launch, its inputs, and the user's code that called it."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

import msgspec
import numpy as np

from trace_tools.attribute.timeline.autograd import autograd_nodes, forward_ops
from trace_tools.attribute.timeline.nesting import holders, innermost, parents, select
from trace_tools.model.labelmap import Argument, OpCall
from trace_tools.model.op_info import OpInfo, dtype_name, is_users_code
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Ints, take

_FRAME = re.compile(r"(?P<file>[^<].*?)\((?P<line>\d+)\): .*")
#: Files of torch and Triton that lie outside any folder of libraries, as in a checkout, and those that Inductor writes.
_MACHINERY = re.compile(
    r"/torch/(?:_(?!_)\w+|autograd/|cuda/|fx/|nn/(?:modules|functional|parallel)|profiler/|utils/checkpoint)"
    r"|/triton/(?:runtime|compiler|backends)/"
    r"|(?:^|/)c[a-z2-7]{51}\.py$"
)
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
    is_users = is_users_code(package) and not _MACHINERY.search(parts["file"])
    return f"{parts['file']}:{parts['line']}" if is_users else None


# The inputs that `record_shapes=True` notes for an op: four JSON lists, each with an item per argument.
#
#     Input Dims       [[8, 4],          [[2], [3]],   []      ]
#     Input type       ["c10::BFloat16", "TensorList", "Scalar"]
#     Input Strides    [[4, 1],          [[1], [1]],   []      ]
#     Concrete Inputs  ["",              "",           "0.5"   ]
#
# Older profilers write only the first two, and Nsight Systems only the first.


Shape = tuple[int, ...]

_NOT_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")


class TensorInputs(NamedTuple):
    """Of the arguments of an op that are tensors."""

    shapes: tuple[Shape, ...]
    #: None where only shapes were recorded.
    dtypes: tuple[str, ...] | None


def arguments(dims: bytes, types: bytes, strides: bytes, values: bytes) -> tuple[Argument, ...]:
    """Every argument, by position. Empty if shapes were not recorded."""
    shapes = _items(dims) or []
    others = (_items(text, len(shapes)) or [None] * len(shapes) for text in (types, strides, values))
    return tuple(map(_argument, shapes, *others))


def tensor_inputs(dims: bytes, types: bytes) -> TensorInputs | None:
    """None if shapes were not recorded."""
    if (shapes := _items(dims)) is None:
        return None
    dtypes = _items(types, len(shapes))
    tensors = [
        (shape, dtype_name(dtype))
        for item, dtype in zip(shapes, dtypes or [None] * len(shapes), strict=True)
        if (shape := _shape(item)) is not None and dtype not in _NOT_TENSORS
    ]
    return TensorInputs(
        tuple(shape for shape, _ in tensors), None if dtypes is None else tuple(dtype for _, dtype in tensors)
    )


def _argument(dims: object, type_name: object, strides: object, value: object) -> Argument:
    if isinstance(dims, list) and dims and all(isinstance(item, list) for item in dims):
        each = strides if isinstance(strides, list) and len(strides) == len(dims) else [None] * len(dims)
        return Argument(tensors=tuple(map(_tensor, dims, each)))
    # With no type to go by, `[]` may as well be a number or None as a tensor with no dimensions.
    is_tensor = type_name not in _NOT_TENSORS if isinstance(type_name, str) else bool(dims)
    if is_tensor:
        return _tensor(dims, strides, dtype_name(type_name) if isinstance(type_name, str) else None)
    return Argument(value=value if isinstance(value, str) and value else None)


def _tensor(dims: object, strides: object, dtype: str | None = None) -> Argument:
    shape, steps = _shape(dims), _shape(strides)
    return Argument(shape, steps if shape and steps and len(steps) == len(shape) else None, dtype)


def _shape(item: object) -> Shape | None:
    return tuple(item) if isinstance(item, list) and all(type(size) is int for size in item) else None


def _items(text: bytes, length: int | None = None) -> list[Any] | None:
    """None unless `text` is a JSON list, of that length if one is given."""
    try:
        items = msgspec.json.decode(text, type=list[Any])
    except (ValueError, RecursionError):
        return None
    return items if length in (None, len(items)) else None
