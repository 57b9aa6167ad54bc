"""What is open on each thread (`local.thread`), and who is watching (`process`). See docs/internals/capture.md."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from graphlabel._core import nvtx
from graphlabel._core.frames import Anchor, Frame

ENABLED = os.environ.get("GRAPHLABEL") != "0"


class CaptureLog(Protocol):
    """The record of a capture in progress: `_capture.recorder.Recorder`."""

    origin: ThreadState
    #: The capture has `ops=True`.
    notes_ops: bool

    def owns_current_stream(self) -> bool: ...
    def admit(self, thread: ThreadState, entry: Frame) -> None: ...
    def place(self, frame: Frame) -> None: ...
    def mark(self, thread: ThreadState, left: Frame | None = None) -> None: ...


class LabelTracker(Protocol):
    """Tells captures and the profiler about frames, which takes torch: `_capture.tracker.TorchTracker`."""

    def enter_label(self, owner: object, name: str, meta: dict[str, Any] | None) -> None: ...
    def enter(self, frame: Frame) -> None: ...
    def pop(self, thread: ThreadState, frame: Frame) -> None: ...
    def leave(self, owner: object) -> None: ...
    def check_for_unseen_capture(self) -> None: ...


class ThreadState:
    def __init__(self) -> None:
        self.top: Frame | None = None
        #: The capture that this thread started or has joined.
        self.recorder: CaptureLog | None = None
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

    def reset(self) -> None:
        self.top = self.recorder = self.anchor = None
        self.in_seen_capture = False


class ProcessState:
    """Who wants to hear of labels at present. Anyone may read the attributes; only the methods change them."""

    def __init__(self) -> None:
        #: Held to change this state, and to put patches in or take them out.
        self.lock = threading.RLock()
        #: None until torch is loaded. Till then labels only keep their thread's stack.
        self.tracker: LabelTracker | None = None
        self.recorders: tuple[CaptureLog, ...] = ()
        self.profiling = False
        #: A capture or a profiler is running, or an NVTX tool listens. Every label and replay asks this first.
        self.watching = False
        #: A capture with `ops=True` is running.
        self.notes_ops = False
        self._listeners: list[Callable[[], None]] = []
        self._threads: weakref.WeakSet[ThreadState] = weakref.WeakSet()
        self._on_torch_loaded: Callable[[], None] = lambda: None
        self._on_compile: Callable[[], None] = lambda: None

    def set_loaders(self, *, on_torch_loaded: Callable[[], None], on_compile: Callable[[], None]) -> None:
        """How to load the parts that need torch, once a label finds that torch is there, or is being compiled."""
        self._on_torch_loaded, self._on_compile = on_torch_loaded, on_compile

    def meet_torch(self) -> LabelTracker | None:
        if sys.modules.get("torch") is not None:
            self._on_torch_loaded()
        return self.tracker

    def meet_compiler(self) -> None:
        self._on_compile()

    def set_tracker(self, tracker: LabelTracker | None) -> None:
        with self.lock:
            self.tracker = tracker
            self._changed()

    def set_profiling(self, profiling: bool) -> None:
        with self.lock:
            self.profiling = profiling
            self._changed()

    def add_recorder(self, recorder: CaptureLog) -> None:
        with self.lock:
            self.recorders += (recorder,)
            self._changed()

    def remove_recorder(self, recorder: CaptureLog) -> None:
        with self.lock:
            self.recorders = tuple(other for other in self.recorders if other is not recorder)
            self._changed()

    def notifying(self, listener: Callable[[], None]) -> contextlib.ExitStack:
        """Calls back whenever `watching` may have changed, until the result is closed."""
        self._listeners.append(listener)
        stack = contextlib.ExitStack()
        stack.callback(self._listeners.remove, listener)
        return stack

    def new_thread(self) -> ThreadState:
        thread = ThreadState()
        with self.lock:
            self._threads.add(thread)
        return thread

    def threads(self) -> list[ThreadState]:
        with self.lock:
            return list(self._threads)

    def reset(self) -> None:
        """Forgets every open label, capture and profile."""
        with self.lock:
            for thread in self._threads:
                thread.reset()
            self.recorders, self.profiling = (), False
            self._changed()

    def _changed(self) -> None:
        self.watching = self.profiling or bool(self.recorders) or (nvtx.TOOL_ATTACHED and self.tracker is not None)
        self.notes_ops = any(recorder.notes_ops for recorder in self.recorders)
        for listener in self._listeners:
            listener()


process = ProcessState()


class _ThreadLocal(threading.local):
    def __init__(self) -> None:
        self.thread = process.new_thread()


local = _ThreadLocal()
