"""The log of one capture: which frame was the current one while each stretch of the graph was added."""

from __future__ import annotations

import sys
import threading
from typing import NamedTuple

from graphlabel._capture.memory import MemoryLog
from graphlabel._capture.node_counts import NodeCounter
from graphlabel._core.frames import Frame, ancestry, around_ops, nearest_named
from graphlabel._core.state import ThreadState, local, process
from graphlabel._core.warnings import warn_fault
from graphlabel._driver import CudaDriver, Listing, StreamCapture
from graphlabel._torch_private import runtime


class AutogradSpan(NamedTuple):
    """The autograd nodes that one thread numbered from `start` up to `end` were made in `frame`."""

    start: int
    end: int
    frame: Frame | None


class _Guest(NamedTuple):
    """A thread that launches into a capture which another thread began. It is one until it leaves the frame `entry`."""

    entry: Frame
    first_mark: int
    stream: int


class Recorder:
    """Notes how far the graph has grown whenever the current frame changes. Each such note is a *mark*.

    Example: `attention` is entered at 0 nodes and left at 3, and `mlp` entered at 4. Then nodes 0 to 2 are in
    `attention`, node 3 is in no label, and `mlp` has the rest.

    The count covers every stream, but does not tell which thread added a node. So we assume that one thread works while
    the others wait for it, as in backward, and use the frame that any of them entered last. Where two turn out to have
    worked at once, the marks are noted as *contested*, and their nodes get only the path that the threads share.
    """

    def __init__(self, driver: CudaDriver, stream: int, capture: StreamCapture, *, notes_ops: bool) -> None:
        self.origin = local.thread
        self.opening = self.origin.top
        self.notes_ops = notes_ops
        #: With `memory=True`, set before the recorder starts.
        self.memory: MemoryLog | None = None
        #: It looks at the graph once per mark.
        self.counter = NodeCounter(driver, stream, capture)
        #: For each mark, the frame of the nodes that were added between it and the next.
        self.frames: list[Frame | None] = []
        #: Ranges of marks.
        self.contested: list[range] = []
        self.spans: dict[ThreadState, list[AutogradSpan]] = {}
        #: The names entered with no label around them.
        self._roots: set[str] = set()
        #: The latest entry into each name under each frame, for an entry that resumes it.
        self._latest: dict[tuple[Frame | None, str], Frame] = {}
        self.valid = True
        #: The identity of the latest exception that left a frame, and the first frame that it left.
        self._raised: tuple[int, Frame | None] = (0, None)
        self._driver = driver
        self._stream_handle = stream
        self._guests: dict[ThreadState, _Guest] = {}
        self._contested_from: int | None = None
        self._cursors: dict[ThreadState, tuple[int, Frame | None]] = {}
        self._lock = threading.Lock()

    def start(self) -> None:
        for earlier in recorders():
            if earlier._stream_handle == self._stream_handle:  # Its capture ended without our seeing it.
                earlier.valid = False
                earlier.stop()
        self.origin.recorder = self
        process.add_recorder(self)
        self.mark(self.origin)

    def stop(self) -> None:
        for thread in (self.origin, *self._guests):
            if thread.recorder is self:
                thread.recorder = None
        process.remove_recorder(self)

    def owns_current_stream(self) -> bool:
        return self._capture_on(runtime.current_stream()) is not None

    def _capture_on(self, stream: int) -> StreamCapture | None:
        return self.counter.capture_on(self._driver.stream(stream))

    def admit(self, thread: ThreadState, entry: Frame) -> None:
        with self._lock:
            thread.recorder = self
            self._guests[thread] = _Guest(entry, len(self.frames), runtime.current_stream())

    def place(self, frame: Frame) -> None:
        """Links a frame that is being entered into the capture's paths."""
        frame.captured = True
        if frame.name is None:
            return
        below = around_ops(frame.below) if frame.launch is not None and frame.kind != "kernel" else None
        if below is not None and below.kind == "node":
            frame.parent = _first_seen_under(below.parent, frame.own_parts()[0][0])
        if not frame.parts and not frame.resumed:
            self._note_entry(frame, frame.name)
            return
        # Each part is a frame of its own in the path. The frame on the stack becomes a nameless one below the last.
        frame.parts, frame.name = frame.own_parts(), None
        for index, (name, meta) in enumerate(frame.parts):
            resumed = index < frame.resumed
            part = self._latest.get((nearest_named(frame.parent), name)) if resumed else None
            if part is None:
                part = Frame(frame.kind, None, name, meta, frame.parent)
                part.captured, part.outer, part.launch, part.resumed = True, frame.outer, frame.launch, int(resumed)
                self._note_entry(part, name)
            frame.parent = part

    def _note_entry(self, frame: Frame, name: str) -> None:
        parent = nearest_named(frame.parent)
        self._latest[parent, name] = frame
        if frame.launch is not None:
            return
        if parent is None:
            frame.siblings = self._roots
            self._roots.add(name)
        elif parent.children is None:
            parent.children = {name}
        else:
            parent.children.add(name)

    def mark(self, thread: ThreadState, left: Frame | None = None) -> None:
        """Call it after `thread.top` has changed. `left` is the frame that was left, if any."""
        if left is not None and (error := sys.exc_info()[1]) is not None and id(error) != self._raised[0]:
            self._raised = id(error), left
        try:
            with self._lock:
                if self.valid and self.counter.look():
                    self._note_autograd_nodes(thread)
                    self._add_mark(self._share(thread, left) if self._guests else thread.top)
                    return
        except Exception as error:
            warn_fault("a graph has no labels", error, "node_count")
        self.valid = False
        self.stop()

    def frame_of_failure(self, error: BaseException) -> Frame | None:
        """Where an exception was raised or, if CUDA gave the capture up, where it last was good."""
        if self.valid and id(error) == self._raised[0]:
            return self._raised[1]
        return self.frames[-1] if self.frames else None

    def _add_mark(self, frame: Frame | None) -> None:
        self.frames.append(frame)
        if self.memory is not None:
            self.memory.mark()

    def note_wait(self, stream: int) -> None:
        """Call it after a stream has waited for an event, which is how a stream joins a capture."""
        try:
            with self._lock:
                if self.valid and self._capture_on(stream) is not None:
                    self.counter.follow(stream)
                    # The stream has new ends, and its next node may depend on these alone.
                    if not self.counter.is_small and self.counter.look():
                        self._add_mark(self.frames[-1])
        except Exception as error:
            warn_fault("a graph has no labels", error, "node_count")
            self.valid = False

    def finish(self) -> Listing | None:
        """Reads the graph. Call it just before the capture ends; None if the capture has failed."""
        with self._lock:
            capture = self._capture_on(self._stream_handle) if self.valid else None
            if capture is None:
                return None
            self._note_autograd_nodes(self.origin)
            if self._contested_from is not None:
                self.contested.append(range(self._contested_from, len(self.frames)))
            return self._driver.list_nodes(capture.graph)

    def _note_autograd_nodes(self, thread: ThreadState) -> None:
        """Files the autograd nodes that this thread has made since its last mark under the frame that it was in."""
        if thread is not local.thread:
            self._cursors.pop(thread, None)
            return
        number, top = runtime.next_sequence_number(), thread.top
        start, frame = self._cursors.get(thread, (number, None))
        if start < number:
            self.spans.setdefault(thread, []).append(AutogradSpan(start, number, frame))
        self._cursors[thread] = number, top

    def _share(self, thread: ThreadState, left: Frame | None) -> Frame | None:
        """The frame of the nodes that are added next, while several threads are in the capture.

        It also notes where a contested stretch begins and ends. `left` is the frame that `thread` has just left.
        """
        guest = self._guests.get(thread)
        departs = guest is not None and guest.entry is left
        others = [other for other in self._busy_guests() if other is not thread]
        if others or (guest is not None and departs and self._origin_moved(guest)):
            first = min(self._guests[other].first_mark for other in (*others, thread) if other in self._guests)
            self._contested_from = first if self._contested_from is None else min(first, self._contested_from)
        if departs:
            del self._guests[thread]
            self._cursors.pop(thread, None)
            thread.recorder = None
        if self._contested_from is not None and not self._busy_guests():
            self.contested.append(range(self._contested_from, len(self.frames)))
            self._contested_from = None
        return next(reversed(self._guests), self.origin).top if departs else thread.top

    def _busy_guests(self) -> list[ThreadState]:
        return [guest for guest in self._guests if guest.top is not None and guest.top.kind != "backward"]

    def _origin_moved(self, guest: _Guest) -> bool:
        """Whether the capturing stream got work of its own while the guest was on another stream."""
        if guest.stream == self._stream_handle or guest.entry.launch is not None:
            return False
        ours, theirs = self._capture_on(self._stream_handle), self._capture_on(guest.stream)
        latest = set(ours.frontier if ours else ()).difference(theirs.frontier if theirs else ())
        return any(self.counter.first_seen.get(node, len(self.frames)) > guest.first_mark for node in latest)


def recorders() -> list[Recorder]:
    """The captures in progress."""
    return [recorder for recorder in process.recorders if isinstance(recorder, Recorder)]


def _first_seen_under(forward: Frame | None, name: str) -> Frame | None:
    """Where a label that is entered inside an autograd node belongs. Traces of eager runs are read by the same rule.

    A checkpoint recomputes `mlp` inside a node from `block/mlp/up`. The forward pass entered `mlp` under `block`, so it
    goes there again, and not to `block/mlp/up/mlp`. A name that the forward pass never had stays under the node's path.
    """
    for frame in ancestry(forward):
        if frame.children is not None and name in frame.children:
            return frame
        if frame.siblings is not None and name in frame.siblings:
            return None
    return forward
