"""What is known of one capture while it runs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FrameType

import torch

from graphlabel import _driver
from graphlabel._check import stack
from graphlabel._check.report import FaultCode, Findings, Site
from graphlabel._torch_private import checking

#: Two of a thread's modes, as `cuThreadExchangeStreamCaptureMode` numbers them.
GLOBAL, RELAXED = 0, 2


class Stopped(SystemExit):
    """Ends a program that has made-up values, and is about to use them. It is quiet, as the report tells why."""

    def __init__(self) -> None:
        super().__init__(1)


class CaptureState:
    def __init__(self, findings: Findings, mode: str, on_spoiled: Callable[[], None]) -> None:
        self.findings = findings
        self._on_spoiled = on_spoiled
        self.driver = _driver.connect()
        #: torch's `capture_error_mode`.
        self.mode = mode
        self.thread = threading.get_ident()
        self.device = torch.cuda.current_device()
        self.stream = checking.current_stream(self.device)
        self.began_at = stack.here()
        #: The latest line that gave the GPU work.
        self.latest = self.began_at
        #: Some result was made up, or some work left out, so the graph must never replay.
        self.is_spoiled = False
        #: A fault has been reported that explains why CUDA gave the capture up.
        self.failure_is_explained = False
        #: Set just before the capture is ended. Another thread may still be asking, and must not take that for failure.
        self.is_over = False
        self._has_failed = False

    def has_failed(self) -> bool:
        """Whether CUDA has given the capture up. From then on it refuses all work."""
        if not self._has_failed and self.latest_nodes(self.stream) is None and not self.is_over:
            self._has_failed = True
            self.mark_spoiled()
        return self._has_failed

    def holds(self, stream: int) -> bool:
        """Whether work on this stream is being captured."""
        return stream == self.stream or self.latest_nodes(stream) is not None

    def latest_nodes(self, stream: int) -> list[int] | None:
        """None if the stream is not being captured. The default stream cannot be, and must not be asked."""
        capture = None if stream == 0 else self.driver.capture_on(self.driver.stream(stream))
        return None if capture is None else capture.frontier

    @contextlib.contextmanager
    def allocating(self) -> Iterator[None]:
        """torch cannot allocate on the stream of a capture that has failed, so the block then runs outside it."""
        with contextlib.ExitStack() as cleanup:
            if self.has_failed():
                cleanup.callback(self.driver.exchange_capture_mode, self.driver.exchange_capture_mode(RELAXED))
                cleanup.enter_context(torch.cuda.stream(torch.cuda.default_stream(self.device)))
            yield

    def is_own_thread(self) -> bool:
        """The thread that captures, or one that runs its backward pass or uses its streams."""
        if threading.get_ident() == self.thread or checking.running_autograd_node() is not None:
            return True
        return self.holds(checking.current_stream(self.device))

    def here(self, frame: FrameType | None = None) -> Site:
        return stack.here(frame, waiting_thread=self.thread)

    def spoil(self, code: FaultCode, message: str, remedy: str) -> None:
        """Reports a fault on the current line, past which the program goes on with made-up results."""
        self.mark_spoiled()
        self.findings.add(code, self.here(), message, remedy, certain=True)

    def mark_spoiled(self) -> None:
        self.is_spoiled = True
        self._on_spoiled()
