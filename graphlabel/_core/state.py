"""What is open on each thread, and who is watching. This module must stay quick to import, so it knows no torch."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from . import nvtx as _nvtx

if TYPE_CHECKING:
    from .._capture.recorder import Recorder
    from .._hooks.aten_ops import Op
    from .._hooks.modules import Anchor

ENABLED = os.environ.get("GRAPHLABEL") != "0"

Kind = Literal[
    "label",
    "module",
    "range",  # record_function: the profiler shows it without our help
    "nvtx",  # an NVTX range that the user's code already has
    "kernel",  # the origin of one kernel in compiled code
    "op",  # one ATen call, under ops=True
    "backward",  # a call of backward()
    "node",  # one autograd node
    "recompute",  # a checkpointed function, run again
]
#: A name and its `meta`.
Part = tuple[str, "dict[str, Any] | None"]


class Frame:
    """One entry into a label, or a nameless step that changes where the work below it is filed.

    `below` is the frame that leaving this one returns to; `parent` is the previous part of its path. They differ in
    backward, on a thread that joined another's capture, and where one entry adds several parts.
    """

    #: The parts that this entry added, outermost first, where there is more than its own.
    parts: Sequence[Part] = ()
    #: In backward, the frame of the outermost backward() call.
    launch: Frame | None = None
    op: Op | None = None
    fused: tuple[tuple[str, ...], ...] | None = None
    #: It belongs to captured code, so a replay will not enter it again.
    captured = False
    #: The replay's caller may or may not have it open again.
    outer = False
    #: The names entered directly inside it during a capture and, if it has no parent, those entered beside it.
    children: set[str] | None = None
    siblings: set[str] | None = None
    #: Its open profiler events, and the number of its open NVTX ranges.
    markers: Sequence[Any] = ()
    ranges = 0

    def __init__(
        self, kind: Kind, owner: object, name: str | None, meta: dict[str, Any] | None, below: Frame | None
    ) -> None:
        self.kind = kind
        self.owner = owner
        self.name = name
        self.meta = meta
        self.below = self.parent = below

    def own_parts(self) -> Sequence[Part]:
        return self.parts or ([] if self.name is None else [(self.name, self.meta)])


def ancestry(frame: Frame | None) -> Iterator[Frame]:
    """The frame and its parents, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.parent


def nearest_named(frame: Frame | None) -> Frame | None:
    while frame is not None and frame.name is None:
        frame = frame.parent
    return frame


class Thread:
    def __init__(self) -> None:
        self.top: Frame | None = None
        #: The capture that this thread started or has joined.
        self.recorder: Recorder | None = None
        #: It started a capture that we saw begin, even if we could not record it.
        self.in_seen_capture = False
        #: The innermost module that is running.
        self.anchor: Anchor | None = None

    def frames(self) -> Iterator[Frame]:
        """The open frames, innermost first."""
        frame = self.top
        while frame is not None:
            yield frame
            frame = frame.below


class Process:
    """Whether anything records labels at present."""

    def __init__(self) -> None:
        self.threads: weakref.WeakSet[Thread] = weakref.WeakSet()
        self.recorders: list[Recorder] = []
        self.profiling = False
        #: A capture or a profiler is running. Change it through `update`.
        self.watching = False
        #: Called whenever `watching` may have changed.
        self.listeners: list[Callable[[], None]] = []
        #: The module `_scopes`, from the moment at which we follow torch's profiler.
        self.scopes: ModuleType | None = None
        self.uses_cuda = False
        #: An NVTX tool is attached, or we have not looked yet.
        self.nvtx = True
        self.lock = threading.RLock()

    def update(self) -> None:
        with self.lock:
            self.watching = self.profiling or bool(self.recorders)
            for listener in self.listeners:
                listener()


process = Process()


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = Thread()
        with process.lock:
            process.threads.add(self.thread)


local = _Local()


def open_ranges(frame: Frame) -> None:
    process.nvtx = _nvtx.domain() is not None
    if process.nvtx and frame.kind in ("label", "module", "kernel"):
        parts = frame.own_parts()
        for name, _ in parts:
            _nvtx.push(name)
        frame.ranges = len(parts)


def close_ranges(frame: Frame) -> None:
    for _ in range(frame.ranges):
        _nvtx.pop()
    frame.ranges = 0


def find(owner: object) -> tuple[Thread, list[Frame]] | None:
    """The thread on which `owner` has a frame open, this one first, and its frames from the top down to that one."""
    with process.lock:
        threads = [local.thread, *process.threads]
    for thread in threads:
        frames = []
        for frame in thread.frames():
            frames.append(frame)
            if frame.owner is owner:
                return thread, frames
    return None
