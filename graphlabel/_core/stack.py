"""Changes to a thread's stack of frames. Once torch is loaded they go through `process.tracker`."""

from __future__ import annotations

from collections.abc import Sequence

from graphlabel._core import nvtx
from graphlabel._core.frames import Frame, FrameKind, NameAndMeta, without_work
from graphlabel._core.state import ThreadState, local, process

#: The kinds of frame that the user's code opens and closes, and so may leave open across a `yield` or an `await`.
_INTERRUPTIBLE = ("label", "module", "range", "nvtx")


def new_frame(kind: FrameKind, owner: object, parts: Sequence[NameAndMeta] = ()) -> Frame:
    """Makes a frame that fits on top of this thread's stack. The caller may adjust it, and then enters it."""
    below = local.thread.top
    name, meta = parts[-1] if parts else (None, None)
    frame = Frame(kind, owner, name, meta, below)
    if len(parts) > 1:
        frame.parts = parts
    if below is not None and (below.launch or below.op):
        frame.launch, frame.op = below.launch, below.op
    return frame


def open_nvtx_ranges(frame: Frame, names: Sequence[str]) -> None:
    for name in names:
        nvtx.push(name)
        frame.nvtx_ranges += 1


def close_nvtx_ranges(frame: Frame) -> None:
    for _ in range(frame.nvtx_ranges):
        nvtx.pop()
    frame.nvtx_ranges = 0


def leave_out_of_turn(owner: object) -> None:
    """Leaves a frame that is not on top of this thread's stack, as a generator's may be. Those above it stay open.

    With A, B and C open, leaving A closes all three and resumes B and C, so that the path goes from A/B/C to B/C.
    """
    for thread in (local.thread, *process.threads()):
        for frame in thread.frames():
            if frame.owner is owner:
                above = suspend(thread, frame)
                _pop(thread, frame)
                resume(thread, above)
                return


def suspend(thread: ThreadState, base: Frame | None) -> list[Frame]:
    """Closes the frames above `base`, and returns those to `resume` later, outermost first."""
    frames = frames_above(thread, base)
    for frame in reversed(frames):
        _pop(thread, frame)
    return [frame for frame in frames if frame.kind in _INTERRUPTIBLE]


def resume(thread: ThreadState, frames: Sequence[Frame]) -> None:
    for old in frames:
        if thread is not local.thread:  # Only its own thread can open its markers and ranges.
            thread.top = Frame(old.kind, old.owner, old.name, without_work(old.meta), thread.top)
            continue
        parts = [(name, without_work(meta)) for name, meta in old.own_parts()]
        frame = new_frame(old.kind, old.owner, parts)
        frame.resumed = len(parts)
        if process.tracker is not None:
            process.tracker.enter(frame)
            continue
        thread.top = frame
        if nvtx.TOOL_ATTACHED:
            open_nvtx_ranges(frame, [name for name, _ in parts])


def frames_above(thread: ThreadState, base: Frame | None) -> list[Frame]:
    """The frames that were entered after `base`, outermost first. There are none if `base` is no longer open."""
    frames = list(thread.frames())[::-1]
    if base is None:
        return frames
    return frames[frames.index(base) + 1 :] if base in frames else []


def _pop(thread: ThreadState, frame: Frame) -> None:
    if process.tracker is not None:
        process.tracker.pop(thread, frame)
        return
    thread.top = frame.below
    if thread is local.thread:
        close_nvtx_ranges(frame)
