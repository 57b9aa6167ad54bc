"""`label`. When nothing is watching it only keeps the thread's stack, and never imports torch."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeVar, cast

from .._torch_private.dynamo_flags import constant_when_traced, traced_as
from .state import ENABLED, Frame, close_ranges, find, local, open_ranges, process

F = TypeVar("F", bound=Callable[..., Any])


class Label:
    """What `label` returns. It holds no state, so one may be entered again, recursively and on several threads."""

    __slots__ = ("meta", "name")

    def __init__(self, name: str, meta: dict[str, Any] | None) -> None:
        self.name = name
        self.meta = meta

    def __enter__(self) -> None:
        if not ENABLED:
            return
        if (scopes := process.scopes or _meet_torch()) is not None:
            if process.watching:
                scopes.enter_label(self, self.name, self.meta)
                return
            scopes.check_for_unseen_capture()
        thread = local.thread
        thread.top = frame = Frame("label", self, self.name, self.meta, thread.top)
        if process.nvtx:
            open_ranges(frame)

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        thread = local.thread
        frame = thread.top
        if frame is not None and frame.owner is self and not process.watching:
            thread.top = frame.below
            if frame.ranges:
                close_ranges(frame)
        elif ENABLED:
            _leave(self)

    def __call__(self, function: F) -> F:
        from .decorator import decorate

        return cast(F, decorate(function, self.name, self.meta)) if ENABLED else function


def label(name: str, /, *, meta: Mapping[str, Any] | None = None) -> Label:
    """Names the GPU work that is launched inside it. A context manager and a decorator; labels nest.

    It is always an NVTX range in the domain `graphlabel`. Inside `capture()`, or any capture after `install()`, it
    labels the graph nodes added on any stream. Under the PyTorch profiler it labels eager kernels too. A decorated
    generator or coroutine is labelled while it runs, and not while it is suspended.

    Inside `torch.compile`, write `with label(...)` in place: Dynamo cannot enter one that was made outside.

    `meta` is copied, and shown beside the label. Objects that JSON cannot hold appear as their type.
    """
    if not isinstance(name, str):
        raise TypeError(f"label() takes a name, as in @label('attention'), not {type(name).__name__}")
    return Label(name, dict(meta) if meta else None)


def _meet_torch() -> ModuleType | None:
    if sys.modules.get("torch") is None:
        return None
    from .._hooks import profiler as _profiler

    _profiler.attach()
    return process.scopes


def _leave(owner: Label) -> None:
    if (scopes := process.scopes or _meet_torch()) is not None:
        scopes.leave(owner)
    elif found := find(owner):
        thread, frames = found
        thread.top = frames[-1].below
        for frame in frames if thread is local.thread else ():
            close_ranges(frame)
        for frame in reversed(frames[:-1]):
            thread.top = Frame(frame.kind, frame.owner, frame.name, frame.meta, thread.top)
            if thread is local.thread:
                open_ranges(thread.top)


# torch.compile traces the stand-ins below instead of the code above. `_dynamo` gives `traced_region` its meaning.


@constant_when_traced
def _prepare_compiler() -> None:
    if ENABLED:
        from .._hooks import compile as _compile

        _compile.meet_label()


@traced_as(label)
def _traced_label(name: str, /, *, meta: Mapping[str, Any] | None = None) -> Any:
    _prepare_compiler()
    return traced_region(name, meta)


def traced_region(name: str, meta: Mapping[str, Any] | None) -> Any:
    return contextlib.nullcontext()


def resume(name: str, meta: str) -> Label:
    """The label that compiled code enters again after a graph break inside it. `meta` is JSON."""
    import json

    return Label(name, json.loads(meta))


@traced_as(resume)
def _traced_resume(name: str, meta: str) -> Any:
    return traced_region(name, cast(Any, meta))
