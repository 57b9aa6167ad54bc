"""Tells which slices of a block are alike, without decoding them.

A trace repeats itself: the same kernel, with the same grid, on the same stream. Only times and a few serial numbers
differ. So each slice gets a hash of the bytes of its name, category and those args that a `Trace` keeps, and only the
first slice with each hash is decoded. The serial numbers are read as columns.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

import msgspec
import numpy as np

from trace_tools.read.kineto.events import Args, DetailedArgs
from trace_tools.read.pftrace.conventions import FIELDS
from trace_tools.read.pftrace.schema import DebugAnnotation
from trace_tools.read.pftrace.state import WriterState, parse
from trace_tools.read.pftrace.track_events import TrackEvents
from trace_tools.read.pftrace.wire import Buffer, FoundFields, Hashes, Spans, mix
from trace_tools.read.tables import Columns, per_distinct
from trace_tools.util.arrays import Bools, Ints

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
    def __init__(self, details: bool) -> None:
        kept = (DetailedArgs if details else Args).__struct_encode_fields__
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
