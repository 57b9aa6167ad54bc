"""Kineto's JSON, streamed.

The stream is cut at a guessed boundary between events and the chunk decoded whole: a successful parse proves the cut.
Only a chunk that fails is walked event by event, with repairs. Either way gives the same events.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Generic

import msgspec

from trace_tools.read.contract import Chunk, Decode, Key, T
from trace_tools.read.foreign import RECORD, recognise
from trace_tools.read.kineto.repair import BOUNDARY, LOOKAHEAD, MAX_NESTING, Hopeless, Incomplete, repair, too_deep
from trace_tools.util import files
from trace_tools.util.errors import InputError

MAX_EVENT = 64 << 20
_MAX_HEADER_VALUE = 256 << 20
_MAX_REPAIR = 1 << 20

_BOM = b"\xef\xbb\xbf"
_SPACE = re.compile(rb"[ \t\r\n]*")
_NEXT_EVENT = re.compile(BOUNDARY.pattern + rb"|\}\s*(?=\]\s*[,}])")
_NEXT_KEY = re.compile(rb'(?="(?:traceEvents|graphlabel[^"]{0,100})"\s*:)')
_KEY = re.compile(rb'("(?:[^"\\]|\\.){0,1000}")\s*:')
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_skip = msgspec.json.Decoder(msgspec.Raw).decode


def accepts(head: bytes) -> bool:
    text = head.removeprefix(_BOM).lstrip(b" \t\r\n")
    # A protobuf trace begins with a line feed and a length, which can look like a bracket.
    return re.match(rb'\{\s*(?:["}]|$)|\[\s*(?:[{\]]|$)|$', text) is not None


def scan(file: files.TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    try:
        yield from _Scanner(file, decode, warnings).document()
    except RecursionError:
        cause = f"its JSON is nested over the limit of {MAX_NESTING} deep"
        raise InputError(file.name, cause, "No profiler writes that: record the trace again") from None


class _CutOff(Exception):
    pass


class _Scanner(Generic[T]):
    def __init__(self, file: files.TraceFile, decode: Decode[T], warnings: Counter[str]) -> None:
        self._name = file.name
        self._blocks = file.blocks()
        self._decode = decode
        self._warnings = warnings
        self._text = b""
        self._at = 0
        self._found_events = False
        #: The top-level keys with the start of their values, to tell what a file with no events is.
        self._outline = b"{"

    def document(self) -> Iterator[Key | Chunk[T]]:
        self._fill(len(_BOM))
        self._text = self._text.removeprefix(_BOM)
        try:
            if self._peek() == b"[":
                yield from self._events()
            else:
                yield from self._members()
            if self._has_more_text():
                cause = "more text follows the end of the trace"
                raise InputError(self._name, cause, "If traces were joined into one file, pass each by itself")
        except _CutOff:
            if not self._found_events:
                cause = "the file ends before its first event" if self._text.strip() else "the file is empty"
                raise InputError(self._name, cause, "Wait for the profiler to finish, or record it again") from None
            self._warnings["truncated"] += 1
        if not self._found_events:
            cause = 'this JSON has no "traceEvents" list, so it is no trace'
            raise recognise(self._name, self._outline) or InputError(self._name, cause, RECORD)

    def _has_more_text(self) -> bool:
        """Zeros after the end are padding, which file systems and copying tools add."""
        rest = itertools.chain([self._text[self._at :]], self._blocks)
        return any(block.strip(b"\0 \t\r\n") for block in rest)

    def _members(self) -> Iterator[Key | Chunk[T]]:
        self._at += 1
        while (following := self._peek()) != b"}":
            if following == b",":
                self._at += 1
                continue
            self._fill(4096)
            if not (key := _KEY.match(self._text, self._at)):
                self._skip_damage(_NEXT_KEY, _MAX_HEADER_VALUE)
                continue
            self._at = key.end()
            name = str(msgspec.json.decode(repair(key[1])[0]))
            if name == "traceEvents" and self._peek() == b"[":
                yield from self._events()
            elif (value := self._value(b',}"', _MAX_HEADER_VALUE, _NEXT_KEY)) is not None:
                self._outline = (self._outline + key[0] + value[:40])[:4096]
                yield Key(name, value)
        self._at += 1

    def _events(self) -> Iterator[Chunk[T]]:
        self._found_events = True
        self._at += 1
        more = self._peek() != b"]"
        while more:
            self._fill(files.BLOCK)
            if chunk := self._whole_chunk():
                yield chunk
                continue
            events: list[bytes] = []
            try:
                more = self._one_by_one(events)
            except _CutOff:
                yield self._join(events)
                raise
            yield self._join(events)
        self._at += 1

    def _whole_chunk(self) -> Chunk[T] | None:
        cut = min(len(self._text), self._at + 2 * files.BLOCK)
        for _ in range(1000):
            cut = self._text.rfind(b"}", self._at, cut)
            if cut < 0:
                break
            if boundary := BOUNDARY.match(self._text, cut):
                data = b"".join((b"[", memoryview(self._text)[self._at : cut + 1], b"]"))
                try:
                    if not data.isascii():
                        data.decode()
                    chunk = Chunk(data, self._decode(data))
                except ValueError:
                    break
                if too_deep(data):
                    break
                self._at = boundary.end()
                return chunk
        return None

    def _one_by_one(self, events: list[bytes]) -> bool:
        """Reads about a block of events. Returns whether the list goes on."""
        size = 0
        while size < files.BLOCK:
            if self._peek() in b",]":
                self._warnings["repaired_json"] += 1
            elif (event := self._value(b",]{", MAX_EVENT, _NEXT_EVENT)) is not None:
                events.append(event)
                size += len(event)
                if self._peek() not in b",]":
                    self._warnings["repaired_json"] += 1
            following = self._peek()
            if following == b"]":
                return False
            self._at += following == b","
        return True

    def _join(self, events: list[bytes]) -> Chunk[T]:
        data = b"[" + b",".join(events) + b"]"
        return Chunk(data, self._decode(data))

    def _value(self, followers: bytes, limit: int, resume: re.Pattern[bytes]) -> bytes | None:
        """The next value as valid JSON. If it is beyond repair, None, and reading goes on at `resume`."""
        self._peek()
        length = self._valid_length(followers, limit)
        if length is not None:
            value = self._text[self._at : self._at + length].rstrip()
            mended = value if value.isascii() else value.decode(errors="replace").encode()
        elif repaired := self._repaired():
            value, (mended, length) = b"", repaired
        else:
            self._skip_damage(resume, limit)
            return None
        if too_deep(mended):
            raise RecursionError
        self._warnings["repaired_json"] += mended != value
        self._at += length
        return mended

    def _valid_length(self, followers: bytes, limit: int) -> int | None:
        """The length of the next value, if it is valid JSON and one of `followers` or the file's end comes next."""
        while True:
            length = len(self._text) - self._at
            try:
                _skip(memoryview(self._text)[self._at :])
                whole = True
            except msgspec.DecodeError as error:
                # msgspec has no call that parses a prefix, but its error says where the value ended.
                if trailing := _TRAILING.search(str(error)):
                    length = int(trailing[1]) - 1
                    self._check_size(length, limit)
                    return length if self._text[self._at + length] in followers else None
                if "truncated" not in str(error) and length > LOOKAHEAD:
                    return None
                whole = False
            self._check_size(length, limit)
            if not self._fill(min(2 * length + LOOKAHEAD, limit + 1)) and len(self._text) - self._at == length:
                return length if whole else None

    def _repaired(self) -> tuple[bytes, int] | None:
        size = 1 << 13
        while size <= _MAX_REPAIR:
            last = not self._fill(size + 1)
            try:
                value, length = repair(self._text[self._at : self._at + size])
                if last or length + LOOKAHEAD <= size:
                    return value, length
            except Incomplete:
                if last:
                    break
            except Hopeless:
                break
            size *= 4
        return None

    def _skip_damage(self, resume: re.Pattern[bytes], limit: int) -> None:
        size = 1 << 13
        while True:
            last = not self._fill(size + 1)
            if found := resume.search(self._text, self._at + 1, self._at + size):
                self._warnings["unreadable_event"] += 1
                self._at = found.end()
                return
            if last:
                raise _CutOff
            self._check_size(size, limit)
            size = min(size * 4, limit + 1)

    def _check_size(self, size: int, limit: int) -> None:
        if size > limit:
            cause = f"one {'event' if limit == MAX_EVENT else 'top-level value'} is over the limit of {limit >> 20} MB"
            raise InputError(self._name, cause, "Record the trace again without what made it so large")

    def _peek(self) -> bytes:
        """Moves past white space, and returns the byte there."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._at = space.end()
            if self._fill(1):
                if self._text[self._at] not in b" \t\r\n":
                    return self._text[self._at : self._at + 1]
            else:
                raise _CutOff

    def _fill(self, size: int) -> bool:
        """Makes `size` bytes available from the current place. Returns whether the file had that many."""
        available = len(self._text) - self._at
        if available >= size:
            return True
        parts = []
        for block in self._blocks:
            parts.append(block)
            available += len(block)
            if available >= size:
                break
        if parts:
            self._text, self._at = b"".join((memoryview(self._text)[self._at :], *parts)), 0
        return available >= size
