"""Writes a trace as Perfetto protobuf packets.

Events go to a spool file as they come, in units: a slice's beginning, the flows that start or end on it, and its end.
Once all are known, the tracks and interned strings are written, then the units, a few of them in another order.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import msgspec
import numpy as np
from msgspec import Raw

from trace_tools.annotate.events import (
    ABSENT,
    FLOW_PHASES,
    OddEvent,
    PairMatcher,
    WholeEvent,
    decode,
    id_of,
    joined,
    members,
    times,
)
from trace_tools.annotate.pftrace import wire
from trace_tools.annotate.pftrace.fields import ProtoTracks, RepeatedFields
from trace_tools.annotate.spans import first_fit
from trace_tools.read.pftrace.fields import KEY_PREFIX, Origin
from trace_tools.read.pftrace.schema import Trace, TracePacket
from trace_tools.util.arrays import Bools, Column, Ints, ints, windows

_BATCH = 2048
_COPY = 1 << 20
#: The phases that need no simplifying first.
_DIRECT = {"X", "i", *FLOW_PHASES}
#: Kept on the instant that stands for a counter event with odd values, to turn it back.
_WAS_A_COUNTER = {"ph": Raw(b'"C"'), "s": Raw(b"null")}
_PHASES: dict[str | None, int] = {phase: ord(phase) for phase in ("X", *FLOW_PHASES)}


class ProtoWriter:
    float_times = False
    can_branch = True

    def __init__(self, file: BinaryIO, spool: BinaryIO, keys: Mapping[str, bytes]) -> None:
        self._file = file
        self._spool = spool
        self._keys = keys
        self._fields = RepeatedFields()
        self._tracks = ProtoTracks()
        self._pairs = PairMatcher()
        self._held: list[WholeEvent] = []
        self._track, self._start, self._duration, self._size = Column(), Column(np.int64), Column(np.int32), Column()

    def write(self, events: list[WholeEvent]) -> None:
        if not _DIRECT.issuperset([event.ph for event in events]):
            events = list(self._simplified(events))
        self._held += events
        if len(self._held) >= _BATCH:
            # The flows of the last slice may be yet to come.
            last = next((n for n in range(len(self._held) - 1, 0, -1) if self._held[n].ph not in FLOW_PHASES), None)
            self._spool_units(self._held[:last])
            del self._held[:last]

    def write_text(self, array: bytes) -> None:
        self.write(decode(array))

    def finish(self, keys: Mapping[str, bytes]) -> None:
        self._spool_units(self._held + self._pairs.unfinished())
        moved, uuids = self._rearranged()
        self._file.writelines(trace.SerializeToString() for trace in self._preamble({**self._keys, **keys}))
        size = self._size.finish()
        end = np.cumsum(size, dtype=np.int64)
        self._spool.seek(0)
        for unit in np.sort(moved).tolist():
            self._copy(int(end[unit] - size[unit]) - self._spool.tell())
            self._spool.seek(int(end[unit]))
        self._copy(int(end[-1] if len(end) else 0) - self._spool.tell())
        for unit, uuid in zip(moved.tolist(), uuids, strict=True):
            self._spool.seek(int(end[unit] - size[unit]))
            data = self._spool.read(int(size[unit]))
            self._file.write(_on_track(data, uuid) if uuid else data)

    def branch(self, batches: Iterable[list[WholeEvent]], file: BinaryIO) -> Any:
        other = ProtoWriter(file, file, {})
        for events in batches:
            other.write(events)
        other._spool_units(other._held)
        columns = [column.finish() for column in (other._track, other._start, other._duration, other._size)]
        return None if other._pairs.any_met else (other._fields.tables(), other._tracks.table(), columns)

    def graft(self, file: BinaryIO, branch: Any) -> bool:
        if branch is None:
            return False
        strings, tracks, (track, start, duration, size) = branch
        self._spool_units(self._held)
        self._held = []
        if not self._fields.adopt(strings) or (numbers := self._tracks.adopt(tracks)) is None:
            return False
        self._track.extend(np.array(numbers, np.int32)[track])
        self._start.extend(start)
        self._duration.extend(duration)
        self._size.extend(size)
        shutil.copyfileobj(file, self._spool, _COPY)
        return True

    def _simplified(self, events: list[WholeEvent]) -> Iterator[WholeEvent]:
        """Without metadata and pairs, and with a counter event per value, which is put in `dur`."""
        for event, end in self._pairs.match(events):
            if end is not None:
                whole = joined(event, end)
                if event.ph == "b":
                    whole.tid, whole.id = event.cat or "async", None
                yield whole
            elif event.ph == "C" and (values := _counter_values(event)):
                for key, value in values.items():
                    origin: Any = Origin(id_of(event.pid), id_of(event.tid), (event.name or "", key))
                    yield WholeEvent("C", tid=origin, ts=event.ts, dur=value)
            elif event.ph == "C":
                yield OddEvent(
                    "i", event.cat, event.name, event.pid, event.tid, event.ts, args=event.args, rest=_WAS_A_COUNTER
                )
            elif event != OddEvent() and not (event.ph == "M" and self._tracks.note(event)):
                yield event

    def _spool_units(self, events: list[WholeEvent]) -> None:
        if not events:
            return
        fields, numbers = self._fields, self._tracks.numbers
        track = ints([numbers[event.pid, event.tid] for event in events])
        uuid = ints(self._tracks.uuid)[track]
        start = times([event.ts for event in events])
        phase = np.frombuffer(bytes([_PHASES.get(event.ph, 0) for event in events]), np.int8)
        is_slice = phase == ord("X")
        duration = np.where(is_slice, times([event.dur for event in events]), -1)
        unfit = (start < 0) | is_slice & (duration < 0)
        is_flow = (phase > 0) & ~is_slice & ~unfit
        is_slice &= ~unfit
        start, duration = np.maximum(start, 0), np.where(is_slice, duration, -1)
        first, owner, closes = _units(track, start, is_slice, is_flow)

        with_args = ints([row for row, event in enumerate(events) if event.args])
        templates, serials = fields.args([event.args for event in events if event.args])
        # A row per event: its head, title, repeated args, serial args, anything else, and the end of a slice.
        pieces = np.full((len(events), 5 + len(serials)), b"", object)
        titles, extras = self._titles(events, phase, is_flow, unfit)
        pieces[:, 1], pieces[with_args, 2], pieces[:, -2] = titles, _objects(templates), extras
        size = ints(map(len, titles)) + ints(map(len, extras))
        size[with_args] += ints(map(len, templates))
        for column, (rows, encoded, lengths) in enumerate(serials, 3):
            pieces[with_args[rows], column] = encoded
            size[with_args[rows]] += lengths
        pieces[:, 0], head_size = wire.heads(start, uuid, size)
        pieces[closes, -1], end_size = wire.ends((start + duration)[owner[closes]], uuid[closes])
        self._spool.write(b"".join(filter(None, pieces.ravel().tolist())))
        self._track.extend(track[first])
        self._start.extend(start[first])
        self._duration.extend(duration[first])
        self._size.extend(np.add.reduceat(size + head_size + end_size * closes, first))

    def _titles(
        self, events: list[WholeEvent], phase: Ints, is_flow: Bools, unfit: Bools
    ) -> tuple[wire.Pieces, wire.Pieces]:
        """Each event's type, name and category; and what else it has besides times and args."""
        fields = self._fields
        known = fields.titles
        titles = _objects([known[event.ph, event.cat, event.name] for event in events])
        extras = np.full(len(events), b"", object)
        special = unfit | (phase == 0)
        special[[row for row, event in enumerate(events) if event.bind_id or type(event) is OddEvent]] = True

        rows = np.flatnonzero(is_flow & ~special)
        flows = [events[row] for row in rows.tolist()]
        limit = wire.FLOW_LIMIT
        numbers = ints([e.id if type(e.id) is int and 0 <= e.id < limit else -1 for e in flows])
        extras[rows] = wire.flows(phase[rows], ints([event.bp == "e" for event in flows]), numbers)
        special[rows[numbers < 0]] = True

        for row in np.flatnonzero(special).tolist():
            event = events[row]
            kept: dict[str, Any] = {}
            if event.ph != "C" and (unfit[row] or event.ph not in (*_DIRECT, "B")):
                event, kept = _as_instant(event)
                titles[row] = known[event.ph, event.cat, event.name]
            extras[row] = fields.extra(event, kept)
        return titles, extras

    def _rearranged(self) -> tuple[Ints, list[int]]:
        """The units to write last, in order, and for each the uuid of its new track, or 0."""
        track, start, duration = self._track.finish(), self._start.finish(), self._duration.finish()
        found = []
        for number in sorted(np.unique(track).tolist(), key=self._tracks.uuid.__getitem__):
            here = track == number
            rows, lanes = rearrange(start[here], duration[here])
            uuids = ints([0, *(self._tracks.lane(number, lane + 1) for lane in range(lanes.max(initial=0)))])
            found.append(np.stack((np.flatnonzero(here)[rows], uuids[lanes])))
        units, uuids = np.concatenate([np.zeros((2, 0), np.int64), *found], axis=1)
        order = np.argsort(uuids > 0, kind="stable")
        return units[order], uuids[order].tolist()

    def _preamble(self, keys: Mapping[str, bytes]) -> Iterator[Any]:
        def packet(**fields: Any) -> Any:
            return Trace(packet=[TracePacket(trusted_packet_sequence_id=wire.SEQUENCE, **fields)])

        yield packet(sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED, first_packet_on_sequence=True)
        for descriptor in self._tracks.descriptors():
            yield packet(track_descriptor=descriptor)
        for key, value in keys.items():
            yield packet(chrome_events={"metadata": [{"name": KEY_PREFIX + key, "string_value": value.decode()}]})
        for data in self._fields.interned():
            yield packet(interned_data=data)

    def _copy(self, size: int) -> None:
        for done in range(0, size, _COPY):
            self._file.write(self._spool.read(min(_COPY, size - done)))


def _objects(items: list[bytes]) -> wire.Pieces:
    return np.fromiter(items, object, len(items))


def _units(track: Ints, start: Ints, is_slice: Bools, is_flow: Bools) -> tuple[Ints, Ints, Bools]:
    """The first row of each unit; for each row, its unit's first; and the rows that a slice's end must follow.

    Flows join the event before them if they have its track and its start. For the rows `slice flow slice`, that
    gives the first rows 0 and 2, and an end after rows 1 and 2.
    """
    begins = ~is_flow
    begins[0] = True
    begins[1:] |= (track[1:] != track[:-1]) | (start[1:] != start[:-1])
    first = np.flatnonzero(begins)
    owner = first[np.cumsum(begins) - 1]
    return first, owner, np.append(begins[1:], True) & is_slice[owner]


def _as_instant(event: WholeEvent) -> tuple[WholeEvent, dict[str, Any]]:
    """For an event that protobuf cannot express: an instant, and the fields that turn it back."""
    kept = {"ph": event.ph, "ts": event.ts or None, "s": event.s}
    others = {key: getattr(event, key) for key in ("dur", "id", "bp")}
    kept |= {key: value for key, value in others.items() if value is not None and value is not ABSENT}
    return msgspec.structs.replace(event, ph="i", s=None), kept


def _counter_values(event: WholeEvent) -> dict[str, Raw]:
    """None unless all are numbers and the time is sound."""
    try:
        msgspec.json.decode(event.args, type=dict[str, float])
    except ValueError:
        return {}
    return members(event.args) if times([event.ts])[0] >= 0 else {}


def _on_track(data: bytes, uuid: int) -> bytes:
    trace = Trace.FromString(data)
    for packet in trace.packet:
        packet.track_event.track_uuid = uuid
    moved: bytes = trace.SerializeToString()
    return moved


# Which events of a protobuf track cannot stay where the input had them.
#
# Protobuf has no complete events, only beginnings and ends, which Perfetto sorts by time and then by their place in the
# file. So two slices that partly overlap would swap their ends, as would two that meet at one time in the wrong order.


def rearrange(start: Ints, duration: Ints) -> tuple[Ints, Ints]:
    """For one track's events in file order: those to write last, in the order to write them, and the lane of each.

    An event that is no slice has the duration -1.
    """
    order = np.lexsort((-duration, start)).astype(np.int32)
    start, duration = start[order], duration[order]
    crossing = _crossing(start, duration)
    moved = order[crossing]
    lanes = first_fit(np.zeros(len(moved), np.int8), start[crossing], start[crossing] + duration[crossing]) + 1
    if len(moved):
        order, start, duration = (np.delete(column, crossing) for column in (order, start, duration))
    late = order[_late(order, start, duration)]
    return np.append(late, moved), np.append(np.zeros(len(late), np.int32), lanes)


def _crossing(start: Ints, duration: Ints) -> Ints:
    """The slices that begin inside another one and end after it."""
    found = []
    stack = [np.iinfo(np.int64).max]
    for window in windows(len(start)):
        rows = np.flatnonzero(duration[window] > 0) + window.start
        begins, ends = start[rows], start[rows] + duration[rows]
        for row, begin, end in zip(rows.tolist(), begins.tolist(), ends.tolist(), strict=True):
            while stack[-1] <= begin:
                stack.pop()
            if end <= stack[-1]:
                stack.append(end)
            else:
                found.append(row)
    return np.array(found, np.int64)


def _late(position: Ints, start: Ints, duration: Ints) -> Ints:
    """The events that are ahead, in the file, of one that must precede them; and all that must in turn follow those.

    The events are by start, and `position` is where each is in the file. If the file has 5-9 before 0-5, Perfetto would
    meet the beginning at 5 before the end at 5, and close the wrong slice. So 5-9 is late.
    """
    count = len(start)
    with_next = np.append(start[1:] == start[:-1], False)
    at_end = np.full(count, -1, np.int32)  # the first event to begin where this one ends
    for window in windows(count):
        end = start[window] + duration[window]
        at = np.minimum(start.searchsorted(end), count - 1)
        at_end[window] = np.where((start[at] == end) & (duration[window] > 0), at, -1)
    pending: list[int] = (np.flatnonzero(with_next[:-1] & (position[:-1] > position[1:])) + 1).tolist()
    pending += at_end[(at_end >= 0) & (position > position[at_end])].tolist()
    late = np.zeros(count, bool)
    while pending:
        row = pending.pop()
        if row >= 0 and not late[row]:
            late[row] = True
            pending += (row + 1 if with_next[row] else -1, int(at_end[row]))
    return np.flatnonzero(late)
