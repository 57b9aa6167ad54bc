"""What a protobuf trace's events depend on: its tracks, and the strings that each of its writers has interned."""

from __future__ import annotations

import copy
import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from trace_tools.model.trace import TrackId
from trace_tools.read.contract import Key
from trace_tools.read.foreign import RECORD
from trace_tools.read.kineto.repair import too_deep
from trace_tools.read.pftrace.fields import KEY_PREFIX, Origin
from trace_tools.read.pftrace.schema import TracePacket
from trace_tools.read.pftrace.wire import Malformed
from trace_tools.util.errors import InputError

#: Tracks with no number of their own are numbered from here, above any real process, thread or stream.
_MADE_UP = 1 << 30
_NUMBERED = re.compile(r"(?:thread|stream) (\d{1,9})\b")
#: `annotate` writes a GPU's process as a plain group, with its labels and its name in one text.
_GPU_GROUP = re.compile(r"(?P<labels>GPU \d[^(]*) \((?P<name>.*)\)", re.DOTALL)


class TrackPlace(NamedTuple):
    pid: TrackId
    tid: TrackId
    #: `"pid":...,"tid":...`
    place: bytes
    counter: tuple[str, str]


def text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


class TrackPlaces(dict[int, TrackPlace]):
    """By uuid. A track is worked out when it is first used, as a descriptor may come before its parent's."""

    def __init__(self) -> None:
        self.descriptors: dict[int, Any] = {}
        self._tids: dict[tuple[TrackId, object], int] = {}
        self._taken: set[tuple[TrackId, int]] = set()
        self._made_up = _MADE_UP

    def describe(self, descriptor: Any) -> None:
        known = self.descriptors.setdefault(descriptor.uuid, type(descriptor)())
        known.MergeFrom(descriptor)

    def __missing__(self, uuid: int) -> TrackPlace:
        descriptor = self.descriptors.get(uuid)
        name = text(descriptor.name or descriptor.static_name) if descriptor else ""
        counter = None
        if descriptor and (origin := _origin(descriptor)):
            pid, tid, counter = origin.pid, 0 if origin.tid is None else origin.tid, origin.counter
        elif descriptor and descriptor.HasField("thread"):
            pid, tid = descriptor.thread.pid, descriptor.thread.tid
            self._taken.add((descriptor.thread.pid, descriptor.thread.tid))
        else:
            pid = self._pid(uuid)
            # Siblings that name the same thread or stream are its lanes.
            tid = self._tid(pid, (descriptor.parent_uuid, name) if descriptor and _NUMBERED.match(name) else uuid, name)
        place = msgspec.json.encode({"pid": pid, "tid": tid})[1:-1]
        track = self[uuid] = TrackPlace(pid, tid, place, counter or (name, "value"))
        return track

    def metadata(self) -> list[bytes]:
        """The events that name and order the processes and threads."""
        found: dict[tuple[str, TrackId, TrackId], dict[str, Any]] = {}
        for uuid, descriptor in self.descriptors.items():
            if descriptor.HasField("counter"):
                continue
            origin = _origin(descriptor)
            process, thread = descriptor.process, descriptor.thread
            name = text(thread.thread_name or process.process_name or descriptor.name or descriptor.static_name)
            if origin:
                is_process = origin.tid is None
            else:
                is_root = descriptor.parent_uuid not in self.descriptors and not descriptor.HasField("thread")
                is_process = is_root or descriptor.HasField("process")
            kind = "process" if is_process else "thread"
            place = (origin.pid if origin else self._pid(uuid), 0) if is_process else self[uuid][:2]
            if origin and is_process and (gpu := _GPU_GROUP.fullmatch(name)):
                name = gpu["name"]
                found.setdefault(("process_labels", *place), {"labels": gpu["labels"]})
            if name:
                found.setdefault((f"{kind}_name", *place), {"name": name})
            if process.process_labels:
                found.setdefault(("process_labels", *place), {"labels": ",".join(map(text, process.process_labels))})
            if descriptor.HasField("sibling_order_rank"):
                found.setdefault((f"{kind}_sort_index", *place), {"sort_index": descriptor.sibling_order_rank})
        return [
            msgspec.json.encode({"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args})
            for (name, pid, tid), args in found.items()
        ]

    def _pid(self, uuid: int) -> TrackId:
        seen = set()
        while (descriptor := self.descriptors.get(uuid)) and uuid not in seen:
            for owner in ("process", "thread"):
                if descriptor.HasField(owner):
                    return int(getattr(descriptor, owner).pid)
            if descriptor.parent_uuid not in self.descriptors:
                break
            seen.add(uuid)
            uuid = descriptor.parent_uuid
        return self._tid("", uuid, "")

    def _tid(self, pid: TrackId, key: object, name: str) -> int:
        if (pid, key) not in self._tids:
            numbered = _NUMBERED.match(name)
            if numbered and (pid, int(numbered[1])) not in self._taken:
                number = int(numbered[1])
            else:
                number = self._made_up = self._made_up + 1
            self._tids[pid, key] = number
            self._taken.add((pid, number))
        return self._tids[pid, key]


def _origin(descriptor: Any) -> Origin | None:
    try:
        return msgspec.json.decode(descriptor.description, type=Origin)
    except ValueError:
        return None


_FIRST_PRIVATE_CLOCK = 64
_MAX_CACHED = 1 << 15
_encode = msgspec.json.encode


class WriterState:
    """What the packets of one writer have interned so far, as JSON, and its defaults."""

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

    def category(self, event: Any) -> str:
        return ",".join([self.categories.get(iid, "") for iid in event.category_iids] or map(text, event.categories))

    def title(self, event: Any) -> bytes:
        name = self.names.get(event.name_iid) or _string(event.name)
        category = self.category(event)
        return b'"cat":%s,"name":%s' % (_encode(category), name) if category else b'"name":' + name

    def key(self, annotation: Any) -> bytes:
        return self.keys.get(annotation.name_iid) or _string(annotation.name)

    def members(self, annotations: Any) -> list[bytes]:
        if len(self._members) > _MAX_CACHED:
            self._members.clear()
        known, members = self._members, []
        for annotation in annotations:
            key = annotation.SerializeToString()
            if (member := known.get(key)) is None:
                member = known[key] = self.key(annotation) + b":" + self._value(annotation)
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
        return _string(value) if kind == "string_value" else json_number(value)


class FileState:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.tracks = TrackPlaces()
        #: By `trusted_packet_sequence_id`. A writer that starts afresh or changes its defaults gets a new object.
        self.writers: dict[int, WriterState] = defaultdict(WriterState)
        #: The top-level keys that nobody has taken yet.
        self.keys: list[Key] = []

    def note(self, packet: Any) -> WriterState:
        """Takes in what a packet says besides its event, and returns the state of its writer."""
        number = packet.trusted_packet_sequence_id
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED or packet.incremental_state_cleared:
            self.writers.pop(number, None)
        writer = self.writers[number]
        if packet.HasField("trace_packet_defaults"):
            writer = self.writers[number] = copy.copy(writer)
            writer.track = packet.trace_packet_defaults.track_event_defaults.track_uuid
            writer.clock = packet.trace_packet_defaults.timestamp_clock_id
        if packet.HasField("interned_data"):
            writer.intern(packet.interned_data)
        kind = packet.WhichOneof("data")
        if kind == "track_descriptor":
            self.tracks.describe(packet.track_descriptor)
        elif kind == "chrome_events":
            for entry in packet.chrome_events.metadata:
                if (name := text(entry.name)).startswith(KEY_PREFIX):
                    self.keys.append(Key(name.removeprefix(KEY_PREFIX), _json(entry.string_value)))
        return writer

    def take_keys(self) -> list[Key]:
        keys, self.keys = self.keys, []
        return keys

    def check_clock(self, clock: int) -> None:
        if clock >= _FIRST_PRIVATE_CLOCK:
            raise InputError(self._origin, "this Perfetto trace is timed by a clock of its own", RECORD)

    def check_has_tracks(self) -> None:
        if not self.tracks and not self.tracks.descriptors:
            raise InputError(self._origin, "this Perfetto trace has no track events, so no kernels", RECORD)


def parse(message: Any, data: bytes) -> Any:
    try:
        return message.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise Malformed from None


def _string(value: str | bytes) -> bytes:
    return _encode(text(value))


def json_number(value: float) -> bytes:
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
