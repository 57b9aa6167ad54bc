"""The op calls of a capture with `ops=True`, as the label map holds them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from graphlabel._core.frames import Frame, ObservedOp
from graphlabel._core.meta import text
from trace_tools.model.labelmap import Argument, OpCall
from trace_tools.model.op_info import OpInfo, dtype_name

# A node shows the shapes of no more tensors than this: a fused optimizer step takes every parameter.
_MAX_SHOWN_INPUTS = 16


class OpCallTable:
    """Numbers calls as nodes need them, so that an op that launched nothing leaves no trace."""

    def __init__(self) -> None:
        self.calls: list[OpCall] = []
        self._numbers: dict[Frame | ObservedOp, int] = {}

    def node_fields(self, frame: Frame) -> dict[str, Any]:
        """What the nodes that were added in this frame say of their op."""
        if frame.call is not None:
            number = self._numbers[frame] if frame in self._numbers else self._add(frame, frame.call)
        elif frame.op is not None:
            number = self._number(frame.op)
        else:
            return {}
        call = self.calls[number]
        tensors = list(_tensors(call.inputs))[:_MAX_SHOWN_INPUTS]
        shapes = tuple(tensor.shape or () for tensor in tensors)
        dtypes = tuple(tensor.dtype or "" for tensor in tensors)
        source = None if frame.op is None else frame.op.source
        return {**OpInfo(call.op, shapes, dtypes, source and text(source))._asdict(), "call": number}

    def _number(self, op: ObservedOp) -> int:
        if op in self._numbers:
            return self._numbers[op]
        parent = None if op.caller is None else self._number(op.caller)
        outputs = None if op.outputs is None else _arguments(op.outputs)
        return self._add(op, OpCall(text(op.name), _arguments(op.inputs), outputs, parent))

    def _add(self, key: Frame | ObservedOp, call: OpCall) -> int:
        self._numbers[key] = len(self.calls)
        self.calls.append(call)
        return self._numbers[key]


@functools.lru_cache(maxsize=4096)
def _arguments(described: bytes) -> tuple[Argument, ...]:
    """From the op observer's JSON. The layers of a model repeat the same few."""
    return tuple(map(_with_torch_dtypes, msgspec.json.decode(described, type=tuple[Argument, ...])))


def _with_torch_dtypes(argument: Argument) -> Argument:
    tensors = argument.tensors and tuple(map(_with_torch_dtypes, argument.tensors))
    return replace(argument, dtype=argument.dtype and dtype_name(argument.dtype), tensors=tensors)


def _tensors(arguments: Iterable[Argument]) -> Iterator[Argument]:
    return (each for argument in arguments for each in argument.tensors or (argument,) if each.shape is not None)
