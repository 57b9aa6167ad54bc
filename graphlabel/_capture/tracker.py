"""Entering and leaving frames while a capture or a profiler may be watching. Nothing here raises."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from trace_tools.model import markers

from .._core import meta as _meta
from .._core import warnings as _warnings
from .._core.state import (
    Frame,
    Kind,
    Part,
    Thread,
    ancestry,
    close_ranges,
    find,
    local,
    nearest_named,
    open_ranges,
    process,
)
from .._torch_private import runtime as core

if TYPE_CHECKING:
    from .recorder import Recorder

_MARKED = ("label", "module", "nvtx", "kernel")
_cuda: Any = torch.cuda


def new_frame(kind: Kind, owner: object, parts: Sequence[Part] = ()) -> Frame:
    """A frame on top of this thread's, to adjust and then `enter`."""
    below = local.thread.top
    name, meta = parts[-1] if parts else (None, None)
    frame = Frame(kind, owner, name, meta, below)
    if len(parts) > 1:
        frame.parts = parts
    if below is not None and (below.launch or below.op):
        frame.launch, frame.op = below.launch, below.op
    return frame


@core.untraced
def enter_label(owner: object, name: str, meta: dict[str, Any] | None) -> None:
    try:
        meta = meta and _meta.snapshot(meta)
    except Exception as error:
        meta = None
        _warnings.warn_fault(f"the label {name!r} has no meta", error)
    enter(new_frame("label", owner, ((name, meta),)))
    if local.thread.recorder is None:
        check_for_unseen_capture()


def enter(frame: Frame) -> None:
    thread = local.thread
    recorder = thread.recorder
    try:
        if recorder is None and process.recorders:
            recorder = _join(thread, frame)
        if recorder is not None:
            _place(frame, recorder)
        if process.nvtx:
            open_ranges(frame)
        if process.profiling:
            open_markers(frame)
    except Exception as error:
        _warnings.warn_fault("a label is missing", error)
    thread.top = frame
    if recorder is not None:
        recorder.mark(thread)


@core.untraced
def leave(owner: object) -> None:
    """Leaves the owner's innermost frame, if it has one open."""
    thread = local.thread
    top = thread.top
    if top is not None and top.owner is owner:
        _pop(thread, top)
    elif found := find(owner):
        # Out of turn, as in a generator: what was entered since goes on without this frame.
        thread, frames = found
        for frame in frames:
            _pop(thread, frame)
        for frame in reversed(frames[:-1]):
            if frame.kind in ("label", "module", "range", "nvtx"):
                _enter_again(thread, frame)


def leave_all(kinds: Sequence[Kind]) -> None:
    for frame in list(local.thread.frames()):
        if frame.kind in kinds:
            leave(frame.owner)


def _pop(thread: Thread, frame: Frame) -> None:
    thread.top = frame.below
    if thread.recorder is not None:
        thread.recorder.mark(thread, frame)
    if frame.markers:
        close_markers(frame)
    if frame.ranges and thread is local.thread:
        close_ranges(frame)


def _enter_again(thread: Thread, old: Frame) -> None:
    if thread is local.thread:
        enter(new_frame(old.kind, old.owner, old.own_parts()))
    else:
        thread.top = Frame(old.kind, old.owner, old.name, old.meta, thread.top)


def _join(thread: Thread, frame: Frame) -> Recorder | None:
    """Only a thread whose stream is in a capture may change that capture's labels."""
    recorder = next((recorder for recorder in tuple(process.recorders) if recorder.owns_current_stream()), None)
    if recorder is not None:
        if frame.kind != "node":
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


def _place(frame: Frame, recorder: Recorder) -> None:
    """Links a frame, and the earlier parts of its entry, into the capture's paths."""
    frame.captured = True
    if frame.name is None:
        return
    if frame.below is not None and frame.below.kind == "node" and frame.kind != "kernel":
        frame.parent = _first_seen_under(frame.below.parent, frame.own_parts()[0][0])
    for name, meta in frame.parts[:-1]:
        earlier = Frame(frame.kind, None, name, meta, frame.parent)
        earlier.captured, earlier.outer = True, frame.outer
        _note_child(earlier, name, recorder)
        frame.parent = earlier
    _note_child(frame, frame.name, recorder)


def _note_child(frame: Frame, name: str, recorder: Recorder) -> None:
    if frame.launch is None:
        parent = nearest_named(frame.parent)
        if parent is None:
            frame.siblings = recorder.roots
            recorder.roots.add(name)
        elif parent.children is None:
            parent.children = {name}
        else:
            parent.children.add(name)


def _first_seen_under(forward: Frame | None, name: str) -> Frame | None:
    """Where a label that is entered inside an autograd node belongs. Traces of eager runs are read by the same rule."""
    for frame in ancestry(forward):
        if frame.children is not None and name in frame.children:
            return frame
        if frame.siblings is not None and name in frame.siblings:
            return None
    return forward


def open_markers(frame: Frame) -> None:
    names = [markers.label_marker(*part) for part in frame.own_parts()] if frame.kind in _MARKED else []
    if frame.kind == "kernel" and frame.fused:
        names.append(markers.fused_marker(frame.fused))
    if frame.kind == "recompute" and (site := nearest_named(frame.parent)) is not None and site.name is not None:
        names.append(markers.label_marker(site.name, site.meta))
    frame.markers = [core.marker(name) for name in names]
    for marker in frame.markers:
        marker.__enter__()


def close_markers(frame: Frame) -> None:
    opened, frame.markers = frame.markers, ()
    for marker in reversed(opened):
        # It asserts if this thread's profiler started after it was entered.
        with contextlib.suppress(RuntimeError):
            marker.__exit__(None, None, None)


def check_for_unseen_capture() -> None:
    process.uses_cuda = process.uses_cuda or _cuda.is_initialized()
    if process.uses_cuda:
        try:
            capturing = _cuda.is_current_stream_capturing()
        except RuntimeError:  # The legacy stream cannot be asked while another captures.
            return
        if capturing and not local.thread.in_seen_capture:
            _warnings.warn_once(
                "unseen_capture",
                "this label is inside a CUDA graph capture that graphlabel does not see, so replays will not have it. "
                "Use graphlabel.capture() in place of torch.cuda.graph(), or call graphlabel.install() first",
            )


core.never_compile(check_for_unseen_capture.__code__)
