"""How vLLM and SGLang run a model's code without `Module.__call__`, and what batch size they capture."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.nn import Module

from graphlabel._capture import tracker
from graphlabel._core.frames import Anchor, Frame, ancestry
from graphlabel._core.state import local, process
from graphlabel._hooks import modules
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import engines, runtime
from graphlabel._torch_private.dynamo_flags import traced_as

Function = Callable[..., Any]


def _decorate_model(original: Function) -> Function:
    """vLLM gives the inner model, the `model` of `model.layers.0`, a `__call__` of its own."""

    def decorate(*args: Any, **kwargs: Any) -> Any:
        model_class = original(*args, **kwargs)
        model_class.__call__ = _as_module_call(model_class.__call__)
        return model_class

    return decorate


def _follow_forward(layer_class: Any) -> Any:
    """Dynamo traces through this wrapper. Hiding it would break the guards on the method's default arguments."""
    forward = layer_class.forward
    as_module_call = _as_module_call(forward)

    @functools.wraps(forward)
    def labelled_forward(self: Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return forward(self, *args, **kwargs)
        return as_module_call(self, *args, **kwargs)

    layer_class.forward = labelled_forward
    return layer_class


def _as_module_call(vllms_call: Function) -> Function:
    """Makes a method count as a call of its module. Reached through `Module.__call__`, it adds no second part."""
    labelled_call = modules.labelled(vllms_call)

    def call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if modules.PATCHES.active:
            return labelled_call(self, *args, **kwargs)
        # A piecewise capture may begin inside. Its paths must start here, since a replay will pass through this call.
        thread = local.thread
        outer, thread.anchor = thread.anchor, Anchor(self, None, runtime.backward_call_id())
        try:
            return vllms_call(self, *args, **kwargs)
        finally:
            thread.anchor = outer

    runtime.never_compile(call.__code__)
    functools.update_wrapper(call, vllms_call)
    traced_as(call)(vllms_call)
    return call


_frames_with_a_break: weakref.WeakSet[Frame] = weakref.WeakSet()


class _BreakInGraph:
    """A function that a breakable graph calls between two of its segments, such as attention.

    A replay calls it with none of the model's modules running, so it brings the labels that it had in the capture.
    Those from before the capture are left out, as they are from the segments: the replay's caller has its own.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        captured = [frame for frame in ancestry(local.thread.top) if frame.captured and frame.name is not None]
        self._parts = [(frame.name or "", frame.meta) for frame in reversed(captured)]
        self._anchor = local.thread.anchor
        #: The thread's top frame in the capture. vLLM also calls the function then, with the labels still open.
        self._top = local.thread.top
        # The outer modules were counted in a segment. The innermost is there for its breaks, so its first one counts.
        is_first_break = bool(captured) and captured[0] not in _frames_with_a_break
        self._resumed = len(captured) - is_first_break
        _frames_with_a_break.update(captured[:1])

    def __call__(self) -> Any:
        thread = local.thread
        if not process.watching or thread.top is self._top:
            return self._function()
        frame = tracker.new_frame("kernel", self, self._parts)
        frame.resumed = self._resumed
        outer, thread.anchor = thread.anchor, self._anchor
        tracker.enter(frame)
        try:
            return self._function()
        finally:
            tracker.leave(self)
            thread.anchor = outer


def _add_break_in_vllm(original: Function) -> Function:
    def add_eager(self: Any, fn: Callable[[], Any]) -> Any:
        return original(self, _BreakInGraph(fn))

    return add_eager


def _begin_segment_in_sglang(original: Function) -> Function:
    """Each segment but the first begins right after a break was added."""

    def begin(self: Any) -> Any:
        breaks = engines.sglang_breaks(self)
        if breaks and not isinstance(breaks[-1], _BreakInGraph):
            breaks[-1] = _BreakInGraph(breaks[-1])
        return original(self)

    return begin


PATCHES = Patches(
    "an engine's models",
    {
        engines.VLLM_DECORATE_MODEL: _decorate_model,
        **dict.fromkeys(engines.VLLM_CALLED_DIRECTLY, _follow_forward),
        engines.VLLM_ADD_BREAK: _add_break_in_vllm,
        engines.SGLANG_BEGIN_SEGMENT: _begin_segment_in_sglang,
    },
)


def batch_suffix() -> str:
    """What follows a graph's name if an engine is capturing it, to tell it from the others: " (batch 32)"."""
    size = engines.size_in_forward_context(sys.modules.get("vllm.forward_context"))
    # vLLM begins to capture a full graph before it sets its forward context, and SGLang has none.
    frame: FrameType | None = sys._getframe() if "vllm" in sys.modules or "sglang" in sys.modules else None
    while frame is not None and size is None:
        size, frame = engines.size_being_captured(frame), frame.f_back
    return f" (batch {size})" if isinstance(size, int) else ""
