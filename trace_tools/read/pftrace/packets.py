"""Cuts a protobuf trace into blocks of whole packets, and unpacks those that are compressed."""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.read.pftrace.wire import Buffer, FoundFields, Malformed
from trace_tools.util import files
from trace_tools.util.arrays import Bools, Ints
from trace_tools.util.errors import InputError

_PACKET = 0x0A
# A packet may hold a whole label map, which is larger than any event.
_MAX_PACKET = 256 << 20
#: In blocks of the file. Fewer would spend the time on numpy's calls, and more would not fit the processor's cache.
_BLOCKS_AT_ONCE = 8
_REMEDY = "Copy or record it again"


class PacketBlock(NamedTuple):
    #: It may go on past the last packet.
    buffer: Buffer
    start: Ints
    end: Ints
    fields: FoundFields

    def packet(self, row: int) -> bytes:
        return self.buffer.data[self.start[row] : self.end[row]]


@contextlib.contextmanager
def damage_named(origin: str) -> Iterator[None]:
    try:
        yield
    except Malformed:
        raise InputError(origin, "this Perfetto trace is damaged", _REMEDY) from None


def packet_blocks(file: files.TraceFile, warnings: Counter[str]) -> Iterator[PacketBlock]:
    for block in _framed(file.name, file.blocks(), warnings):
        if block.fields.has("compressed_packets").any():
            yield from _framed(file.name, _inflated(file.name, block), warnings)
        else:
            yield block


def begins_with_packets(head: bytes) -> bool:
    try:
        block, _ = _whole_packets(head)
    except Malformed:
        return False
    return len(block.end) > 0 and head[block.end[-1] :][:1] in b"\n"


def _framed(origin: str, blocks: Iterable[bytes], warnings: Counter[str]) -> Iterator[PacketBlock]:
    blocks, rest, needed = iter(blocks), b"", 0
    while parts := _take(blocks, max(needed - len(rest), _BLOCKS_AT_ONCE * files.BLOCK)):
        block, needed = _whole_packets(b"".join((rest, *parts)))
        rest = block.buffer.data[block.end.max(initial=0) :]
        if needed > _MAX_PACKET:
            raise InputError(origin, "one packet is over the limit of 256 MB", _REMEDY)
        if rest and rest[0] != _PACKET:  # only zeros, as padding, may follow the last packet
            if any(padding.strip(b"\0") for padding in itertools.chain([rest], blocks)):
                raise Malformed
            rest = b""
        if len(block.end):
            yield block
    warnings["truncated"] += bool(rest)


def _whole_packets(data: bytes) -> tuple[PacketBlock, int]:
    """The whole packets that `data` begins with, and the size of the next one if that is known.

    Only a packet's length says where the next begins, and following those one by one is slow. So every byte that could
    be a packet's tag is tried at once. A false one seldom leads to another, and the chain skips the few that do.
    """
    buffer = Buffer(data)
    tag = np.flatnonzero(buffer.bytes == _PACKET)
    length, start = buffer.varints(tag + 1)
    end = start + np.minimum(length.view(np.uint64), np.uint64(2 * _MAX_PACKET)).view(np.int64)
    leads_on = np.flatnonzero(buffer.bytes[np.minimum(end, len(data))] == _PACKET)
    rows = leads_on[_chain(tag[leads_on], end[leads_on])]
    # The chain has stopped at a packet that no other follows: the last, or one that is cut off.
    at, needed = int(end[rows[-1]]) if len(rows) else 0, 0
    if data[at : at + 1] == b"\n":
        last = int(tag.searchsorted(at))
        if end[last] <= len(data):
            rows = np.append(rows, last)
        else:
            needed = int(end[last]) - at
    start, end = start[rows], end[rows]
    return PacketBlock(buffer, start, end, FoundFields(buffer, "TracePacket", start, end)), needed


def _chain(tag: Ints, end: Ints) -> Bools:
    """Which of these packets are reached from the byte 0, each beginning at the end of the one before."""
    reached = np.zeros(len(tag), bool)
    # Nearly all lead to the next in the list, so it is enough to follow the others.
    jumps = np.flatnonzero(end != np.append(tag[1:], -1))
    at = 0
    while (row := int(tag.searchsorted(at))) < len(tag) and tag[row] == at:
        last = jumps[jumps.searchsorted(row)]
        reached[row : last + 1], at = True, end[last]
    return reached


def _take(blocks: Iterator[bytes], size: int) -> list[bytes]:
    parts = []
    for block in blocks:
        parts.append(block)
        if (size := size - len(block)) <= 0:
            break
    return parts


def _inflated(origin: str, block: PacketBlock) -> Iterator[bytes]:
    """The block's bytes, with each packet that holds compressed ones replaced by those."""
    data, done = block.buffer.data, 0
    for row, start, end in zip(*(column.tolist() for column in block.fields.spans("compressed_packets")), strict=True):
        yield data[done : block.end[row - 1] if row else 0]
        inflater, packed, done = zlib.decompressobj(), data[start:end], block.end[row]
        try:
            while unpacked := inflater.decompress(packed, files.BLOCK):
                packed = inflater.unconsumed_tail
                yield unpacked
        except zlib.error as error:
            raise InputError(origin, f"its compressed data is damaged ({error})", _REMEDY) from None
    yield data[done : block.end[-1]]
