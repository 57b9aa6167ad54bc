"""The parts of a protobuf trace that repeat, each serialised once: names, categories, args and tracks."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from trace_tools.annotate.events import FLOW_PHASES, OddEvent, WholeEvent, id_of, members, to_json
from trace_tools.annotate.pftrace import wire
from trace_tools.read.pftrace.fields import FIELDS, Origin
from trace_tools.read.pftrace.schema import DebugAnnotation, InternedData, TrackDescriptor, TrackEvent
from trace_tools.util.arrays import Interner, Ints, ints
from trace_tools.util.memo import Memo

#: The "serial" args, which differ between events that are otherwise alike. They are encoded in bulk, and the rest of
#: an event's args, its "template", is encoded once and cached.
_SERIAL = (
    *("External id", "external id", "correlation", "Ev Idx", "Sequence number", "Python id", "Python parent id"),
    *("graph node id", "gpu_time_ns", "replay"),
)
_FIELD_OF = {key: f"field{number}" for number, key in enumerate(_SERIAL)}
_Serials = msgspec.defstruct(
    "_Serials",
    [(field, int | None, 0) for field in _FIELD_OF.values()],
    rename={field: key for key, field in _FIELD_OF.items()},
    omit_defaults=True,
    gc=False,
)
_serials = msgspec.json.Decoder(list[_Serials]).decode  # type: ignore[valid-type]

_MAX_TEMPLATES = 1 << 14
_TYPES = {"X": TrackEvent.TYPE_SLICE_BEGIN, "B": TrackEvent.TYPE_SLICE_BEGIN, "C": TrackEvent.TYPE_COUNTER}


class HashNumbering(dict[str, int]):
    """Numbers strings from 1 by their hash, so that a file does not depend on the order in which they were met."""

    def __init__(self, bits: int) -> None:
        self._mask = (1 << bits) - 1
        self._used = {0}

    def __missing__(self, text: str) -> int:
        if len(self._used) > self._mask >> 2:
            self._mask = self._mask << 7 | 0x7F
        number = zlib.crc32(text.encode()) & self._mask
        while number in self._used:
            number += 1
        self._used.add(number)
        self[text] = number
        return number


class RepeatedFields:
    def __init__(self) -> None:
        self._categories, self._keys = HashNumbering(14), HashNumbering(14)
        self._names, self._strings = HashNumbering(27), HashNumbering(27)
        #: By `ph`, `cat` and `name`.
        self.titles = Memo(self._title, 1 << 16)
        self._annotations = Memo(self._annotation, _MAX_TEMPLATES)
        self._flow_events = Memo(_flow_event, _MAX_TEMPLATES)
        self._flows_on_slices = Memo(_flow_on_slice, _MAX_TEMPLATES)
        self._templates: dict[bytes, bytes] = {}

    def tables(self) -> list[dict[str, int]]:
        return [dict(table) for table in self._tables().values()]

    def adopt(self, tables: list[dict[str, int]]) -> bool:
        """Takes in the strings of another instance. Returns whether they have the same numbers here."""
        pairs = zip(self._tables().values(), tables, strict=True)
        return all(ours[text] == number for ours, theirs in pairs for text, number in theirs.items())

    def _tables(self) -> dict[str, HashNumbering]:
        return {
            "event_categories": self._categories,
            "event_names": self._names,
            "debug_annotation_names": self._keys,
            "debug_annotation_string_values": self._strings,
        }

    def interned(self) -> Iterator[Any]:
        """`InternedData` messages with every string that was used."""
        for field, table in self._tables().items():
            items = sorted((iid, text) for text, iid in table.items())
            for at in range(0, len(items), 1024):
                data = InternedData()
                for iid, text in items[at : at + 1024]:
                    value = {"str": text.encode()} if table is self._strings else {"name": text}
                    getattr(data, field).add(iid=iid, **value)
                yield data

    def args(self, args: list[Raw]) -> tuple[list[bytes], list[tuple[Ints, wire.Pieces, Ints]]]:
        """The annotations that repeat; and for each serial arg the rows that have it, its pieces and their lengths."""
        array = to_json(args)
        texts = list(map(b"".__add__, args))
        columns = _serial_columns(array)
        # A template's key is the args' text less the serial ones: `{"correlation": 7, "stream": 3}` and the same with
        # correlation 8 both become `{\0, "stream": 3}`. A spelling that is not foreseen only misses the cache.
        keys = np.array(texts, object)
        for key, rows, values in columns:
            spelling = b'"%s": ' % key.encode()
            if spelling not in texts[rows[0]]:
                spelling = spelling[:-1]
            needles = ((spelling + b"%d\0") * len(rows) % tuple(values.tolist())).split(b"\0")
            keys[rows] = list(map(bytes.replace, keys[rows].tolist(), needles, repeat(b"\0"), repeat(1)))

        known = self._templates if columns else {}
        if len(known) > _MAX_TEMPLATES:
            known.clear()
        templates: list[Any] = list(map(known.get, keys.tolist()))
        for row in [row for row, template in enumerate(templates) if template is None]:
            if keys[row] not in known:
                known[keys[row]] = self._template(texts[row], bool(columns))
            templates[row] = known[keys[row]]
        return templates, [(rows, *wire.int_annotations(self._keys[key], values)) for key, rows, values in columns]

    def extra(self, event: WholeEvent, fields: dict[str, Any]) -> bytes:
        """What a plain slice lacks: flows, a counter's value, and `fields`, for which protobuf has no place."""
        if event.ph == "C":
            value = msgspec.json.decode(event.dur)
            is_int = isinstance(value, int) and abs(value) < 1 << 63
            return _bytes(TrackEvent(counter_value=value) if is_int else TrackEvent(double_counter_value=value))
        if event.ph in FLOW_PHASES:
            link = self._flow_events[event.ph, event.id, event.bp == "e"]
        else:
            link = self._flows_on_slices[event.bind_id, event.flow_out] if event.flow_in or event.flow_out else b""
            if event.s not in (None, "t"):
                fields["s"] = event.s
        if isinstance(event, OddEvent):
            fields |= event.rest
        return link + self._annotations[FIELDS, to_json(fields)] if fields else link

    def _title(self, key: tuple[str | None, str | None, str | None]) -> bytes:
        phase, category, name = key
        event = TrackEvent()
        if phase not in FLOW_PHASES:
            event.type = _TYPES.get(phase or "", TrackEvent.TYPE_INSTANT)
        if category:
            event.category_iids.append(self._categories[category])
        if phase != "C":
            event.name_iid = self._names[name or ""]
        return _bytes(event)

    def _template(self, text: bytes, in_bulk: bool) -> bytes:
        args = {key: bytes(value) for key, value in members(text).items()}
        for key in _SERIAL if in_bulk else ():
            if (value := args.get(key, b"")).isdigit() and value != b"0":
                del args[key]
        return b"".join(map(self._annotations.__getitem__, args.items()))

    def _annotation(self, member: tuple[str, bytes]) -> bytes:
        key, text = member
        annotation = DebugAnnotation(name_iid=self._keys[key])
        try:
            value = None if text[:1] in b"[{" else msgspec.json.decode(text)
        except ValueError:
            value = None
        if isinstance(value, bool):
            annotation.bool_value = value
        elif isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
            setattr(annotation, "int_value" if value < 1 << 63 else "uint_value", value)
        elif isinstance(value, float):
            annotation.double_value = value
        elif isinstance(value, str):
            annotation.string_value_iid = self._strings[value]
        elif text != b"null":  # on which Perfetto crashes; an annotation with no value stands for it
            annotation.legacy_json_value = text.decode()
        return _bytes(TrackEvent(debug_annotations=[annotation]))


def _serial_columns(array: bytes) -> list[tuple[str, Ints, Ints]]:
    """Each serial arg that some of these args have above 0, with those rows and its values there."""
    columns = []
    try:
        decoded = _serials(array)
        present = to_json(decoded)
        for key, field in _FIELD_OF.items():
            if b'"%s"' % key.encode() in present:
                values = ints([value or 0 for value in map(attrgetter(field), decoded)])
                if len(rows := np.flatnonzero(values > 0)):
                    columns.append((key, rows, values[rows]))
    except (ValueError, OverflowError):
        return []
    return columns


def _flow_number(name: int | str | None) -> int:
    try:
        return (int(name, 16) if isinstance(name, str) else name or 0) % (1 << 64)  # as Perfetto reads it
    except ValueError:
        return zlib.crc32(str(name).encode())


def _flow_event(key: tuple[str, int | str | None, bool]) -> bytes:
    """For an end of an arrow that is an event of its own."""
    phase, name, binds_to_enclosing = key
    event = TrackEvent()
    event.legacy_event.phase = ord(phase)
    event.legacy_event.unscoped_id = _flow_number(name)
    if binds_to_enclosing:
        event.legacy_event.bind_to_enclosing = True
    return _bytes(event)


def _flow_on_slice(key: tuple[int | str | None, bool | None]) -> bytes:
    """For one that is a field of its slice."""
    name, is_outgoing = key
    event = TrackEvent()
    (event.flow_ids if is_outgoing else event.terminating_flow_ids).append(_flow_number(name))
    return _bytes(event)


def _bytes(message: Any) -> bytes:
    data: bytes = message.SerializeToString()
    return data


#: The arg that holds each kind of metadata, and its type.
_METADATA: dict[str | None, tuple[str, type]] = {
    "process_name": ("name", str),
    "process_labels": ("labels", str),
    "process_sort_index": ("sort_index", int),
    "thread_name": ("name", str),
    "thread_sort_index": ("sort_index", int),
}
_GPU = re.compile(r"GPU \d")
_INT32 = range(-(1 << 31), 1 << 31)


class ProtoTracks:
    def __init__(self) -> None:
        #: A track is its origin and a lane, in which the slices go that do not nest on lane 0.
        self._numbers: Interner[tuple[Origin, int]] = Interner()
        self._table: list[tuple[Origin, int]] = []
        self._facts: dict[Origin, dict[str, Any]] = {}
        # One bit short of what a uuid has room for, as a number that is taken is counted up.
        self._uuids = HashNumbering(27)
        self.uuid: list[int] = []
        #: By `pid` and `tid`. A counter's `tid` is its `Origin`.
        self.numbers = Memo(self._number)

    def lane(self, number: int, lane: int) -> int:
        """The uuid of another lane of a track."""
        return self.uuid[self._add(self._table[number][0], lane)]

    def note(self, event: WholeEvent) -> bool:
        """Takes in a metadata event. Returns whether it was one that a descriptor can hold."""
        if event.name not in _METADATA:
            return False
        key, type_ = _METADATA[event.name]
        try:
            value: object = msgspec.json.decode(members(event.args)[key], type=type_, strict=False)
        except (KeyError, ValueError):
            return False
        tid = None if str(event.name).startswith("process") else id_of(event.tid)
        origin = Origin(id_of(event.pid), tid)
        self._facts.setdefault(origin, {})[key] = value
        self._add(origin, 0)
        return True

    def table(self) -> list[tuple[Origin, int, dict[str, Any]]]:
        return [
            (origin, uuid, self._facts.get(origin, {}))
            for (origin, _), uuid in zip(self._table, self.uuid, strict=True)
        ]

    def adopt(self, table: list[tuple[Origin, int, dict[str, Any]]]) -> list[int] | None:
        """Takes in the tracks of another instance. Returns their numbers here, unless a uuid is another here."""
        numbers = [self._add(origin, 0) for origin, _, _ in table]
        for origin, _, facts in table:
            self._facts.setdefault(origin, {}).update(facts)
        return numbers if [self.uuid[number] for number in numbers] == [uuid for _, uuid, _ in table] else None

    def descriptors(self) -> Iterator[Any]:
        for number in sorted(range(len(self._table)), key=lambda n: (self._table[n][0].tid is not None, self.uuid[n])):
            origin = self._table[number][0]
            facts = self._facts.get(origin, {})
            descriptor = TrackDescriptor(uuid=self.uuid[number], description=to_json(origin).decode())
            own = origin.pid if origin.tid is None else origin.tid
            rank = facts.get("sort_index", own)
            descriptor.sibling_order_rank = rank if isinstance(rank, int) and rank in _INT32 else _INT32[-1]
            if origin.tid is None:
                _describe_process(descriptor, origin, facts)
            else:
                descriptor.parent_uuid = self.uuid[self._numbers[Origin(origin.pid), 0]]
                descriptor.name = facts.get("name") or (
                    f"thread {own}" if isinstance(own, int) else own or "(no thread)"
                )
                if origin.counter:
                    descriptor.name = " ".join(origin.counter)
                    descriptor.counter.SetInParent()
                else:
                    # Perfetto binds no flow event on a track that it may merge with another.
                    descriptor.sibling_merge_behavior = TrackDescriptor.SIBLING_MERGE_BEHAVIOR_NONE
            yield descriptor

    def _number(self, place: tuple[Any, Any]) -> int:
        pid, tid = place
        return self._add(tid if isinstance(tid, Origin) else Origin(id_of(pid), id_of(tid)), 0)

    def _add(self, origin: Origin, lane: int) -> int:
        if origin.tid is not None:
            self._add(Origin(origin.pid), 0)
        number = self._numbers[origin, lane]
        if number == len(self._table):
            self._table.append((origin, lane))
            self.uuid.append(self._uuids[f"{origin} {lane}"])
        return number


def _describe_process(descriptor: Any, origin: Origin, facts: dict[str, Any]) -> None:
    descriptor.child_ordering = TrackDescriptor.EXPLICIT
    name, labels = facts.get("name", ""), facts.get("labels", "")
    # A GPU is a plain group. Perfetto would sort a process's tracks by name, and call the first GPU "Process 0".
    if _GPU.match(labels):
        descriptor.name = f"{labels} ({name})" if name else labels
    elif _GPU.match(name):
        descriptor.name = name
    elif isinstance(origin.pid, int) and 0 <= origin.pid < 1 << 31:
        descriptor.process.pid = origin.pid
        if name:
            descriptor.process.process_name = name
        if labels:
            descriptor.process.process_labels.append(labels)
    else:
        descriptor.name = name or str(origin.pid) or "(no process)"
