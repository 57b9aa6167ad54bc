"""The two ways to start the check: in a `with` block, and in each process of `graphlabel check`."""

from __future__ import annotations

import atexit
import contextlib
import sys
from types import TracebackType

from graphlabel._check.capture_state import Stopped
from graphlabel._check.hooks import checking_graphs
from graphlabel._check.report import Fault, Findings, as_text

_until_exit = contextlib.ExitStack()


def check_this_process(folder: str) -> None:
    findings = Findings(folder)
    _until_exit.enter_context(checking_graphs(findings))
    atexit.register(findings.save_if_begun)


class check:
    """Finds the lines that break the CUDA graphs which are captured in a `with` block, as `graphlabel check` does.

    At the end of the block it raises an `AssertionError` with the report, if a fault is certain or if no graph was
    made. Otherwise it prints any hints to standard error. Either way `faults` then has all that it found.

        with graphlabel.check():
            graph = capture_my_model()
            graph.replay()
    """

    def __init__(self) -> None:
        #: Each has the fields of a fault in the command's JSON.
        self.faults: list[Fault] = []

    def __enter__(self) -> check:
        self._findings = Findings()
        self._checking = checking_graphs(self._findings)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True  # pytest then shows the user's block.
        self._checking.close()
        report = self._findings.report()
        self.faults = report.faults
        if error is not None and not isinstance(error, Exception | Stopped):
            return  # Ctrl-C, or a test that is being skipped.
        if report.has_certain_fault or isinstance(error, Stopped) or (error is None and not report.saw_a_graph):
            raise AssertionError(as_text(report)) from (None if isinstance(error, Stopped) else error)
        if report.faults:
            print(as_text(report), file=sys.stderr)
