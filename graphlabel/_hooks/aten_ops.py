"""`ops=True`: the ATen op, input shapes and source line behind each node."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from .._capture import tracker as _scopes
from .._core import meta as _meta
from .._core.state import Frame, local
from .._core.warnings import warn_fault
from .._torch_private import compiler
from .._torch_private import runtime as core
from .patches import Patches

_NOT_THE_USERS = frozenset({"torch", "graphlabel", "contextlib", "functools", "threading"})
# A fused optimizer step takes every parameter.
_MAX_INPUTS = 16


class Op(NamedTuple):
    """Named as the fields of a node in the label map."""

    op: str
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]
    source: str | None


class _Watching(threading.local):
    watcher: core.OpWatcher | None = None
    aside = False


_watching = _Watching()


@contextlib.contextmanager
def watching() -> Iterator[None]:
    watcher = core.OpWatcher(_run)
    outer, _watching.watcher = _watching.watcher, watcher
    watcher.start()
    try:
        with contextlib.nullcontext() if core.DYNAMO_IGNORES_MODES else _ASIDE.held():
            yield
    finally:
        watcher.stop()
        _watching.watcher, _watching.aside = outer, False


def _switch_dynamo(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Stops watching ops for as long as Dynamo watches frames, or it would compile them again."""

    def switch(callback: Any) -> Any:
        previous = original(None)
        if (watcher := _watching.watcher) is not None:
            if callback is not None:
                _watching.aside |= watcher.stop()
            elif _watching.aside:
                _watching.aside = False
                watcher.start()
        original(callback)
        return previous

    return switch


_ASIDE = Patches("ops around compiled code", {compiler.SWITCH_DYNAMO: _switch_dynamo})


def _run(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owner = object()
    try:
        frame = _scopes.new_frame("op", owner)
        inputs = _tensors((*args, *kwargs.values()))[:_MAX_INPUTS]
        shapes = tuple(() if tensor.is_nested else tuple(map(int, tensor.shape)) for tensor in inputs)
        dtypes = tuple(str(tensor.dtype).removeprefix("torch.") for tensor in inputs)
        frame.op = Op(op.name().partition(".")[0], shapes, dtypes, _source(local.thread.top))
        frame.fused = frame.below.fused if frame.below is not None else None
    except Exception as error:
        warn_fault("a node has no op", error)
        return op(*args, **kwargs)
    _scopes.enter(frame)
    try:
        return op(*args, **kwargs)
    finally:
        _scopes.leave(owner)


def _tensors(values: tuple[Any, ...]) -> list[torch.Tensor]:
    flat = (item for value in values for item in (value if isinstance(value, (list, tuple)) else (value,)))
    return [item for item in flat if isinstance(item, torch.Tensor)]


def _source(top: Frame | None) -> str | None:
    """The innermost line outside torch. A backward op has the line of its forward op."""
    if top is not None and top.kind in ("node", "backward"):
        forward = top.parent if top.kind == "node" else None
        return forward.op.source if forward is not None and forward.op is not None else None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS:
            return _meta.text(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    return None
