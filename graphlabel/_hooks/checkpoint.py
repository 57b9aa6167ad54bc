"""Gives the code that a non-reentrant checkpoint runs again the path that it had the first time.

Say that `block` checkpoints a function with the labels `up` and `down`. Backward runs that function again inside the
first autograd node that needs one of its results, which is a node of `block/down`. Without this patch, the second run
of `up` would be `block/down/up`. With it, that is `block/up`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlabel._capture import tracker
from graphlabel._core.state import local, process
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime

Function = Callable[..., Any]


def _at_call_site(recompute: Function) -> Function:
    site, anchor = local.thread.top, local.thread.anchor

    def recompute_at_site(*args: Any, **kwargs: Any) -> Any:
        task = runtime.backward_call_id()
        if task < 0 or not process.watching:
            return recompute(*args, **kwargs)
        thread, owner = local.thread, object()
        frame = tracker.new_frame("recompute", owner)
        frame.parent, frame.op = site, None
        outer, thread.anchor = thread.anchor, anchor and anchor._replace(task=task)
        tracker.enter(frame)
        try:
            return recompute(*args, **kwargs)
        finally:
            tracker.leave(owner)
            thread.anchor = outer

    return recompute_at_site


def _new_checkpoint(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if process.watching:
            runtime.untraced(runtime.wrap_recomputation)(self, _at_call_site)

    return __init__


PATCHES = Patches("activation checkpoints", {runtime.NEW_CHECKPOINT: _new_checkpoint})
