"""Entering and leaving frames while a capture, a profiler or an NVTX tool may be watching. Nothing here raises."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import torch

from graphlabel._core import nvtx, stack
from graphlabel._core.frames import Frame, FrameKind, ancestry, nearest_named
from graphlabel._core.meta import snapshot
from graphlabel._core.stack import new_frame
from graphlabel._core.state import CaptureLog, ThreadState, local, process
from graphlabel._core.warnings import warn_fault, warn_once
from graphlabel._torch_private import runtime
from trace_tools.model import markers

__all__ = ["TorchTracker", "close_markers", "enter", "leave", "leave_all", "new_frame", "open_markers"]

#: The kinds of frame that the PyTorch profiler does not see by itself, and those that an NVTX tool does not.
_SHOWN_TO_PROFILER = ("label", "module", "kernel", "nvtx")
_SHOWN_TO_NVTX = ("label", "module", "kernel", "range")
_cuda: Any = torch.cuda


def enter(frame: Frame) -> None:
    """Puts a frame from `new_frame` on this thread's stack."""
    thread = local.thread
    recorder = thread.recorder
    try:
        if recorder is None and process.recorders:
            recorder = _join_capture(thread, frame)
        if recorder is not None:
            recorder.place(frame)
        if nvtx.TOOL_ATTACHED:
            stack.open_nvtx_ranges(frame, _nvtx_names(frame))
        if process.profiling:
            open_markers(frame)
    except Exception as error:
        warn_fault("a label is missing", error, "label")
    thread.top = frame
    if recorder is not None:
        recorder.mark(thread)


@runtime.untraced
def leave(owner: object) -> None:
    """Leaves the owner's innermost frame, if it has one open."""
    thread = local.thread
    top = thread.top
    if top is not None and top.owner is owner:
        _pop(thread, top)
    else:
        stack.leave_out_of_turn(owner)


def leave_all(kinds: Sequence[FrameKind]) -> None:
    for frame in list(local.thread.frames()):
        if frame.kind in kinds:
            leave(frame.owner)


def _pop(thread: ThreadState, frame: Frame) -> None:
    thread.top = frame.below
    if thread.recorder is not None:
        thread.recorder.mark(thread, frame)
    if frame.markers:
        close_markers(frame)
    if frame.nvtx_ranges and thread is local.thread:
        stack.close_nvtx_ranges(frame)


def _join_capture(thread: ThreadState, frame: Frame) -> CaptureLog | None:
    """Lets this thread join the capture that its current stream is in, if there is one.

    The thread's path there is that of the capturing thread, then its own open labels, then the new frame.
    """
    recorder = next((recorder for recorder in process.recorders if recorder.owns_current_stream()), None)
    if recorder is None:
        return None
    if frame.kind != "node":  # An autograd node has the path of its forward code.
        frame.parent = host = recorder.origin.top
        if frame.launch is None and host is not None:
            frame.launch = host.launch
        for open_frame in reversed(list(ancestry(frame.below))):
            if open_frame.kind == "label":
                grafted = copy.copy(open_frame)
                grafted.parent, grafted.captured = frame.parent, True
                frame.parent = grafted
    recorder.admit(thread, frame)
    return recorder


def _nvtx_names(frame: Frame) -> list[str]:
    # Under `emit_nvtx`, which counts as profiling, torch makes NVTX ranges of `record_function` itself.
    if frame.kind not in _SHOWN_TO_NVTX or (frame.kind == "range" and process.profiling):
        return []
    names = [name for name, _ in frame.own_parts()]
    return [*names, markers.fused_marker(frame.fused)] if frame.fused else names


def open_markers(frame: Frame) -> None:
    """Begins the frame's events in the running profile."""
    names = []
    for index, (name, meta) in enumerate(frame.own_parts() if frame.kind in _SHOWN_TO_PROFILER else ()):
        flags = {markers.RESUMED_KEY: True} if index < frame.resumed else {}
        names.append(markers.label_marker(name, {**(meta or {}), **flags} if flags else meta))
    if frame.kind == "kernel" and frame.fused:
        names.append(markers.fused_marker(frame.fused))
    if frame.kind == "recompute" and (site := nearest_named(frame.parent)) is not None and site.name is not None:
        names.append(markers.label_marker(site.name, markers.split_work(site.meta)[0]))
    frame.markers = [runtime.marker(name) for name in names]
    for marker in frame.markers:
        marker.__enter__()


def close_markers(frame: Frame) -> None:
    opened, frame.markers = frame.markers, ()
    for marker in reversed(opened):
        # It asserts if this thread's profiler started after it was entered.
        with contextlib.suppress(RuntimeError):
            marker.__exit__(None, None, None)


class TorchTracker:
    """This module's functions as an object. `label` must not import torch, so it reaches them as `process.tracker`."""

    enter = staticmethod(enter)
    leave = staticmethod(leave)
    pop = staticmethod(_pop)

    def __init__(self) -> None:
        self._uses_cuda = False

    @runtime.untraced
    def enter_label(self, owner: object, name: str, meta: dict[str, Any] | None) -> None:
        try:
            meta = meta and snapshot(meta)
        except Exception as error:
            meta = None
            warn_fault(f"the label {name!r} has no meta", error, "meta")
        enter(new_frame("label", owner, ((name, meta),)))
        if local.thread.recorder is None:
            self.check_for_unseen_capture()

    def check_for_unseen_capture(self) -> None:
        if not self._uses_cuda:
            self._uses_cuda = _cuda.is_initialized()
            if not self._uses_cuda:  # Asking about the stream would start CUDA.
                return
        try:
            capturing = runtime.is_stream_capturing()
        except RuntimeError:  # The legacy stream cannot be asked while another captures.
            return
        if capturing and not local.thread.in_seen_capture:
            warn_once(
                "unseen_capture",
                "this label is inside a CUDA graph capture that graphlabel does not see, so replays will not have it. "
                "Use graphlabel.capture() in place of torch.cuda.graph(), or call graphlabel.install() first",
            )


runtime.never_compile(TorchTracker.check_for_unseen_capture.__code__)
