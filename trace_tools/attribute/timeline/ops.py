"""The op that made a launch, and the user's code that called it. Needs a trace that was read with details."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
from typing import Any, NamedTuple

import msgspec
import numpy as np

from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.util.arrays import Ints, take

from .autograd import forward_ops
from .nesting import concatenate, holders, innermost

_FRAME = re.compile(r"(?P<file>[^<].*?)\((?P<line>\d+)\): .*")
_LIBRARY_FOLDER = re.compile(r".*/(?:site-packages|dist-packages|lib/python3[.\d]*)/")
_NOT_THE_USERS = sys.stdlib_module_names | {"torch", "triton", "graphlabel"}


class OpInfo(NamedTuple):
    op: str | None = None
    #: Of the op's tensor inputs.
    shapes: tuple[tuple[int, ...], ...] | None = None
    dtypes: tuple[str, ...] | None = None
    #: `file:line`, with the line that the profiler gives for the function.
    source: str | None = None


def launch_ops(trace: Trace, thread: Ints, time: Ints) -> list[OpInfo]:
    """For launches on `thread` (-1 for none) at `time`. One in backward has the source of its forward code."""
    ops = trace.cpu[Role.OP]
    op = innermost(ops, thread, time)
    tensors = functools.cache(lambda inputs: _tensors(*trace.inputs[inputs]))

    @functools.cache
    def describe(name: int, inputs: int, frame: int) -> OpInfo:
        source = _source(trace.names[frame]) if frame >= 0 else None
        shapes, dtypes = tensors(inputs) if name >= 0 else (None, None)
        return OpInfo(trace.names[name] if name >= 0 else None, shapes, dtypes, source)

    columns = (take(ops.name, op), take(ops.number, op), _user_frames(trace, thread, time))
    return list(map(describe, *(column.tolist() for column in columns)))


def _user_frames(trace: Trace, thread: Ints, time: Ints) -> Ints:
    """The name of the innermost frame of the user's code, or -1."""
    frames = trace.cpu[Role.FRAME]
    rows = np.isin(frames.name, [name for name in np.unique(frames.name).tolist() if _source(trace.names[name])])
    frames = CpuEvents(**{field.name: getattr(frames, field.name)[rows] for field in dataclasses.fields(frames)})
    found = innermost(frames, thread, time)
    nodes = concatenate([trace.cpu[Role.EVALUATE], trace.cpu[Role.BACKWARD]])
    if len(frames) and len(nodes):
        node, ops = innermost(nodes, thread, time), trace.cpu[Role.FORWARD]
        op = take(forward_ops(trace, nodes), node)
        has_own = (found >= 0) & (take(frames.start, found) >= take(nodes.start, node))
        found = np.where((op >= 0) & ~has_own, take(holders(frames, ops), op), found)
    return take(frames.name, found)


def _source(frame: str) -> str | None:
    """The profiler writes `file(line): function`, and leaves out the part of the file that is on `sys.path`."""
    if not (parts := _FRAME.fullmatch(frame)):
        return None
    package = _LIBRARY_FOLDER.sub("", parts["file"]).partition("/")[0].removesuffix(".py")
    return None if package in _NOT_THE_USERS else f"{parts['file']}:{parts['line']}"


def _tensors(dims: bytes, types: bytes) -> tuple[tuple[tuple[int, ...], ...] | None, tuple[str, ...] | None]:
    try:
        shapes = msgspec.json.decode(dims, type=list[Any])
        dtypes = msgspec.json.decode(types, type=list[str] | None)
    except ValueError:
        return None, None
    known = dtypes is not None and len(dtypes) == len(shapes)
    tensors = [
        (tuple(shape), dtype)
        for shape, dtype in zip(shapes, dtypes if dtypes and known else ["?"] * len(shapes), strict=True)
        if isinstance(shape, list)
        and all(type(size) is int for size in shape)
        and dtype not in ("", "Scalar", "ScalarList", "TensorList", "GenericList")
    ]
    return tuple(shape for shape, _ in tensors), tuple(dtype for _, dtype in tensors) if known else None
