"""Follows every CUDA graph of a process, from its capture to its replays."""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.optim.optimizer import register_optimizer_step_post_hook

from graphlabel import _driver
from graphlabel._check import stack, waits
from graphlabel._check.capture import CaptureWatch
from graphlabel._check.capture_state import CaptureState, Stopped
from graphlabel._check.compiled import CompiledWatch
from graphlabel._check.numbers import NumberHistory, NumberWatch
from graphlabel._check.report import Findings, Site, short_name
from graphlabel._check.tensors import PrivatePools, TensorWatch
from graphlabel._hooks import aten_ops, modules
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import checking, graph_trees

#: A replay looks at about this many of a graph's tensors on average, and as many numbers.
_LOOKS_PER_REPLAY = 16
_BURST = 4


class _CheckedGraph:
    def __init__(self, watch: CaptureWatch, *, is_spoiled: bool, is_torchs: bool) -> None:
        self.is_spoiled = is_spoiled
        #: `reduce-overhead` looks after the memory of its graphs, and guards their numbers.
        self._watches: tuple[TensorWatch | NumberWatch, ...] = () if is_torchs else (watch.tensors, watch.numbers)
        self._replays = 0

    @stack.never_fails
    def check(self) -> None:
        """A large graph is checked in bursts of replays, since an overwritten output shows only over several."""
        self._replays += 1
        for watch in self._watches:
            period = max(_BURST, _BURST * len(watch) // _LOOKS_PER_REPLAY)
            watch.check(self._replays, thorough=self._replays <= 4 * _BURST or self._replays % period < _BURST)


class _OpenCapture(NamedTuple):
    watch: CaptureWatch
    cleanup: contextlib.ExitStack
    #: The exception that the program was handling as the capture began.
    earlier_error: BaseException | None
    is_torchs: bool


class Checker:
    """`in_captures` are the patches to hold during a capture, and `on_spoiled` is called once values are made up."""

    def __init__(self, findings: Findings, in_captures: Patches, on_spoiled: Callable[[], None]) -> None:
        self.findings = findings
        self.history = NumberHistory()
        self.compiled = CompiledWatch(findings)
        self.has_made_up_values = False
        self._in_captures, self._on_spoiled = in_captures, on_spoiled
        self._pools = PrivatePools()
        self._open: dict[Any, _OpenCapture] = {}
        self._graphs: weakref.WeakKeyDictionary[Any, _CheckedGraph] = weakref.WeakKeyDictionary()

    def close(self) -> None:
        """After the check nothing would stop a spoiled graph, so it is emptied, and torch refuses to replay it."""
        stack.stop_tracing()
        while self._open:  # An exception came between `capture_begin` and `capture_end`.
            self._open.popitem()[1].cleanup.close()
        for graph, checked in list(self._graphs.items()):
            if checked.is_spoiled:
                graph.reset()

    def _note_spoiled(self) -> None:
        self.has_made_up_values = True
        self._on_spoiled()

    @stack.never_fails
    def begin(self, graph: Any, mode: str, earlier_error: BaseException | None) -> None:
        self._graphs.pop(graph, None)
        callers = [(stack.module_of(frame), frame.f_code.co_name) for frame in stack.outwards()]
        is_torchs = any(module == graph_trees.MODULE for module, _ in callers)
        if is_torchs and (graph_trees.MODULE, graph_trees.RECORDING_FUNCTION) not in callers:
            return  # An empty capture, with which `reduce-overhead` holds its pool.
        try:
            state = CaptureState(self.findings, mode, self._note_spoiled)
        except _driver.Unsupported as error:
            self.findings.note(f"A capture could not be checked: {error}.")
            return
        self.findings.count(graphs=1)
        watch = CaptureWatch(
            state, TensorWatch(self.findings, self._pools), NumberWatch(self.findings, self.history, graph)
        )
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._in_captures.held())
            cleanup.enter_context(modules.PATCHES.held())  # For paths, even after CUDA has given the capture up.
            cleanup.enter_context(register_optimizer_step_post_hook(watch.note_optimizer_step))
            cleanup.callback(checking.show_copies_of_lists, checking.show_copies_of_lists(True))
            cleanup.enter_context(aten_ops.watching_with_mode(watch.mode))
            self._open[graph] = _OpenCapture(watch, cleanup.pop_all(), earlier_error, is_torchs)

    def end(self, graph: Any, end_capture: Callable[[], Any]) -> Any:
        capture = self._open.pop(graph, None)
        if capture is None:
            return end_capture()
        watch, error = capture.watch, sys.exc_info()[1]
        capture.cleanup.close()
        watch.finish()
        watch.state.is_over = True
        if error is not None and error is not capture.earlier_error and not isinstance(error, Stopped):
            self._note_cut_short(error)
        try:
            end_capture()
            stack.never_fails(self._pools.add)(graph)
        except RuntimeError as failure:
            if not checking.is_capture_error(failure):
                raise
            watch.streams.explain_failed_end(failure)
        finally:
            # A value that was made up in an earlier capture may have reached this one.
            self._graphs[graph] = _CheckedGraph(watch, is_spoiled=self.has_made_up_values, is_torchs=capture.is_torchs)
            self.findings.save()
        return None

    def _note_cut_short(self, error: BaseException) -> None:
        frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if stack.is_users(frame)]
        site = Site(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else stack.here()
        place = f"{short_name(site.file)}:{site.line}"
        text = f"A capture was cut short by {type(error).__name__} at {place}, so the rest of it was not checked."
        if (obstacle := waits.refused_outright(error)) is not None:
            self.findings.add(obstacle.code, site, obstacle.message, obstacle.remedy, certain=True)
        elif self.has_made_up_values:
            text += " A made-up value may have caused that: mend the faults, and run again."
        self.findings.note(text)

    def may_replay(self, graph: Any) -> bool:
        capture = self.capture_for_this_thread()
        if capture is not None and capture.state.holds(checking.current_stream(capture.state.device)):
            message = "A graph is replayed inside another capture, which CUDA refuses."
            remedy = 'Capture the code itself here. If it is compiled, leave out mode="reduce-overhead".'
            capture.state.spoil("sync", message, remedy)
            return False
        checked = self._graphs.get(graph)
        if checked is not None:
            checked.check()
            if checked.is_spoiled:
                self._stop("replay a graph that was made with made-up values")
            self.findings.count(replays=1)
        return True

    def before_writing(self) -> None:
        if self.has_made_up_values:
            self._stop("write a file, which might have held made-up values")

    def _stop(self, deed: str) -> None:
        site = stack.here()
        self.findings.note(
            f"The program was stopped at {short_name(site.file)}:{site.line}, where it was about to {deed}. Mend the "
            "faults, and run again to check the rest."
        )
        raise Stopped

    def capture_for_this_thread(self) -> CaptureWatch | None:
        """Its own, or else the one that it could disturb."""
        watches = [capture.watch for capture in list(self._open.values())]
        own = (watch for watch in watches if watch.state.thread == threading.get_ident())
        return next(own, None) or min(watches, key=lambda watch: watch.state.mode != "global", default=None)
