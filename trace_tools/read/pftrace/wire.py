"""Finds the fields of thousands of protobuf messages at once.

A message is a series of fields. Each is a tag, which holds the field's number and its wire type, and then a value: a
varint (7 bits a byte, the top bit set on all bytes but the last), 4 or 8 bytes, or a varint length and that many bytes.
`find_fields` reads the first field of every message with a few numpy calls, then the second, and so on. Making a
Python object of each message, as the protobuf library does, is more than ten times slower.
"""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trace_tools.read.foreign import RECORD
from trace_tools.read.pftrace.fields import MESSAGES
from trace_tools.util import files
from trace_tools.util.arrays import Bools, Ints
from trace_tools.util.errors import InputError

Hashes = NDArray[np.uint64]

_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_U = np.uint64
_TOP_BITS, _LOW_BITS = _U(0x8080808080808080), _U(0x0101010101010101)
#: By a number of bytes, the mask that keeps that many of a word.
_KEEP = np.array([(1 << 8 * count) - 1 for count in range(9)], _U)
#: Longer spans are hashed one by one.
_SHORT_SPAN = 48


class Malformed(Exception):
    """The bytes are no protobuf message."""


class Spans(NamedTuple):
    """Where one field's value is in some of the messages. No message occurs twice."""

    rows: Ints
    start: Ints
    end: Ints

    def where(self, chosen: NDArray[np.bool_]) -> Spans:
        if chosen.all():
            return self
        at = np.flatnonzero(chosen)
        return Spans(self.rows[at], self.start[at], self.end[at])


class Buffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        padded = data + bytes(32)
        self.bytes = np.frombuffer(padded, np.uint8)
        #: The 8 bytes from each byte on, as one number.
        self._words: Hashes = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))

    def varint_ends(self, at: Ints) -> Ints:
        if not (self.bytes[at] & 0x80).any():
            return at + 1
        return self._end(at, self._mask(self._words[at]))

    def varints(self, at: Ints) -> tuple[Ints, Ints]:
        """The value of the varint at each place, as int64, and where it ends."""
        first = self.bytes[at]
        if not (first & 0x80).any():
            return first.astype(np.int64), at + 1
        word = self._words[at]
        mask = self._mask(word)
        word &= mask
        # Close the gaps that the top bits leave: between bytes, then between pairs, then between halves.
        word = (word & _U(0x007F007F007F007F)) | (word & _U(0x7F007F007F007F00)) >> _U(1)
        word = (word & _U(0x00003FFF00003FFF)) | (word & _U(0x3FFF00003FFF0000)) >> _U(2)
        word = (word & _U(0x000000000FFFFFFF)) | (word & _U(0x0FFFFFFF00000000)) >> _U(4)
        end = self._end(at, mask)
        for index in (8, 9):
            if (has := end - at > index).any():
                word |= ((self.bytes[at + index] & 0x7F) * has).astype(_U) << _U(7 * index)
        return word.view(np.int64), end

    def hashes(self, start: Ints, end: Ints) -> Hashes:
        """Equal bytes get equal numbers, and different bytes different ones, but for a chance of 1 in 2**64."""
        size = end - start
        result = mix(mix(self._words[start] & _KEEP[np.minimum(size, 8)]) + size.view(_U))
        rows = np.flatnonzero(size > 8)
        if len(long := rows[size[rows] > _SHORT_SPAN]):
            spans = map(slice, start[long].tolist(), end[long].tolist())
            result[long] = np.fromiter(map(hash, map(self.data.__getitem__, spans)), np.int64, len(long)).view(_U)
            rows = rows[size[rows] <= _SHORT_SPAN]
        done = 8
        while len(rows):
            left = size[rows] - done
            result[rows] = mix(result[rows] ^ self._words[start[rows] + done] & _KEEP[np.minimum(left, 8)])
            rows, done = rows[left > 8], done + 8
        return result

    @staticmethod
    def _mask(word: Hashes) -> Hashes:
        """Ones up to the first top bit that is clear, which is in the varint's last byte. All ones if none is."""
        stops = ~word & _TOP_BITS
        mask: Hashes = stops ^ (stops - _U(1))
        return mask

    def _end(self, at: Ints, mask: Hashes) -> Ints:
        # Multiplying adds up the low bits of the mask's bytes in the top byte.
        length = ((mask & _LOW_BITS) * _LOW_BITS >> _U(56)).view(np.int64)
        if (full := length == 8).any():
            ninth = full & (self.bytes[at + 7] > 0x7F)
            length += ninth
            length += ninth & (self.bytes[at + 8] > 0x7F)
        end: Ints = at + length
        return end


def mix(values: Hashes) -> Hashes:
    values = values * _U(0x9E3779B97F4A7C15)
    values ^= values >> _U(29)
    return values


class FoundFields:
    """The fields of `count` messages of one type, by their names in `fields.MESSAGES`."""

    def __init__(self, buffer: Buffer, message: str, start: Ints, end: Ints) -> None:
        self.buffer = buffer
        self.count = len(start)
        self._fields = MESSAGES[message]
        self._found = find_fields(buffer, start, end)

    def each(self, *names: str) -> Iterator[Spans]:
        """Every occurrence of these fields."""
        for field in map(self._fields.__getitem__, names):
            if "int" in field.type or field.type == "bool":
                yield from self._found.get(field.number << 3 | _VARINT, ())
            if field.repeated or "int" not in field.type and field.type != "bool":  # repeated numbers may be packed
                yield from self._found.get(field.number << 3 | _SIZED, ())

    def has(self, *names: str) -> NDArray[np.bool_]:
        result = np.zeros(self.count, bool)
        for spans in self.each(*names):
            result[spans.rows] = True
        return result

    def numbers(self, name: str) -> Ints:
        """A varint field of each message, or 0."""
        result = np.zeros(self.count, np.int64)
        for spans in self.each(name):
            result[spans.rows] = self.buffer.varints(spans.start)[0]
        return result

    def spans(self, name: str) -> Spans:
        """A field of the messages that have it, in their order."""
        start, end = np.zeros((2, self.count), np.int64)
        for spans in self.each(name):
            start[spans.rows], end[spans.rows] = spans.start, spans.end
        return Spans(np.arange(self.count), start, end).where(end > 0)

    def hashes(self, *names: str) -> Hashes:
        """For each message, a hash of these fields."""
        result = np.zeros(self.count, _U)
        for name in names:
            for spans in self.each(name):
                own = self.buffer.hashes(spans.start, spans.end)
                result[spans.rows] = mix(result[spans.rows] + own + _U(self._fields[name].number))
        return result


def find_fields(buffer: Buffer, start: Ints, end: Ints) -> dict[int, list[Spans]]:
    """By tag, where the fields' values are in the messages from each `start` to its `end`."""
    found: dict[int, list[Spans]] = defaultdict(list)
    rest = Spans(np.arange(len(start)), start, end).where(start < end)
    while len(rest.rows):
        parts = []
        for tag, messages in _by_next_tag(buffer, rest):
            value_start, value_end = _value(buffer, tag & 7, messages.start)
            if (value_end > messages.end).any():
                raise Malformed
            found[tag].append(Spans(messages.rows, value_start, value_end))
            parts.append(Spans(messages.rows, value_end, messages.end).where(value_end < messages.end))
        rest = parts[0] if len(parts) == 1 else Spans(*map(np.concatenate, zip(*parts, strict=True)))
    return found


def _by_next_tag(buffer: Buffer, messages: Spans) -> Iterator[tuple[int, Spans]]:
    """The messages that go on with each tag, with their `start` moved past it."""
    tags: Any = buffer.bytes[messages.start]
    if tags.max() > 0x7F:
        tags, start = buffer.varints(messages.start)
    else:
        start = messages.start + 1
    messages, left = Spans(messages.rows, start, messages.end), tags
    while len(left):
        tag = left[0]
        yield int(tag), messages.where(tags == tag)
        left = left[left != tag]


def _value(buffer: Buffer, wire_type: int, at: Ints) -> tuple[Ints, Ints]:
    if wire_type == _VARINT:
        return at, buffer.varint_ends(at)
    if wire_type == _SIZED:
        size, start = buffer.varints(at)
        if size.view(_U).max() <= len(buffer.data):
            return start, start + size
    elif wire_type in _FIXED_WIDTHS:
        return at, at + _FIXED_WIDTHS[wire_type]
    raise Malformed


# Cuts a protobuf trace into blocks of whole packets, and unpacks those that are compressed.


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
    """Protobuf files have no signature, and most begin as a trace does. So only its name says that one is damaged."""
    try:
        yield
    except Malformed:
        if any(ending in origin.lower() for ending in (".pftrace", ".perfetto-trace")):
            raise InputError(origin, "this Perfetto trace is damaged", _REMEDY) from None
        raise InputError(origin, "this binary file cannot be read as a Perfetto trace", RECORD) from None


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
