"""Runs the second pass, on as many cores as the first one used.

Each later part of the file is rewritten by a process of its own, into a temporary file. Where its result could differ
from that of one process, it is discarded and the part is done again in turn.

That pays. On two cores and 200 MB traces, the whole of `annotate` to `.pftrace`, which `open` uses, is 1.4 (mostly
kernels) to 1.7 times (mostly CPU ops) as fast as with one process. To plain JSON it is only 1.1 to 1.5 times.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Protocol

from trace_tools import read
from trace_tools.annotate.events import FLOW_PHASES, WholeEvent, decode, encode
from trace_tools.annotate.rewriter import NamedTrack, Rewriter
from trace_tools.read.contract import Chunk
from trace_tools.read.kineto import parts
from trace_tools.util.files import TraceFile
from trace_tools.util.fork import in_background


class Writer(Protocol):
    #: Whether Perfetto reads this format's times as floats.
    float_times: bool
    #: Whether other processes can write parts of the file: see `branch` and `graft`.
    can_branch: bool

    def write(self, events: list[WholeEvent]) -> None: ...

    def write_text(self, array: bytes) -> None:
        """Writes a JSON array of events."""

    def finish(self, keys: Mapping[str, bytes]) -> None:
        """Adds more top-level keys, and completes the file."""

    def branch(self, batches: Iterable[list[WholeEvent]], file: BinaryIO) -> Any:
        """In another process: writes events to `file`, and returns what `graft` needs besides."""

    def graft(self, file: BinaryIO, branch: Any) -> bool:
        """Appends what a branch wrote, unless that does not fit what has been written here since."""


def copy_trace(
    file: TraceFile, part_starts: tuple[int, ...], spans: Iterable[bytes], rewriter: Rewriter, writer: Writer, near: str
) -> None:
    """Writes the spans, then the events. Temporary files go into the folder of the file `near`."""
    pieces = parts.split(file) if part_starts and writer.can_branch else []
    # For each part but the first, the position of its first event.
    later = dict(zip(pieces[1:], part_starts, strict=True)) if len(pieces) == len(part_starts) + 1 else {}

    def copy(chunks: Iterable[Chunk[list[WholeEvent]]]) -> None:
        for chunk in chunks:
            writer.write(rewriter.rewrite(chunk))

    def work(part: parts.FileSlice) -> tuple[bytes, set[NamedTrack], Any] | None:
        chunks = _chunks(part)
        first = next(chunks)
        # The flows that a part begins with belong with the last slice of the part before.
        flows = list(itertools.takewhile(lambda event: event.ph in FLOW_PHASES, first.events))
        del first.events[: len(flows)]
        rewriter.seek(later[part] + len(flows))
        branch = writer.branch(map(rewriter.rewrite, itertools.chain([first], chunks)), files[part])
        files[part].flush()
        return None if rewriter.has_set_aside else (encode(flows), rewriter.named, branch)

    with contextlib.ExitStack() as stack:
        files = {part: stack.enter_context(tempfile.TemporaryFile(dir=os.path.dirname(near))) for part in later}
        results = stack.enter_context(in_background(work, list(later))) if later else iter(())
        for array in spans:
            writer.write_text(array)
        copy(_chunks(pieces[0] if later else file))
        for part, result in zip(later, results, strict=True):
            rewriter.seek(later[part])
            if result is None:
                copy(_chunks(part))
                continue
            text, named, branch = result
            flows = decode(text)
            copy([Chunk(text, flows)])
            rewriter.named |= named
            files[part].seek(0)
            if not writer.graft(files[part], branch):
                chunks = _chunks(part)
                first = next(chunks)
                copy(itertools.chain([Chunk(first.data, first.events[len(flows) :])], chunks))


def _chunks(file: TraceFile) -> Iterator[Chunk[list[WholeEvent]]]:
    return (piece for piece in read.scan(file, decode, Counter()) if isinstance(piece, Chunk))
