"""Reading: from a file in any input format to a `Trace` for each of its processes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from trace_tools.model.trace import Trace
from trace_tools.read import foreign, kineto, nsight, pftrace
from trace_tools.read.contract import Chunk, Decode, Key, ReadOptions, T, TraceFormat
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath, TraceFile, opened

#: The first that accepts a file reads it.
FORMATS = (nsight.FORMAT, pftrace.FORMAT, kineto.FORMAT)

#: How the names of trace files end.
ENDINGS = tuple(ending + packed for known in FORMATS for ending in known.endings for packed in ("", ".gz", ".zst"))


@contextlib.contextmanager
def open_trace(path: StrPath, progress: Progress | None = None) -> Iterator[TraceFile]:
    """Inside the block the file can be read many times, even if it is a pipe or must be converted first."""
    with opened(path, progress) as file:
        head = file.head()
        prepare = next((known.prepare for known in FORMATS if known.accepts(head)), contextlib.nullcontext)
        with prepare(file) as prepared:
            yield prepared


def read_traces(file: TraceFile, *, positions: bool = False, nvtx_domains: tuple[str, ...] = ()) -> list[Trace]:
    """A trace for each process that has GPU work, and at least one. `ReadOptions` explains the keywords."""
    with _format_of(file).prepare(file) as prepared:
        return _format_of(prepared).read(prepared, ReadOptions(positions, nvtx_domains))


def is_trace(head: bytes) -> bool:
    """Whether a file that begins with these bytes looks like a trace."""
    return foreign.recognise("", head) is None and any(known.accepts(head) for known in FORMATS)


def has_chrome_events(file: TraceFile) -> bool:
    return _format_of(file).chrome_events is not None


def scan(file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    """The top-level keys and events of a file that `has_chrome_events`."""
    chrome_events = _format_of(file).chrome_events
    assert chrome_events
    return chrome_events(file, decode, warnings)


def _format_of(file: TraceFile) -> TraceFormat:
    head = file.head()
    if error := foreign.recognise(file.name, head):
        raise error
    for known in FORMATS:
        if known.accepts(head):
            return known
    cause = "this is neither a JSON trace, a Perfetto trace nor a Nsight Systems recording"
    raise InputError(file.name, cause, foreign.RECORD)
