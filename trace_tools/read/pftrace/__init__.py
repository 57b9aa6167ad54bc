"""Perfetto's protobuf traces, streamed a block of packets at a time. Their track events become JSON events."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from trace_tools.model.trace import Trace
from trace_tools.util.errors import InputError
from trace_tools.util.files import BLOCK, TraceFile

from ..contract import ReadOptions, TraceFormat
from ..foreign import RECORD
from ..kineto import read_events
from ..kineto import scan as chrome_json
from ..pieces import Chunk, Decode, Key, T

_PACKET = 0x0A
# A packet may hold a whole label map, which is larger than any event.
_MAX_PACKET = 256 << 20


def accepts(head: bytes) -> bool:
    # The tag of a packet is a line feed, with which JSON may begin too. But JSON has no other control characters.
    if not head.startswith(b"\n") or not re.search(rb"[\x00-\x08\x0e-\x1f]", head[:4096]):
        return False
    end, _ = _whole_packets(head)
    return not chrome_json.accepts(head) or end > 0 and head[end : end + 1] in b"\n" and _parse(head[:end]) is not None


def scan(file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    from .events import Translator

    def chunk(events: list[bytes]) -> Chunk[T]:
        data = b"[" + b",".join(events) + b"]"
        return Chunk(data, decode(data))

    translator = Translator(file.name, warnings)
    for packets in _batches(file.name, file.blocks(), warnings):
        keys, events = translator.translate(packets)
        yield from keys
        if events:
            yield chunk(events)
    if not translator.has_tracks:
        raise InputError(file.name, "this Perfetto trace has no track events, so no kernels", RECORD)
    for events in translator.finish():
        yield chunk(events)


def _batches(name: str, blocks: Iterable[bytes], warnings: Counter[str], nested: bool = False) -> Iterator[Any]:
    data, needed = bytearray(), 0
    for block in blocks:
        data += block
        if len(data) < needed:
            continue
        end, needed = _whole_packets(data)
        packets = _parse(bytes(data[:end]))
        del data[:end]
        if packets is None or data and data[0] != _PACKET:
            raise InputError(name, "this Perfetto trace is damaged", "Copy or record it again")
        if needed > _MAX_PACKET:
            raise InputError(name, "one packet is over the limit of 256 MB", "Copy or record it again")
        first = 0
        for index, packet in enumerate(packets):
            if not nested and packet.HasField("compressed_packets"):
                yield packets[first:index]
                yield from _batches(name, _inflate(name, packet.compressed_packets), warnings, nested=True)
                first = index + 1
        yield packets[first:]
    warnings["truncated"] += bool(data)


def _inflate(name: str, data: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    try:
        while block := inflater.decompress(data, BLOCK):
            data = inflater.unconsumed_tail
            yield block
    except zlib.error as error:
        raise InputError(name, f"its compressed data is damaged ({error})", "Copy or record it again") from None


def _whole_packets(data: bytes | bytearray) -> tuple[int, int]:
    """Where the whole packets that `data` begins with end, and the size of the next one if that is known."""
    end, size = 0, len(data)
    try:
        while data[end] == _PACKET:
            at, length, shift = end + 2, data[end + 1], 7
            while data[at - 1] & 0x80 and shift < 64:
                length = length & ((1 << shift) - 1) | data[at] << shift
                at, shift = at + 1, shift + 7
            if at + length > size:
                return end, at + length - end
            end = at + length
    except IndexError:
        pass
    return end, 0


def _parse(data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    from . import schema

    try:
        return list(schema.Trace.FromString(data).packet)
    except (DecodeError, UnicodeDecodeError):
        return None


def read(file: TraceFile, options: ReadOptions) -> list[Trace]:
    return read_events(scan, file, options)


FORMAT = TraceFormat((".pftrace", ".perfetto-trace"), accepts, read, scan)
