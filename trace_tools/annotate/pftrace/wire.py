"""The protobuf fields that differ from event to event, encoded a column at a time.

All that repeats is serialised once by protobuf's message classes, and a message is its fields joined. Varints may
be padded, which gives the rows of a column one width.

That pays. Against building every event with the message classes, the whole of `annotate` takes 1.7 times less CPU on
a trace of mostly kernels, and 1.4 times less on one of mostly CPU ops.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trace_tools.read.pftrace.schema import DebugAnnotation, LegacyEvent, Trace, TracePacket, TrackEvent
from trace_tools.util.arrays import Ints

SEQUENCE = 1
#: A track's uuid takes this many bytes.
UUID_WIDTH = 4

_VARINT, _SIZED = 0, 2
_TIME_WIDTH, _SIZE_WIDTH, _FLOW_WIDTH = 9, 4, 5
FLOW_LIMIT = 1 << 7 * _FLOW_WIDTH

#: A `bytes` per row.
Pieces = NDArray[np.object_]
_Bytes = NDArray[np.uint8]


def _tag(message: Any, field: str, wire_type: int) -> bytes:
    return bytes([message.DESCRIPTOR.fields_by_name[field].number << 3 | wire_type])


_PACKET = _tag(Trace, "packet", _SIZED)
_TIME = _tag(TracePacket, "timestamp", _VARINT)
_EVENT = _tag(TracePacket, "track_event", _SIZED)
_TRACK = _tag(TrackEvent, "track_uuid", _VARINT)
_ANNOTATION = _tag(TrackEvent, "debug_annotations", _SIZED)
_INT = _tag(DebugAnnotation, "int_value", _VARINT)
_INTERNING = TracePacket(
    trusted_packet_sequence_id=SEQUENCE, sequence_flags=TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
).SerializeToString()
_PLAIN = TracePacket(trusted_packet_sequence_id=SEQUENCE).SerializeToString()
_END = TrackEvent(type=TrackEvent.TYPE_SLICE_END).SerializeToString()


def heads(time: Ints, uuid: Ints, size: Ints) -> tuple[Pieces, int]:
    """The beginnings of packets whose track events have `size` more bytes, and the length of one."""
    event = size + len(_TRACK) + UUID_WIDTH
    packet = event + len(_TIME) + _TIME_WIDTH + len(_INTERNING + _EVENT) + _SIZE_WIDTH
    rows = _rows(
        *(_PACKET, _padded(packet, _SIZE_WIDTH), _TIME, _padded(time, _TIME_WIDTH), _INTERNING),
        *(_EVENT, _padded(event, _SIZE_WIDTH), _TRACK, _padded(uuid, UUID_WIDTH)),
    )
    return _split(rows, "V"), rows.shape[1]


def ends(time: Ints, uuid: Ints) -> tuple[Pieces, int]:
    """Whole packets that end slices, and the length of one."""
    event = len(_TRACK) + UUID_WIDTH + len(_END)
    packet = len(_TIME) + _TIME_WIDTH + len(_PLAIN + _EVENT) + 1 + event
    rows = _rows(
        *(_PACKET + bytes([packet]) + _TIME, _padded(time, _TIME_WIDTH)),
        *(_PLAIN + _EVENT + bytes([event]) + _TRACK, _padded(uuid, UUID_WIDTH), _END),
    )
    return _split(rows, "V"), rows.shape[1]


def int_annotations(name_iid: int, values: Ints) -> tuple[Pieces, Ints]:
    """An annotation for each value, all above 0; and their lengths."""
    name = DebugAnnotation(name_iid=name_iid).SerializeToString() + _INT
    width = (int(values.max()).bit_length() + 6) // 7
    remaining = values >> 7 * np.arange(width)[:, None]
    more = (remaining > 0x7F).view(np.uint8)
    digits = remaining.astype(np.uint8) | more * np.uint8(0x80)
    size = more.sum(axis=0, dtype=np.uint8) + np.uint8(len(name) + 1)
    rows = _rows(_ANNOTATION, size[:, None], name, digits.T)
    return _split(rows, "S"), size.astype(np.int64) + len(_ANNOTATION) + 1


def flows(phase: Ints, binds: Ints, number: Ints) -> Pieces:
    """The `legacy_event` fields of flow events, whose numbers must be below `FLOW_LIMIT`."""
    fields = _rows(
        *(_tag(LegacyEvent, "phase", _VARINT), _padded(phase, 1), _tag(LegacyEvent, "bind_to_enclosing", _VARINT)),
        *(_padded(binds, 1), _tag(LegacyEvent, "unscoped_id", _VARINT), _padded(number, _FLOW_WIDTH)),
    )
    return _split(_rows(_tag(TrackEvent, "legacy_event", _SIZED) + bytes([fields.shape[1]]), fields), "V")


def _padded(values: Ints, width: int) -> _Bytes:
    digits = (values >> 7 * np.arange(width)[:, None]).astype(np.uint8)
    digits[:-1] |= np.uint8(0x80)
    digits[-1] &= np.uint8(0x7F)
    return digits.T


def _rows(*parts: bytes | _Bytes) -> _Bytes:
    count = next(len(part) for part in parts if not isinstance(part, bytes))
    columns = [np.frombuffer(part, np.uint8)[None] if isinstance(part, bytes) else part for part in parts]
    rows = np.empty((count, sum(column.shape[1] for column in columns)), np.uint8)
    at = 0
    for column in columns:
        rows[:, at : at + column.shape[1]] = column
        at += column.shape[1]
    return rows


def _split(rows: _Bytes, kind: str) -> Pieces:
    """The kind `V` keeps whole rows, and `S` drops the zeros at their ends."""
    pieces: Pieces = rows.view(f"{kind}{rows.shape[1]}").ravel().astype(object)
    return pieces
