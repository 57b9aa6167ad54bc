"""Keeps track of the ranges and modules that are open, for a profile that begins and ends inside them.

The profiler shows only what is entered after it starts and, in older versions, left before it stops. The first and the
last replay would then have shorter paths than the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlabel._capture import tracker
from graphlabel._core.state import ENABLED, local, process
from graphlabel._hooks.modules import PATCHES as MODULE_PATCHES
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime, tools
from trace_tools.model.op_info import is_bookkeeping

Function = Callable[..., Any]

_OWNERS = "_graphlabel_frames"


def follow(holder: object, *, modules: bool) -> None:
    if ENABLED:
        _RANGE_EXITS.hold(holder)
        _RANGE_ENTRIES.hold(holder)
        if modules:
            MODULE_PATCHES.hold(holder)


def stop_following(holder: object) -> None:
    """The ranges that are open now are still followed to their ends."""
    _RANGE_ENTRIES.release(holder)
    MODULE_PATCHES.release(holder)


def end_events() -> None:
    """Ends the profiler's events of all that is open, so that they are in the trace.

    An event that outlived our profile would also write to freed memory when it ended during the next.
    """
    for frame in local.thread.frames():
        if frame.kind == "range":
            tools.end_early(frame.owner)
        tracker.close_markers(frame)


@runtime.untraced
def _entered(record: Any) -> None:
    owner = None
    if _RANGE_ENTRIES.active and not process.watching and not is_bookkeeping(str(record.name)):
        owner = object()
        # As with an NVTX range, the profiler knows nothing of it, so it gets a marker when a profile begins.
        tracker.enter(tracker.new_frame("nvtx", owner, ((str(record.name), None),)))
    vars(record).setdefault(_OWNERS, []).append(owner)


def _enter(original: Function) -> Function:
    def __enter__(self: Any) -> Any:
        result = original(self)
        _entered(self)
        return result

    return __enter__


def _exit(original: Function) -> Function:
    def __exit__(self: Any, *exception: Any, **keywords: Any) -> Any:
        if (owners := vars(self).get(_OWNERS)) and (owner := owners.pop()) is not None:
            tracker.leave(owner)
        return original(self, *exception, **keywords)

    return __exit__


_RANGE_ENTRIES = Patches("ranges", {"torch.autograd.profiler:record_function.__enter__": _enter})
_RANGE_EXITS = Patches("ranges", {"torch.autograd.profiler:record_function.__exit__": _exit})
