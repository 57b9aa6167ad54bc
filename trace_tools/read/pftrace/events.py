"""Turns protobuf packets into the events and top-level keys of a JSON trace."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from trace_tools.util.errors import InputError

from ..foreign import RECORD
from ..kineto.events import format_time
from ..kineto.nesting import too_deep
from ..pieces import Key
from .schema import TracePacket, TrackEvent
from .tracks import Tracks, text

#: Begins the name of a metadata entry that holds a top-level key, with its value as JSON.
KEY_PREFIX = "json:"
#: The annotation that holds, as a JSON object, those fields of an event that protobuf has no place for.
FIELDS = "graphlabel.fields"

_FIELDS_MEMBER = b'"%s":' % FIELDS.encode()
_FIRST_PRIVATE_CLOCK = 64
_MAX_CACHED = 1 << 15
_BATCH = 2048
_TYPE_OF_PHASE = {"B": TrackEvent.TYPE_SLICE_BEGIN, "E": TrackEvent.TYPE_SLICE_END}
_encode = msgspec.json.encode


class _Sequence:
    """What the packets of one writer have interned so far, as JSON."""

    def __init__(self) -> None:
        self.names: dict[int, bytes] = {}
        self.categories: dict[int, str] = {}
        self.keys: dict[int, bytes] = {}
        self.strings: dict[int, bytes] = {}
        self.track = 0
        self.clock = 0
        self._members: dict[bytes, bytes] = {}

    def intern(self, data: Any) -> None:
        self.names.update((item.iid, _string(item.name)) for item in data.event_names)
        self.categories.update((item.iid, text(item.name)) for item in data.event_categories)
        self.keys.update((item.iid, _string(item.name)) for item in data.debug_annotation_names)
        self.strings.update((item.iid, _string(item.str)) for item in data.debug_annotation_string_values)

    def title(self, event: Any) -> bytes:
        name = self.names.get(event.name_iid) or _string(event.name)
        categories = [self.categories.get(iid, "") for iid in event.category_iids] or map(text, event.categories)
        category = ",".join(categories)
        return b'"cat":%s,"name":%s' % (_encode(category), name) if category else b'"name":' + name

    def members(self, annotations: Any) -> list[bytes]:
        if len(self._members) > _MAX_CACHED:
            self._members.clear()
        known, members = self._members, []
        for annotation in annotations:
            key = annotation.SerializeToString()
            if (member := known.get(key)) is None:
                name = self.keys.get(annotation.name_iid) or _string(annotation.name)
                member = known[key] = name + b":" + self._value(annotation)
            members.append(member)
        return members

    def _value(self, annotation: Any) -> bytes:
        kind = annotation.WhichOneof("value")
        if kind is None:
            if annotation.dict_entries:
                return b"{%s}" % b",".join(self.members(annotation.dict_entries))
            items = list(map(self._value, annotation.array_values))
            return b"[%s]" % b",".join(items) if items else b"null"
        value = getattr(annotation, kind)
        if kind == "string_value_iid":
            return self.strings.get(value, b'""')
        if kind == "legacy_json_value":
            return _json(value)
        if kind == "nested_value":
            return _encode(_nested(value))
        return _string(value) if kind == "string_value" else _number(value)


class Translator:
    def __init__(self, origin: str, warnings: Counter[str]) -> None:
        self._origin = origin
        self._warnings = warnings
        self._tracks = Tracks()
        self._sequences: dict[int, _Sequence] = defaultdict(_Sequence)
        #: By track, the slices that have begun: start, title, args, other fields, and the events to follow it.
        self._open: dict[int, list[tuple[int, bytes, list[bytes], bytes, list[bytes]]]] = defaultdict(list)
        self._flows: dict[int, list[tuple[int, bytes, bool]]] = defaultdict(list)

    @property
    def has_tracks(self) -> bool:
        return bool(self._tracks or self._tracks.descriptors)

    def translate(self, packets: Iterable[Any]) -> tuple[list[Key], list[bytes]]:
        keys: list[Key] = []
        events: list[bytes] = []
        for packet in packets:
            number = packet.trusted_packet_sequence_id
            if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED or packet.incremental_state_cleared:
                self._sequences.pop(number, None)
            sequence = self._sequences[number]
            if packet.HasField("interned_data"):
                sequence.intern(packet.interned_data)
            if packet.HasField("trace_packet_defaults"):
                sequence.track = packet.trace_packet_defaults.track_event_defaults.track_uuid
                sequence.clock = packet.trace_packet_defaults.timestamp_clock_id
            kind = packet.WhichOneof("data")
            if kind == "track_event":
                if (packet.timestamp_clock_id or sequence.clock) >= _FIRST_PRIVATE_CLOCK:
                    raise InputError(self._origin, "this Perfetto trace is timed by a clock of its own", RECORD)
                self._event(packet.track_event, packet.timestamp, sequence, events)
            elif kind == "track_descriptor":
                self._tracks.describe(packet.track_descriptor)
            elif kind == "chrome_events":
                for entry in packet.chrome_events.metadata:
                    if (name := text(entry.name)).startswith(KEY_PREFIX):
                        keys.append(Key(name.removeprefix(KEY_PREFIX), _json(entry.string_value)))
        return keys, events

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

    def _event(self, event: Any, time: int, sequence: _Sequence, events: list[bytes]) -> None:
        uuid = event.track_uuid or sequence.track
        track, stack = self._tracks[uuid], self._open[uuid]
        phase = "" if event.type else chr(event.legacy_event.phase & 0x7F)
        kind = event.type or _TYPE_OF_PHASE.get(phase)
        args, fields = sequence.members(event.debug_annotations), b""
        if args and args[-1].startswith(_FIELDS_MEMBER):
            fields = args.pop().removeprefix(_FIELDS_MEMBER)
        if event.flow_ids or event.terminating_flow_ids:
            at = stack[-1][0] if kind == TrackEvent.TYPE_SLICE_END and stack else time
            for numbers, terminates in ((event.flow_ids, False), (event.terminating_flow_ids, True)):
                for number in numbers:
                    self._flows[number].append((at, track.place, terminates))

        followers: list[bytes] = []
        if kind == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append((time, sequence.title(event), args, fields, followers))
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
            member = _encode(key) + b":" + _number(value)
            made = _event(b"C", b'"name":' + _encode(name), track.place, time, b"", [member])
        elif phase in ("s", "t", "f"):
            legacy = event.legacy_event
            number = legacy.unscoped_id or legacy.global_id or legacy.local_id
            rest = b',"id":%d%s' % (number, b',"bp":"e"' * legacy.bind_to_enclosing)
            made = _event(phase.encode(), sequence.title(event), track.place, time, rest, args, fields)
        elif phase == "X":
            duration = b',"dur":%d' % event.legacy_event.duration_us
            made = _event(b"X", sequence.title(event), track.place, time, duration, args, fields)
        else:
            made = _event(b"i", sequence.title(event), track.place, time, b',"s":"t"', args, fields)
        # A slice is known only at its end. What began with it waits for it: equal ranges nest in the file's order.
        (stack[-1][4] if stack and stack[-1][0] == time else events).extend((made, *followers))


def _event(
    phase: bytes, title: bytes, place: bytes, time: int, rest: bytes, args: Iterable[bytes] = (), fields: bytes = b""
) -> bytes:
    members = b',"args":{%s}' % b",".join(args) if args else b""
    event = b'{"ph":"%s",%s,%s,"ts":%s%s%s}' % (phase, title, place, format_time(time), rest, members)
    if not fields.startswith(b"{"):
        return event
    own, extra = (msgspec.json.decode(part, type=dict[str, msgspec.Raw]) for part in (event, fields))
    return _encode({key: value for key, value in (own | extra).items() if bytes(value) != b"null"})


def _string(value: str | bytes) -> bytes:
    return _encode(text(value))


def _number(value: float) -> bytes:
    return _encode(value if math.isfinite(value) else str(value))


def _json(value: str | bytes) -> bytes:
    """Text that should be JSON: as it is, or as a string if it is not."""
    data = text(value).encode().strip()
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return _string(value)
    return _string(value) if too_deep(data) else data


def _nested(value: Any) -> object:
    if value.nested_type == value.DICT:
        return dict(zip(map(text, value.dict_keys), map(_nested, value.dict_values), strict=False))
    if value.nested_type == value.ARRAY:
        return [_nested(item) for item in value.array_values]
    numbers = (getattr(value, name) for name in ("int_value", "double_value", "bool_value") if value.HasField(name))
    return next(numbers, text(value.string_value))
