"""`label`. When nothing is watching it only keeps the thread's stack, and never imports torch."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from graphlabel._core import stack
from graphlabel._core.frames import WORK_KEY, Frame
from graphlabel._core.nvtx import TOOL_ATTACHED
from graphlabel._core.state import ENABLED, local, process
from graphlabel._torch_private.dynamo_flags import constant_when_traced, traced_as

F = TypeVar("F", bound=Callable[..., Any])

_MAX_WORK = 2**63 - 1
_loaded = sys.modules.get


class LabelContext:
    """What `label` returns. It holds no state, so one may be entered again, recursively and on several threads."""

    __slots__ = ("meta", "name")

    def __init__(self, name: str, meta: dict[str, Any] | None) -> None:
        self.name = name
        self.meta = meta

    def __enter__(self) -> None:
        if not ENABLED:
            return
        if (events := _loaded("_asyncio")) is not None and (loop := events._get_running_loop()) is not None:
            _tasks().before_label(loop)
        if (tracker := process.tracker or process.meet_torch()) is not None:
            if process.watching:
                tracker.enter_label(self, self.name, self.meta)
                return
            tracker.check_for_unseen_capture()
        thread = local.thread
        thread.top = frame = Frame("label", self, self.name, self.meta, thread.top)
        if TOOL_ATTACHED:
            stack.open_nvtx_ranges(frame, [self.name])

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        thread = local.thread
        frame = thread.top
        if frame is None or frame.owner is not self:
            _leave_out_of_turn(self)
        elif process.watching and process.tracker is not None:
            process.tracker.leave(self)
        else:
            thread.top = frame.below
            if frame.nvtx_ranges:
                stack.close_nvtx_ranges(frame)

    def __call__(self, function: F) -> F:
        from graphlabel._core.decorator import decorate

        return cast(F, decorate(function, label, self.name, self.meta)) if ENABLED else function


def label(
    name: str, /, *, meta: Mapping[str, Any] | None = None, flops: float | None = None, bytes: float | None = None
) -> LabelContext:
    """Names the GPU work that is launched inside it. A context manager and a decorator; labels nest.

    Inside `capture()`, or any capture after `install()`, it labels the graph nodes added on any stream. Under the
    PyTorch profiler it labels eager kernels too, and under Nsight Systems it is an NVTX range in the domain
    `graphlabel`. A decorated generator is labelled while it runs, and each asyncio task has its own labels.

    Inside `torch.compile`, write `with label(...)` in place: Dynamo cannot enter one that was made outside.

    `meta` is copied, and shown beside the label. Objects that JSON cannot hold appear as their type.

    `flops` and `bytes` declare the work of one entry, for `--roofline`. They replace the formulas of the ops inside.
    """
    if not isinstance(name, str):
        raise TypeError(f"label() takes a name, as in @label('attention'), not {type(name).__name__}")
    if flops is None and bytes is None:
        return LabelContext(name, dict(meta) if meta else None)
    return LabelContext(name, {**(meta or {}), WORK_KEY: [_amount("flops", flops), _amount("bytes", bytes)]})


def _amount(keyword: str, value: Any) -> int | None:
    if value is None:
        return None
    # Converting a tensor would wait for the GPU, which invalidates a capture.
    if hasattr(value, "is_cuda") or not (isinstance(value, float) or hasattr(value, "__index__")):
        raise TypeError(f"label() takes a plain number as {keyword}, not {type(value).__name__}")
    if not 0 <= value <= _MAX_WORK:
        raise ValueError(f"label() takes {keyword} from 0 to 2**63 - 1, not {value}")
    return round(value) if isinstance(value, float) else operator.index(value)


@functools.cache
def _tasks() -> Any:
    from graphlabel._core import tasks  # It imports asyncio, which is slow to load.

    return tasks


def _leave_out_of_turn(owner: LabelContext) -> None:
    if not ENABLED:
        return
    is_open_here = any(frame.owner is owner for frame in local.thread.frames())
    if not is_open_here and (events := _loaded("_asyncio")) is not None:
        _tasks().leave_in_other_task(events._get_running_loop(), owner)
    if (tracker := process.tracker or process.meet_torch()) is not None:
        tracker.leave(owner)
    else:
        stack.leave_out_of_turn(owner)


# torch.compile traces the stand-ins below instead of the code above. `_hooks.compile` gives `traced_region` a meaning.


@constant_when_traced
def _prepare_compiler() -> None:
    if ENABLED:
        process.meet_compiler()


@traced_as(label)
def _traced_label(
    name: str, /, *, meta: Mapping[str, Any] | None = None, flops: float | None = None, bytes: float | None = None
) -> Any:
    _prepare_compiler()
    if flops is None and bytes is None:
        return traced_region(name, meta)
    return traced_region(name, {**(meta or {}), WORK_KEY: [flops, bytes]})


def traced_region(name: str, meta: Mapping[str, Any] | None) -> Any:
    return contextlib.nullcontext()


def resume(name: str, meta: str) -> LabelContext:
    """The label that compiled code enters again after a graph break inside it. `meta` is JSON."""
    import json

    return LabelContext(name, json.loads(meta))


@traced_as(resume)
def _traced_resume(name: str, meta: str) -> Any:
    return traced_region(name, cast(Any, meta))
