"""Turns protobuf packets into the events and top-level keys of a JSON trace, one by one and leaving nothing out."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from trace_tools.read.contract import Chunk, Decode, Key, T
from trace_tools.read.kineto.events import format_time
from trace_tools.read.pftrace.fields import FIELDS
from trace_tools.read.pftrace.schema import Trace, TrackEvent
from trace_tools.read.pftrace.state import FileState, WriterState, json_number, parse
from trace_tools.read.pftrace.wire import damage_named, packet_blocks
from trace_tools.util.files import TraceFile

_FIELDS_MEMBER = b'"%s":' % FIELDS.encode()
_BATCH = 2048
_TYPE_OF_PHASE = {"B": TrackEvent.TYPE_SLICE_BEGIN, "E": TrackEvent.TYPE_SLICE_END}
_encode = msgspec.json.encode


def chrome_events(file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    state = FileState(file.name)
    translator = Translator(state, warnings)
    with damage_named(file.name):
        for block in packet_blocks(file, warnings):
            cuts = [0, *block.end[_BATCH - 1 : -1 : _BATCH].tolist(), int(block.end[-1])]
            for start, end in itertools.pairwise(cuts):
                events = translator.translate(parse(Trace, block.buffer.data[start:end]).packet)
                yield from state.take_keys()
                if events:
                    yield as_chunk(events, decode)
    state.check_has_tracks()
    for events in translator.finish():
        yield as_chunk(events, decode)


def as_chunk(events: list[bytes], decode: Decode[T]) -> Chunk[T]:
    data = b"[" + b",".join(events) + b"]"
    return Chunk(data, decode(data))


class Translator:
    def __init__(self, state: FileState, warnings: Counter[str]) -> None:
        self._state = state
        self._warnings = warnings
        self._tracks = state.tracks
        #: By track, the slices that have begun: start, title, args, other fields, and the events to follow it.
        self._open: dict[int, list[tuple[int, bytes, list[bytes], bytes, list[bytes]]]] = defaultdict(list)
        self._flows: dict[int, list[tuple[int, bytes, bool]]] = defaultdict(list)

    def translate(self, packets: Iterable[Any]) -> list[bytes]:
        events: list[bytes] = []
        for packet in packets:
            writer = self._state.note(packet)
            if packet.WhichOneof("data") == "track_event":
                self._state.check_clock(packet.timestamp_clock_id or writer.clock)
                self.add_event(packet.track_event, packet.timestamp, writer, events)
        return events

    def finish(self) -> Iterator[list[bytes]]:
        """The events that only the whole file settles."""
        events: list[bytes] = []
        for uuid, stack in self._open.items():
            for start, title, args, fields, followers in stack:
                events += [_event(b"B", title, self._tracks[uuid].place, start, b"", args, fields), *followers]
        for number, points in self._flows.items():
            points.sort(key=lambda point: point[0])
            begun = False
            for index, (time, place, terminates) in enumerate(points):
                last = terminates or index == len(points) - 1
                if begun or not last:
                    phase = b"s" if not begun else b"f" if last else b"t"
                    rest = b',"id":%d%s' % (number, b',"bp":"e"' * (phase == b"f"))
                    events.append(_event(phase, b'"cat":"flow","name":"flow"', place, time, rest))
                begun = not last
            if len(events) > _BATCH:
                yield events
                events = []
        yield events + self._tracks.metadata()

    def add_event(self, event: Any, time: int, writer: WriterState, events: list[bytes]) -> None:
        uuid = event.track_uuid or writer.track
        track, stack = self._tracks[uuid], self._open[uuid]
        phase = "" if event.type else chr(event.legacy_event.phase & 0x7F)
        kind = event.type or _TYPE_OF_PHASE.get(phase)
        args, fields = _args_and_fields(event, writer)
        if event.flow_ids or event.terminating_flow_ids:
            at = stack[-1][0] if kind == TrackEvent.TYPE_SLICE_END and stack else time
            for numbers, terminates in ((event.flow_ids, False), (event.terminating_flow_ids, True)):
                for number in numbers:
                    self._flows[number].append((at, track.place, terminates))

        followers: list[bytes] = []
        if kind == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append((time, writer.title(event), args, fields, followers))
            return
        if kind == TrackEvent.TYPE_SLICE_END:
            if not stack:
                self._warnings["unreadable_event"] += 1
                return
            start, title, first_args, fields, followers = stack.pop()
            duration, time = b',"dur":' + format_time(time - start), start
            made = _event(b"X", title, track.place, start, duration, first_args + args, fields)
        elif kind == TrackEvent.TYPE_COUNTER:
            name, key = track.counter
            value = event.double_counter_value if event.HasField("double_counter_value") else event.counter_value
            member = _encode(key) + b":" + json_number(value)
            made = _event(b"C", b'"name":' + _encode(name), track.place, time, b"", [member])
        elif phase in ("s", "t", "f"):
            legacy = event.legacy_event
            number = legacy.unscoped_id or legacy.global_id or legacy.local_id
            rest = b',"id":%d%s' % (number, b',"bp":"e"' * legacy.bind_to_enclosing)
            made = _event(phase.encode(), writer.title(event), track.place, time, rest, args, fields)
        elif phase == "X":
            duration = b',"dur":%d' % event.legacy_event.duration_us
            made = _event(b"X", writer.title(event), track.place, time, duration, args, fields)
        else:
            made = _event(b"i", writer.title(event), track.place, time, b',"s":"t"', args, fields)
        # A slice is known only at its end. What began with it waits for it: equal ranges nest in the file's order.
        (stack[-1][4] if stack and stack[-1][0] == time else events).extend((made, *followers))


def untimed_slice(event: Any, writer: WriterState, place: bytes) -> bytes:
    """The JSON event for the beginning of a slice, with 0 for its times."""
    return _event(b"X", writer.title(event), place, 0, b',"dur":0', *_args_and_fields(event, writer))


def _args_and_fields(event: Any, writer: WriterState) -> tuple[list[bytes], bytes]:
    args = writer.members(event.debug_annotations)
    has_fields = args and args[-1].startswith(_FIELDS_MEMBER)
    return (args[:-1], args[-1].removeprefix(_FIELDS_MEMBER)) if has_fields else (args, b"")


def _event(
    phase: bytes, title: bytes, place: bytes, time: int, rest: bytes, args: Iterable[bytes] = (), fields: bytes = b""
) -> bytes:
    members = b',"args":{%s}' % b",".join(args) if args else b""
    event = b'{"ph":"%s",%s,%s,"ts":%s%s%s}' % (phase, title, place, format_time(time), rest, members)
    if not fields.startswith(b"{"):
        return event
    own, extra = (msgspec.json.decode(part, type=dict[str, msgspec.Raw]) for part in (event, fields))
    return _encode({key: value for key, value in (own | extra).items() if bytes(value) != b"null"})
