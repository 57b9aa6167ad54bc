"""What a reader of one file format provides. docs/development.md has the recipe for adding one."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

from trace_tools.model.trace import Trace
from trace_tools.util.files import TraceFile

T = TypeVar("T")

#: Turns a JSON array of events into what the caller needs, and raises `msgspec.DecodeError` if it is not valid JSON.
#: A format may call it on text that it then discards, so it must keep no state.
Decode = Callable[[bytes], T]


class Key(NamedTuple):
    """A top-level key other than the events, with its value as valid JSON."""

    name: str
    value: bytes


class Chunk(Generic[T]):
    """Consecutive events: `data` is a valid JSON array of them, and `events` what `Decode` made of it."""

    def __init__(self, data: bytes, events: T) -> None:
        self.data = data
        self.events = events


class ReadOptions(NamedTuple):
    #: Note each GPU event's place among the file's Chrome events, for a format that has those.
    positions: bool = False
    #: Patterns for the libraries' NVTX domains whose ranges are labels too.
    nvtx_domains: tuple[str, ...] = ()


class ChromeEvents(Protocol):
    """Gives a file's top-level keys and events in Chrome's JSON form, the same ones in the same order every time."""

    def __call__(self, file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]: ...


class TraceFormat(NamedTuple):
    #: How the names of such files end. This only decides which files of a folder are read.
    endings: tuple[str, ...]
    #: Whether a file that begins with these bytes, once decompressed, is of this format.
    accepts: Callable[[bytes], bool]
    #: A trace for each process in the file. `TraceBuilder` makes them from columns.
    read: Callable[[TraceFile, ReadOptions], list[Trace]]
    #: With this, `annotate` copies every event of the file. Without, it writes what the traces hold.
    chrome_events: ChromeEvents | None = None
    #: Work to do only once however often the file is read, such as converting it into a temporary file.
    prepare: Callable[[TraceFile], contextlib.AbstractContextManager[TraceFile]] = contextlib.nullcontext
