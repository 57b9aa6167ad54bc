"""What every input format turns a file into: top-level keys, and chunks of events in Chrome's JSON form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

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
