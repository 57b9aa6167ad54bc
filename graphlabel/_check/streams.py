"""Faults of streams, events and threads during one capture."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from graphlabel._check import stack, waits
from graphlabel._check.capture_state import GLOBAL, RELAXED, CaptureState, Stopped
from graphlabel._check.report import Site
from graphlabel._torch_private import checking

_FORK_AND_JOIN = (
    "Inside the capture, call side.wait_stream(torch.cuda.current_stream()) before the side stream's work, and "
    "torch.cuda.current_stream().wait_stream(side) after it."
)
_THREAD_LOCAL = (
    'Pass capture_error_mode="thread_local" to the capture, or have that thread pause until the capture has ended.'
)


class _CollectiveCall(NamedTuple):
    #: Its nodes, by their position in the graph.
    nodes: range
    site: Site


class StreamWatch:
    def __init__(self, state: CaptureState) -> None:
        self._state = state
        # Not a weak set: torch 2.11 frees an event without clearing its weak references, and Python then crashes.
        self._captured_events: set[Any] = set()
        # By side stream.
        self._forked_at: dict[int, Site] = {}
        self._last_work: dict[int, Site] = {}
        #: Those that have had no event recorded since their last work.
        self._unrecorded: set[int] = set()
        #: These run on streams of their own, which we never see.
        self._collectives: list[_CollectiveCall] = []

    def note_work(self, stream: int, site: Site) -> None:
        if stream != self._state.stream:
            self._last_work[stream] = site
            if checking.running_autograd_node() is None:  # Autograd joins its streams itself.
                self._unrecorded.add(stream)

    def count_nodes(self) -> int:
        driver = self._state.driver
        capture = driver.capture_on(driver.stream(self._state.stream))
        return 0 if capture is None else driver.count(capture.graph)

    def note_collective(self, nodes_before: int, site: Site) -> None:
        self._collectives.append(_CollectiveCall(range(nodes_before, self.count_nodes()), site))

    def note_uncaptured_work(self, site: Site, device: int, *, reads_captured_result: bool) -> None:
        """Work on a stream outside the capture may be meant to run once. But it cannot be meant to read garbage."""
        if device != self._state.device:
            place = f"on GPU {device}, while the capture is on GPU {self._state.device}"
            remedy = f"Call torch.cuda.set_device({device}) before the capture, and capture on a stream of that GPU."
        else:
            place, remedy = "on a stream that was never forked from the capture", _FORK_AND_JOIN
        message = f"This work is {place}. So it ran once, and no replay repeats it."
        if reads_captured_result:
            message += " It read a result that only a replay computes."
        self._state.findings.add("unjoined_stream", site, message, remedy, certain=reads_captured_result)

    def record(self, call: Callable[[], None], event: Any, stream: int) -> None:
        state = self._state
        if state.has_failed() and state.is_own_thread():
            self._unrecorded.discard(stream)
            return
        call()
        if state.holds(stream):
            self._captured_events.add(event)
            self._unrecorded.discard(stream)
        else:
            self._captured_events.discard(event)

    def wait(self, call: Callable[[], None], event: Any, stream: int) -> None:
        state = self._state
        if state.has_failed() and state.is_own_thread():
            return
        if event in self._captured_events and not state.holds(stream):
            self._forked_at[stream] = state.here()
        try:
            call()
        except RuntimeError as error:
            if not self.explain_error(error):
                raise

    def ask(self, call: Callable[[], Any], what: str, stand_in: Any, *, is_captured: bool) -> Any:
        """Makes a call that waits for a stream or an event, or asks whether it is done.

        CUDA refuses that for what is being captured. For anything else it depends on the modes of the capture and of
        the thread, and the call can be made legal for a moment, which keeps the capture and the result good.
        """
        state = self._state
        if is_captured or (state.has_failed() and state.is_own_thread()):
            self.refuse(what)
            return stand_in
        mode = state.driver.exchange_capture_mode(RELAXED)
        try:
            if threading.get_ident() == state.thread:
                if state.mode != "relaxed" and mode != RELAXED:
                    message = f"{what} asks after work outside the capture, which this capture's mode forbids."
                    remedy = 'Call it before the capture, or pass capture_error_mode="relaxed".'
                    state.findings.add("sync", state.here(), message, remedy, certain=True)
            elif state.mode == "global" and mode == GLOBAL:
                self._blame_other_thread(what, _THREAD_LOCAL)
            return call()
        finally:
            state.driver.exchange_capture_mode(mode)

    def is_captured(self, event: Any) -> bool:
        return event in self._captured_events

    def refuse(self, what: str) -> None:
        """For a wait that no mode allows, which is left out."""
        state = self._state
        if not state.is_own_thread():
            self._blame_other_thread(what, "Have that thread pause until the capture has ended.")
        elif any(stack.module_of(frame) in checking.TUNING_MODULES for frame in stack.outwards()):
            state.spoil(*waits.COLD_COMPILER)
            state.findings.note("The program was stopped there, as the tuner would have stored made-up times.")
            raise Stopped
        else:
            message = f"{what} has the host wait for work that is only being captured, which CUDA refuses."
            remedy = (
                "Move it after the replay. To order streams inside a graph, use wait_stream or wait_event. To time a "
                "part of it, use Event(enable_timing=True, external=True), and read that after the replay."
            )
            state.spoil("sync", message, remedy)

    def _blame_other_thread(self, what: str, remedy: str) -> None:
        state = self._state
        message = (
            f"{what} is called on the thread {threading.current_thread().name} while another thread captures. "
            "CUDA then gives the capture up, and the error shows at an innocent line."
        )
        related = [("captured", state.began_at)]
        state.findings.add("other_thread", stack.here(), message, remedy, certain=True, related=related)

    def explain_error(self, error: BaseException, what: str = "This line") -> bool:
        """Reports the error of a CUDA call on the current thread, if that is what ended the capture."""
        state, text = self._state, str(error)
        if not state.has_failed():
            return False
        if state.failure_is_explained or "previous error during capture" in text:
            return True
        state.failure_is_explained = True
        if "uncaptured work" in text:
            message = "A captured stream waits for a stream or an event that is not part of the capture."
            remedy = f"If that work comes before the capture, wait for it there. Otherwise: {_FORK_AND_JOIN}"
            state.spoil("unjoined_stream", message, remedy)
        elif "legacy stream" in text:
            state.spoil(*waits.DEFAULT_STREAM)
        elif state.is_own_thread():
            state.spoil(*waits.waits_inside(what))
        else:
            self._blame_other_thread("A function that waits for the GPU or allocates", _THREAD_LOCAL)
        return True

    def finish(self) -> None:
        """Call it just before the capture ends."""
        if self._state.has_failed():
            for stream in self._unrecorded:  # The graph is gone, so there is no proof.
                self._report_unjoined(stream, certain=False)
        elif self._last_work or self._forked_at or self._collectives:
            self._join_streams()

    def _join_streams(self) -> None:
        """Every node must lead to the latest ones of the capture's own stream. A stream that does not is joined."""
        state, driver = self._state, self._state.driver
        capture = driver.capture_on(driver.stream(state.stream))
        assert capture is not None
        listing = driver.list_nodes(capture.graph)
        joined: set[int] = set()

        def join(nodes: list[int]) -> None:
            while nodes:
                if (node := nodes.pop()) not in joined:
                    joined.add(node)
                    nodes += listing.deps[node]

        def latest_nodes(stream: int) -> list[int]:
            found = driver.capture_on(driver.stream(stream))
            frontier = found.frontier if found is not None and found.id == capture.id else []
            return [listing.positions[node] for node in frontier]

        join(latest_nodes(state.stream))
        # The stream that was forked last comes first, since joining it may join the one that it was forked from.
        for stream in reversed(self._forked_at | self._last_work):
            if stream != 0 and not joined.issuperset(nodes := latest_nodes(stream)):
                self._report_unjoined(stream, certain=True)
                torch.cuda.ExternalStream(state.stream).wait_stream(torch.cuda.ExternalStream(stream))  # type: ignore[no-untyped-call]
                join(nodes)
        for collective in self._collectives:
            if not joined.issuperset(collective.nodes):
                message = "Nothing in the capture waits for this collective, so its stream never joins the capture's."
                remedy = "Call wait() on its result before the capture ends."
                state.findings.add("unjoined_stream", collective.site, message, remedy, certain=True)
                state.failure_is_explained = True

    def _report_unjoined(self, stream: int, *, certain: bool) -> None:
        self._state.findings.add(
            "unjoined_stream",
            self._last_work.get(stream) or self._forked_at[stream],
            "This work is on a side stream that never joins the capture's stream, so the capture fails as it ends.",
            "After it, and inside the capture, call torch.cuda.current_stream().wait_stream(side).",
            certain=certain,
            related=[("forked", self._forked_at.get(stream))],
        )

    def explain_failed_end(self, error: RuntimeError) -> None:
        """The last resort, for a call that Python never saw fail."""
        state = self._state
        state.mark_spoiled()
        if state.failure_is_explained:
            return
        if "unjoined" in str(error):
            message = "A stream that native code forked inside this capture never joins the capture's stream."
            state.findings.add("unjoined_stream", state.began_at, message, _FORK_AND_JOIN, certain=True)
            return
        frames = sys._current_frames()
        others = [stack.users_frame(frame) for thread, frame in frames.items() if thread != state.thread]
        related = [("another thread is", stack.line_of(frame)) for frame in others if frame is not None]
        state.findings.add(
            "other_thread" if related and state.mode == "global" else "sync",
            state.latest,
            "CUDA gave the capture up at this line or soon after, because of a call that Python did not see: one in an "
            "extension, or on another thread.",
            'If capture_error_mode="thread_local" mends it, the cause is another thread. Otherwise look for a wait or '
            "an allocation in the native code that runs here.",
            certain=True,
            related=[("captured", state.began_at), *related],
        )
