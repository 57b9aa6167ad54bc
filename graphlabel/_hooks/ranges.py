"""Ranges that the code already has become labels: `record_function`, `torch.cuda.nvtx` and the `nvtx` package."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from graphlabel._capture import tracker
from graphlabel._core.frames import FrameKind
from graphlabel._core.state import local, process
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime
from graphlabel._torch_private.dynamo_flags import traced_as
from trace_tools.model.op_info import is_bookkeeping

Function = Callable[..., Any]

_DEPTH = "_graphlabel_depth"


def following() -> contextlib.ExitStack:
    """Until the result is closed."""
    stack = contextlib.ExitStack()
    stack.callback(_drop_unfollowed)
    stack.enter_context(PATCHES.held())
    return stack


def _drop_unfollowed() -> None:
    if not PATCHES.active:  # We would not see them end.
        tracker.leave_all(("range", "nvtx"))


@runtime.untraced
def _enter(kind: FrameKind, owner: object, name: object) -> None:
    if PATCHES.active:
        tracker.enter(tracker.new_frame(kind, owner, () if name is None else ((str(name), None),)))


def _enter_record_function(original: Function) -> Function:
    def __enter__(self: Any) -> Any:
        result = original(self)
        if process.watching and not is_bookkeeping(str(self.name)):
            _enter("range", self, self.name)
            vars(self)[_DEPTH] = vars(self).get(_DEPTH, 0) + 1
        return result

    return __enter__


def _exit_record_function(original: Function) -> Function:
    def __exit__(self: Any, *exception: Any, **keywords: Any) -> Any:
        if vars(self).get(_DEPTH):
            vars(self)[_DEPTH] -= 1
            tracker.leave(self)
        return original(self, *exception, **keywords)

    return __exit__


# NVTX ranges are followed even while nothing watches: a pop does not say which push it ends.


@functools.cache
def _stack_of(domain: str | None) -> object:
    """The owner of all frames on one NVTX domain's stack."""
    return object()


def _push(message: object, domain: str | None = None) -> None:
    _enter("nvtx", _stack_of(domain), message)


@runtime.untraced
def _pop(domain: str | None = None) -> None:
    owner = _stack_of(domain)
    if any(frame.owner is owner for frame in local.thread.frames()):
        tracker.leave(owner)


class _TorchRangeId(int):
    """With no tool attached all ids are equal, so each range is known by the identity of its id."""


class _TorchNvtx:
    """In place of the library under `torch.cuda.nvtx`, so that functions imported by name are followed too."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def rangePushA(self, message: str) -> Any:
        depth = self._library.rangePushA(message)
        _push(message)
        return depth

    def rangePop(self) -> Any:
        _pop()
        return self._library.rangePop()

    def rangeStartA(self, message: str) -> int:
        range_id = _TorchRangeId(self._library.rangeStartA(message))
        _enter("nvtx", range_id, message)
        return range_id

    def rangeEnd(self, range_id: int) -> Any:
        tracker.leave(range_id)
        return self._library.rangeEnd(range_id)


def _message_and_domain(annotation: Any) -> tuple[str | None, str | None]:
    """From the arguments that it is pickled with. Its attributes differ between versions of the package."""
    message, _, domain, *_ = annotation.__reduce__()[1]
    return message, domain


def _enter_annotate(original: Function) -> Function:
    def __enter__(self: Any) -> Any:
        result = original(self)
        _push(*_message_and_domain(self))
        return result

    return __enter__


def _exit_annotate(original: Function) -> Function:
    def __exit__(self: Any, *exception: Any) -> Any:
        _pop(_message_and_domain(self)[1])
        return original(self, *exception)

    return __exit__


def _decorate_annotate(original: Function) -> Function:
    def __call__(self: Any, func: Function) -> Function:
        annotated = original(self, func)
        message, domain = _message_and_domain(self)
        name = message or getattr(func, "__name__", None)

        def call(*args: Any, **kwargs: Any) -> Any:
            _push(name, domain)
            try:
                return annotated(*args, **kwargs)
            finally:
                _pop(domain)

        runtime.never_compile(call.__code__)
        functools.update_wrapper(call, func)
        traced_as(call)(annotated)
        return call

    return __call__


def _push_range(original: Function) -> Function:
    def push_range(message: Any = None, color: Any = "blue", domain: Any = None, *args: Any, **kwargs: Any) -> None:
        original(message, color, domain, *args, **kwargs)
        _push(message, domain)

    return push_range


def _pop_range(original: Function) -> Function:
    def pop_range(domain: Any = None) -> None:
        _pop(domain)
        original(domain)

    return pop_range


PATCHES = Patches(
    "existing ranges",
    {
        "torch.autograd.profiler:record_function.__enter__": _enter_record_function,
        "torch.autograd.profiler:record_function.__exit__": _exit_record_function,
        runtime.NVTX_LIBRARY: _TorchNvtx,
        "nvtx:annotate.__enter__": _enter_annotate,
        "nvtx:annotate.__exit__": _exit_annotate,
        "nvtx:annotate.__call__": _decorate_annotate,
        "nvtx:push_range": _push_range,
        "nvtx:pop_range": _pop_range,
    },
)
