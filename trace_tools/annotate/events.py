"""Whole trace events, decoded just far enough to be moved and tagged. Times and args stay the text that they were."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from trace_tools.model.trace import TrackId
from trace_tools.read.kineto.events import Micros, format_time, nanoseconds, parse_time
from trace_tools.read.tables import NO_TIME, track_id
from trace_tools.util.arrays import Ints, ints

ABSENT = Raw()
FLOW_PHASES = frozenset("stf")


class WholeEvent(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Raw = ABSENT
    dur: Raw = ABSENT
    id: int | str | None = None
    bp: str | None = None
    s: str | None = None
    bind_id: int | str | None = None
    flow_in: bool | None = None
    flow_out: bool | None = None
    args: Raw = ABSENT


class OddEvent(WholeEvent, gc=False):
    """An event with fields that are unknown, or of an unusual type. Those are in `rest`."""

    rest: dict[str, Raw] = {}


class EventBatch(NamedTuple):
    """Consecutive events of a trace."""

    events: list[WholeEvent]
    #: Which of them are GPU events, and the row of each among the GPU events of all processes.
    gpu_indexes: list[int]
    gpu_rows: Ints
    #: How much later their times are than those of the trace's columns.
    shift: int = 0


to_json = msgspec.json.encode
_events = msgspec.json.Decoder(list[WholeEvent]).decode
_event = msgspec.json.Decoder(WholeEvent).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_micros = msgspec.json.Decoder(list[Micros]).decode
_NEGATIVE = Raw(b"-1")


def decode(data: bytes) -> list[WholeEvent]:
    """One event per element of the JSON array. An element that is no object gives one with no fields."""
    try:
        return _events(data)
    except msgspec.ValidationError:
        return [_lenient(raw) for raw in msgspec.json.decode(data, type=list[Raw])]


def encode(events: list[WholeEvent]) -> bytes:
    """A JSON array."""
    if OddEvent not in set(map(type, events)):
        return to_json(events)
    flat = [_flatten(event) if isinstance(event, OddEvent) else event for event in events]
    return to_json([event for event in flat if event != {}])


def id_of(value: TrackId | None) -> TrackId:
    """A `pid` or `tid` as the reader takes it."""
    return 0 if value is None else track_id(value)


def track_of(event: WholeEvent) -> tuple[TrackId, TrackId]:
    return id_of(event.pid), id_of(event.tid)


def members(value: Raw | bytes) -> dict[str, Raw]:
    """The members of a JSON object; none for any other value."""
    try:
        return _members(value)
    except ValueError:
        return {}


def times(values: list[Raw]) -> Ints:
    """Exact nanoseconds. Where a value is absent or is no time, the result is negative."""
    try:
        return nanoseconds(np.array(_micros(to_json([value or _NEGATIVE for value in values])), np.float64))
    except ValueError:
        return ints(map(parse_time, values))


class PairMatcher:
    """Holds each beginning back until its end has come."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, ...], list[WholeEvent]] = {}
        self.any_met = False

    def match(self, events: Iterable[WholeEvent]) -> Iterator[tuple[WholeEvent, WholeEvent | None]]:
        """Each pair, and each other event with None."""
        for event in events:
            self.any_met |= event.ph in ("B", "b", "E", "e")
            if event.ph in ("B", "b"):
                event.ts, event.args = event.ts.copy(), event.args.copy() or ABSENT  # else they keep their chunk alive
                self._open.setdefault(_pair_key(event), []).append(event)
            elif event.ph in ("E", "e") and (stack := self._open.get(_pair_key(event))):
                yield stack.pop(), event
            else:
                yield event, None

    def unfinished(self) -> list[WholeEvent]:
        return [event for stack in self._open.values() for event in stack]


def joined(begin: WholeEvent, end: WholeEvent) -> WholeEvent:
    """The complete event that a pair stands for."""
    start, stop = parse_time(begin.ts), parse_time(end.ts)
    duration = ABSENT if NO_TIME in (start, stop) else Raw(format_time(stop - start))
    args = Raw(to_json(members(begin.args) | late)) if (late := members(end.args)) else begin.args
    return msgspec.structs.replace(begin, ph="X", dur=duration, args=args)


def _pair_key(event: WholeEvent) -> tuple[str, ...]:
    place = (event.tid,) if event.ph in ("B", "E") else (event.cat, event.id)
    return tuple(map(str, (event.pid, *place)))


def _lenient(raw: Raw) -> WholeEvent:
    try:
        return _event(raw)
    except ValueError:
        event = OddEvent()
    for key, value in members(raw).items():
        try:
            setattr(event, key, getattr(_event(to_json({key: value})), key))
        except ValueError:
            event.rest[key] = value
    return event


def _flatten(event: OddEvent) -> dict[str, Any]:
    fields = {key: getattr(event, key) for key in WholeEvent.__struct_fields__}
    known = {key: value for key, value in fields.items() if value is not None and value is not ABSENT}
    return known | {key: value for key, value in event.rest.items() if key not in known}


class GpuPositions:
    def __init__(self, position: Ints, pair_ends: dict[int, int]) -> None:
        """`position` is each GPU event's place among all the events of the file."""
        rows = np.arange(len(position), dtype=np.int32)
        if pair_ends:
            paired = rows[np.isin(position, list(pair_ends))]
            position = np.append(position, ints(pair_ends[begin] for begin in position[paired].tolist()))
            rows = np.append(rows, paired)
        order = np.argsort(position, kind="stable")
        self._position, self._rows = position[order].astype(np.int64), rows[order]
        self._seen = 0

    def seek(self, position: int) -> None:
        self._seen = position

    def advance(self, count: int) -> tuple[list[int], Ints]:
        """The indexes of the GPU events among the next `count` events, and their rows. Both ends of a pair count."""
        first, self._seen = self._seen, self._seen + count
        low, high = self._position.searchsorted((first, self._seen))
        return (self._position[low:high] - first).tolist(), self._rows[low:high]
