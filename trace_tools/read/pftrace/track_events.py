"""The track events of one block of packets, as columns with a row per event."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from trace_tools.read.kineto.events import Args
from trace_tools.read.pftrace.fields import FIELDS
from trace_tools.read.pftrace.schema import DebugAnnotation, TrackEvent
from trace_tools.read.pftrace.state import WriterState, parse
from trace_tools.read.pftrace.wire import Buffer, FoundFields, Hashes, PacketBlock, Spans, mix
from trace_tools.read.roles import Category, Group
from trace_tools.read.tables import Columns, per_distinct, renumbered
from trace_tools.util.arrays import Bools, Ints, ints


class TrackEvents:
    def __init__(self, block: PacketBlock, all_writers: Sequence[WriterState], writer_of_packet: Ints) -> None:
        """`writer_of_packet` indexes `all_writers`."""
        self._spans = block.fields.spans("track_event")
        packets = self._spans.rows
        self.fields = FoundFields(block.buffer, "TrackEvent", self._spans.start, self._spans.end)
        used, self.writer = renumbered(writer_of_packet[packets])
        #: Those of this block, which `writer` indexes.
        self.writers = [all_writers[number] for number in used]

        self.time = block.fields.numbers("timestamp")[packets]
        self.clock = self._or_default(block.fields.numbers("timestamp_clock_id")[packets], "clock")
        self.track = self._or_default(self.fields.numbers("track_uuid"), "track")
        kind = self.fields.numbers("type")
        phase = self._legacy_phase(kind == 0)
        self.begins: Bools = (kind == TrackEvent.TYPE_SLICE_BEGIN) | (phase == ord("B"))
        self.ends: Bools = (kind == TrackEvent.TYPE_SLICE_END) | (phase == ord("E"))
        self.is_whole_slice: Bools = phase == ord("X")
        # The same bytes may stand for other strings with another writer.
        writer_hash = mix(writer_of_packet[packets].view(np.uint64))
        self._category = mix(self.fields.hashes("category_iids", "categories") + writer_hash)

    def decoded(self, row: int) -> tuple[Any, WriterState]:
        """One event as a protobuf message, with the state of its writer."""
        data = self.fields.buffer.data[self._spans.start[row] : self._spans.end[row]]
        return parse(TrackEvent, data), self.writers[self.writer[row]]

    def of_kept_categories(self) -> Bools:
        """Which events a `Trace` may keep. An end has no category, and is not among them."""
        rows = np.flatnonzero(~self.ends)
        _, first, inverse = np.unique(self._category[rows], return_index=True, return_inverse=True)
        examples = map(self.decoded, rows[first].tolist())
        group = ints(Category(writer.category(event)).group for event, writer in examples)
        kept = np.zeros(len(self.time), bool)
        kept[rows] = group[inverse] != Group.IGNORED
        return kept

    def likeness(self, args: Hashes) -> Hashes:
        """A hash that events share if they have the same category, name, track and hash of their args."""
        return mix(mix(self._category + self.fields.hashes("name_iid", "name")) + args) + self.track.view(np.uint64)

    def _or_default(self, own: Ints, setting: str) -> Ints:
        defaults = np.array([getattr(writer, setting) for writer in self.writers], np.uint64).view(np.int64)
        return np.where(own, own, defaults[self.writer])

    def _legacy_phase(self, has_no_type: Bools) -> Ints:
        """Older writers give a phase of Chrome's JSON in place of a type."""
        legacy = self.fields.spans("legacy_event")
        legacy = legacy.where(has_no_type[legacy.rows])
        phase = np.zeros(len(has_no_type), np.int64)
        phase[legacy.rows] = FoundFields(self.fields.buffer, "LegacyEvent", legacy.start, legacy.end).numbers("phase")
        return phase & 0x7F


# Tells which slices of a block are alike, without decoding them.
#
# A trace repeats itself: the same kernel, with the same grid, on the same stream. Only times and a few serial numbers
# differ. So each slice gets a hash of the bytes of its name, category and those args that a `Trace` keeps, and only the
# first slice with each hash is decoded. The serial numbers are read as columns.


#: The column for each arg that differs between events that are otherwise alike.
SERIAL_ARGS = {"correlation": "correlation", "graph node id": "node_id", "Sequence number": "sequence_number"}
#: In such a column: the event has no such number.
ABSENT = -(1 << 63)

_NAME_IID_TAG = 0x08
_SMALL_IID = 1 << 15


class _Use(enum.IntEnum):
    """What is done with an arg. The serial args follow, in their order."""

    SKIP = 0
    HASH = 1
    #: It is hashed, and may turn an instant into a slice.
    FIELDS = 2
    SERIAL = 3


class ArgScanner:
    def __init__(self) -> None:
        kept = Args.__struct_encode_fields__
        uses: dict[str, int] = dict.fromkeys(kept, _Use.HASH) | {FIELDS: _Use.FIELDS}
        uses |= {key: _Use.SERIAL + number for number, key in enumerate(SERIAL_ARGS)}
        self._uses = {msgspec.json.encode(key): use for key, use in uses.items()}

    def scan(self, block: TrackEvents, wanted: Bools) -> tuple[Hashes, Columns, Bools]:
        """For the `wanted` events: a hash of their args, their serial args, and which have the annotation `FIELDS`.

        The hash is 0 for an event with no arg that matters. Of a serial arg it holds only that it is there.
        """
        events, writers, writer = block.fields, block.writers, block.writer
        buffer = events.buffer
        hashes, has_fields = np.zeros(events.count, np.uint64), np.zeros(events.count, bool)
        serials = {column: np.full(events.count, ABSENT) for column in SERIAL_ARGS.values()}
        by_iid = self._uses_by_iid(writers[0]) if len(writers) == 1 else None
        for spans in events.each("debug_annotations"):
            if not len((spans := spans.where(wanted[spans.rows])).rows):
                continue
            use = _interned_uses(buffer, spans, by_iid) if by_iid is not None else None
            if use is None:
                use = self._any_uses(buffer, spans, writers, writer[spans.rows])
            for kind in (np.flatnonzero(np.bincount(use)[1:]) + 1).tolist():
                chosen = spans.where(use == kind)
                if kind >= _Use.SERIAL:
                    is_number, number = _integers(buffer, chosen)
                    rows = chosen.rows[is_number]
                    list(serials.values())[kind - _Use.SERIAL][rows] = number[is_number]
                    hashes[rows] += np.uint64(1 << 8 * kind)
                    chosen = chosen.where(~is_number)
                if kind == _Use.FIELDS:
                    has_fields[chosen.rows] = True
                if len(chosen.rows):
                    hashes[chosen.rows] += mix(buffer.hashes(chosen.start, chosen.end))
        return hashes, serials, has_fields

    def _uses_by_iid(self, writer: WriterState) -> Ints:
        uses = np.zeros(_SMALL_IID, np.int8)
        for iid, key in writer.keys.items():
            if iid < _SMALL_IID:
                uses[iid] = self._uses.get(key, _Use.SKIP)
        return uses

    def _any_uses(self, buffer: Buffer, spans: Spans, writers: Sequence[WriterState], writer: Ints) -> Ints:
        """The slower way, for keys that are spelt out, and for several writers."""
        key = FoundFields(buffer, "DebugAnnotation", spans.start, spans.end).hashes("name_iid", "name").view(np.int64)
        example = dict(zip(key.tolist(), range(len(key)), strict=True))

        def use(key: int, number: int) -> int:
            data = buffer.data[spans.start[example[key]] : spans.end[example[key]]]
            return self._uses.get(writers[number].key(parse(DebugAnnotation, data)), _Use.SKIP)

        return per_distinct(use, key, writer)


def _interned_uses(buffer: Buffer, spans: Spans, by_iid: Ints) -> Ints | None:
    """None unless every annotation begins with the number of its key, and that is small."""
    if (buffer.bytes[spans.start] != _NAME_IID_TAG).any():
        return None
    iid = buffer.varints(spans.start + 1)[0]
    return by_iid[iid] if iid.view(np.uint64).max() < _SMALL_IID else None


def _integers(buffer: Buffer, spans: Spans) -> tuple[Bools, Ints]:
    """Which annotations hold an integer that fits a column, and its value."""
    fields = FoundFields(buffer, "DebugAnnotation", spans.start, spans.end)
    unsigned = fields.numbers("uint_value")
    return fields.has("int_value", "uint_value") & (unsigned >= 0), fields.numbers("int_value") | unsigned
