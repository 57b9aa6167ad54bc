"""The protobuf fields that differ from event to event, encoded a column at a time.

All that repeats is serialised once by the perfetto package's classes, and a message is its fields joined. Varints may
be padded, which gives the rows of a column one width.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import DebugAnnotation, Trace, TracePacket, TrackEvent

from ..arrays import Ints

SEQUENCE = 1
#: A track's uuid takes this many bytes.
UUID_WIDTH = 4

_VARINT, _SIZED = 0, 2
_TIME_WIDTH, _SIZE_WIDTH = 9, 4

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


def heads(time: Ints, uuid: Ints, size: Ints) -> tuple[list[bytes], int]:
    """The beginnings of packets whose track events have `size` more bytes, and the length of one."""
    event = size + len(_TRACK) + UUID_WIDTH
    packet = event + len(_TIME) + _TIME_WIDTH + len(_INTERNING + _EVENT) + _SIZE_WIDTH
    rows = _rows(
        *(_PACKET, _padded(packet, _SIZE_WIDTH), _TIME, _padded(time, _TIME_WIDTH), _INTERNING),
        *(_EVENT, _padded(event, _SIZE_WIDTH), _TRACK, _padded(uuid, UUID_WIDTH)),
    )
    return _split(rows, "V"), rows.shape[1]


def ends(time: Ints, uuid: Ints, wanted: NDArray[np.bool_]) -> tuple[list[bytes], int]:
    """Whole packets that end slices, or nothing where none is `wanted`, and the length of one."""
    event = len(_TRACK) + UUID_WIDTH + len(_END)
    packet = len(_TIME) + _TIME_WIDTH + len(_PLAIN + _EVENT) + 1 + event
    rows = _rows(
        *(_PACKET + bytes([packet]) + _TIME, _padded(time, _TIME_WIDTH)),
        *(_PLAIN + _EVENT + bytes([event]) + _TRACK, _padded(uuid, UUID_WIDTH), _END),
    )
    rows[~wanted] = 0
    return _split(rows, "S"), rows.shape[1]


def int_annotations(name_iid: int, values: Ints) -> tuple[list[bytes], Ints]:
    """An annotation for each value above 0, and nothing for the others; and their lengths."""
    name = DebugAnnotation(name_iid=name_iid).SerializeToString() + _INT
    width = (int(values.max()).bit_length() + 6) // 7
    remaining = np.maximum(values, 0)[:, None] >> 7 * np.arange(width)
    digits = (remaining & 0x7F | (remaining > 0x7F) << 7).astype(np.uint8)
    size = len(name) + np.count_nonzero(digits, axis=1)
    rows = _rows(_ANNOTATION, size.astype(np.uint8)[:, None], name, digits)
    rows[values <= 0] = 0
    return _split(rows, "S"), np.where(values > 0, size + len(_ANNOTATION) + 1, 0)


def _padded(values: Ints, width: int) -> _Bytes:
    digits: _Bytes = (values[:, None] >> 7 * np.arange(width)).astype(np.uint8) | 0x80
    digits[:, -1] &= 0x7F
    return digits


def _rows(*parts: bytes | _Bytes) -> _Bytes:
    count = next(len(part) for part in parts if not isinstance(part, bytes))
    columns = [np.frombuffer(part, np.uint8)[None] if isinstance(part, bytes) else part for part in parts]
    rows = np.empty((count, sum(column.shape[1] for column in columns)), np.uint8)
    at = 0
    for column in columns:
        rows[:, at : at + column.shape[1]] = column
        at += column.shape[1]
    return rows


def _split(rows: _Bytes, kind: str) -> list[bytes]:
    """The kind `V` keeps whole rows, and `S` drops the zeros at their ends."""
    pieces: list[bytes] = rows.view(f"{kind}{rows.shape[1]}").ravel().tolist()
    return pieces
