"""Ranges that the code already has become labels: `record_function`, `torch.cuda.nvtx` and the `nvtx` package.

Each patch calls the original, and enters or leaves a frame beside it. A frame is left by naming its *owner*, so each
kind of range needs an object that both of its ends know. For `record_function` that is the context manager, for a range
with an id it is the id, and for a pushed range it is the stack of its NVTX domain.
"""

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

#: The attribute in which we count how often one `record_function` object is entered, as a recursive function may do.
_DEPTH = "_graphlabel_depth"


def following() -> contextlib.ExitStack:
    """Makes labels of the program's ranges, until the result is closed."""
    stack = contextlib.ExitStack()
    stack.callback(_leave_open_ranges)
    stack.enter_context(PATCHES.held())
    return stack


def _leave_open_ranges() -> None:
    """Once the patches are gone we would not see a range end, and its frame would stay open for ever."""
    if not PATCHES.active:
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


# We follow NVTX ranges even while no capture or profiler runs. A pop does not say which push it ends, so if we missed a
# push, we would take its pop for the end of the range around it.


@functools.cache
def _stack_of(domain: str | None) -> object:
    """The owner of all the frames that are pushed in one NVTX domain. A pop leaves the innermost of them."""
    return object()


def _push(message: object, domain: str | None = None) -> None:
    _enter("nvtx", _stack_of(domain), message)


@runtime.untraced
def _pop(domain: str | None = None) -> None:
    owner = _stack_of(domain)
    if any(frame.owner is owner for frame in local.thread.frames()):
        tracker.leave(owner)


class _TorchRangeId(int):
    """The id that `range_start` returns, as an object of its own.

    With no tool attached, NVTX gives every range the same number. We tell ranges apart by which object comes back.
    """


class _TorchNvtx:
    """Stands in for the C library that the functions of `torch.cuda.nvtx` call.

    Patching those functions would miss a program that has already run `from torch.cuda.nvtx import range_push`.
    """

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
    """Reads an `nvtx.annotate` as pickle would, because its attributes differ between versions of the package."""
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
    """`@nvtx.annotate` as a decorator pushes its range without calling `__enter__`, so it needs a patch of its own."""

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
