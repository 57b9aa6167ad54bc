"""Reads a large JSON trace on several cores.

The file is cut at guessed boundaries between events, and each part is wrapped to be a trace by itself. A wrong guess
leaves a part that is not valid, and then the file is read in one piece instead.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, TypeVar

from trace_tools.util.files import TraceFile

from .repair import BOUNDARY

R = TypeVar("R")

#: The least content that is worth a process.
MIN_PART = 32 << 20
_MAX_PARTS = 4
#: About how much smaller compression makes a trace, and the share of reading time that unpacking it takes.
_PACKING, _UNPACKING = 10, 0.15


@dataclass(frozen=True)
class Part(TraceFile):
    """The events from the first boundary past the share `begin` of the file to the first one past `end`."""

    begin: float = 0.0
    end: float = 1.0
    bare_array: bool = False

    def blocks(self) -> Iterator[bytes]:
        inside = self.begin == 0
        for read, block in self.blocks_from(self.begin):
            if not inside:
                if read <= self.begin or not (cut := BOUNDARY.search(block)):
                    continue
                if read > self.end:
                    return  # the next part begins at the same place; being empty, this one is refused
                inside, block = True, (b"[" if self.bare_array else b'{"traceEvents": [') + block[cut.end() :]
            elif read > self.end and (cut := BOUNDARY.search(block)):
                yield block[: cut.start()] + (b"}]" if self.bare_array else b"}]}")
                return
            yield block


def split(file: TraceFile) -> list[Part]:
    """The parts to read side by side; none where the file is small, or this is no process to fork."""
    nested = "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None
    if sys.platform != "linux" or threading.active_count() > 1 or "torch" in sys.modules or nested:
        return []
    packed = file.is_compressed()
    size = os.path.getsize(file.path) * (_PACKING if packed else 1)
    count = min(size // MIN_PART, len(os.sched_getaffinity(0)), _MAX_PARTS)
    if count < 2:
        return []
    # A later part must first unpack all that comes before it, so it is given less.
    shares = [(1 - _UNPACKING * packed) ** number for number in range(count)]
    ends = [sum(shares[: number + 1]) / sum(shares) for number in range(count)]
    bare_array = file.head().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    report = file.progress

    def progress(done: int, total: int) -> None:
        if report:
            report(min(int(done / ends[0]), total), total)

    return [
        Part(file.name, file.path, None if begin else progress, begin, end, bare_array)
        for begin, end in zip([0.0, *ends], ends, strict=False)
    ]


@contextlib.contextmanager
def in_background(work: Callable[[Part], R], parts: list[Part]) -> Iterator[Iterator[R | None]]:
    """Starts a process per part, and yields their results in order: None for one that failed in any way."""
    import multiprocessing

    context = multiprocessing.get_context("fork")
    with contextlib.ExitStack() as stack:
        pipes: list[BinaryIO] = []
        for part in parts:
            receiver, sender = os.pipe()
            pipes.append(stack.enter_context(open(receiver, "rb")))
            with open(sender, "wb") as pipe, warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # about numpy's idle threads, which survive a fork
                process = context.Process(target=_send, args=(work, part, pipe, pipes), daemon=True)
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield map(_receive, pipes)


def _send(work: Callable[[Part], object], part: Part, pipe: BinaryIO, inherited: list[BinaryIO]) -> None:
    for reader in inherited:  # so that writing fails, and does not wait forever, if the parent is killed
        reader.close()
    # The read in one piece that follows a failure meets the same fault, and reports it.
    with contextlib.suppress(BaseException), pipe:
        pickle.dump(work(part), pipe, protocol=5)  # streams the columns, where Connection.send would copy them


def _receive(pipe: BinaryIO) -> R | None:
    try:
        result: R = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        return None
    return result
