"""Mends one JSON value as the profiler writes it: unescaped quotes and backslashes, bare words, missing values.

The limit on how deep JSON may nest is here too.
"""

from __future__ import annotations

import re

import msgspec
import numpy as np

from trace_tools.util.arrays import Bools, Ints

MAX_NESTING = 200

_BLOCK = 64
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')


def too_deep(text: bytes) -> bool:
    """Whether valid JSON nests deeper than the limit."""
    if len(text) <= 2 * MAX_NESTING or not _may_be_deep(text):
        return False
    folded = np.frombuffer(_STRING.sub(b"", text), np.uint8) | 0x20
    brackets = folded[(folded == 0x7B) | (folded == 0x7D)]
    return bool(np.cumsum(0x7C - brackets.astype(np.int32)).max(initial=0) > MAX_NESTING)


def _may_be_deep(text: bytes) -> bool:
    """A bound from the brackets in each block of 64 bytes, strings included: fast enough to run on every chunk."""
    folded = np.frombuffer(text, np.uint8, len(text) // _BLOCK * _BLOCK) | 0x20  # `[` becomes `{`, and `]` `}`
    depth = np.cumsum(_per_block(folded == 0x7B) - _per_block(folded == 0x7D), dtype=np.int32)
    return bool(max(depth.max(), 0) - min(depth.min(), 0) + _BLOCK > MAX_NESTING)


def _per_block(found: Bools) -> Ints:
    if hasattr(np, "bitwise_count"):  # numpy 2
        counts: Ints = np.bitwise_count(np.packbits(found).view(np.uint64)).view(np.int8)
    else:
        counts = found.reshape(-1, _BLOCK).sum(axis=1, dtype=np.int8)
    return counts


#: How far past a value its end is looked for. Text must reach this far beyond it, unless the file ends first.
LOOKAHEAD = 512
_MAX_INNER_QUOTES = 500

_EVENT_KEY = rb'"(?:ph|cat|name|pid|tid|ts|dur|args|id|bp|s)"\s*:'
#: The gap between two events, as far as it can be told without parsing.
BOUNDARY = re.compile(rb"\}\s*,\s*(?=\{\s*" + _EVENT_KEY + rb")")

_SPACE = re.compile(rb"\s*")
_KEY = re.compile(rb'("[^"\\\x00-\x1f]*(?:\\.[^"\\\x00-\x1f]*)*")\s*:')
_BARE = re.compile(rb'[^,{}\[\]"\n]*')
_CLOSED = rb"(?:\s*[}\]])+\s*(?:,\s*[\"{\[\d\]}-]|\{|$)"
_AFTER_MEMBER = re.compile(rb'\s*,[\s,]*(?:"[^"\n]{0,200}"\s*:|\}|$)|\s*$|\s+' + _EVENT_KEY + b"|" + _CLOSED)
_AFTER_ITEM = re.compile(rb'\s*,\s*(?:["{\[\]\d-]|true|false|null|$)|\s*$|' + _CLOSED)
_SURELY_AFTER = re.compile(rb"\s*,\s*" + _EVENT_KEY + rb"|[,\]]*[ \r]*\n")


class Incomplete(Exception):
    """The text ends before the value does."""


class Hopeless(Exception):
    """The text is no JSON value, however it is read."""


def repair(text: bytes) -> tuple[bytes, int]:
    """The value that `text` begins with, as valid JSON, and where it ends in `text`."""
    mender = _Mender(text)
    mender.value(_AFTER_MEMBER, 0)
    return b"".join(mender.parts), mender.at


def _valid(token: bytes) -> bool:
    try:
        msgspec.json.decode(token)
    except ValueError:
        return False
    return True


def _literal(content: bytes) -> bytes:
    return msgspec.json.encode(content.decode(errors="replace"))


class _Mender:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self.at = 0
        self.parts: list[bytes] = []

    def _peek(self) -> bytes:
        space = _SPACE.match(self.text, self.at)
        assert space
        self.at = space.end()
        if self.at >= len(self.text):
            raise Incomplete
        return self.text[self.at : self.at + 1]

    def value(self, after: re.Pattern[bytes], depth: int) -> None:
        first = self._peek()
        if first in b"{[":
            self._container(first, depth + 1)
        elif first == b'"':
            self._string(after)
        elif depth == 0 and first in b"}]":
            raise Hopeless
        else:
            self._bare()

    def _container(self, opener: bytes, depth: int) -> None:
        if depth > MAX_NESTING:
            raise RecursionError
        closer = b"}" if opener == b"{" else b"]"
        self.parts.append(opener)
        self.at += 1
        separator = b""
        while (following := self._peek()) != closer:
            if following == b",":
                self.at += 1
                continue
            if following in b"}]":
                raise Hopeless
            self.parts.append(separator)
            separator = b","
            if opener == b"{":
                self._key()
            self.value(_AFTER_MEMBER if opener == b"{" else _AFTER_ITEM, depth)
        self.parts.append(closer)
        self.at += 1

    def _key(self) -> None:
        key = _KEY.match(self.text, self.at)
        if not key:
            cut_off = self.text.startswith(b'"', self.at) and self.text.find(b":", self.at) < 0
            raise Incomplete if cut_off else Hopeless
        self.parts += [key[1] if _valid(key[1]) else _literal(key[1][1:-1]), b":"]
        self.at = key.end()

    def _bare(self) -> None:
        word = _BARE.match(self.text, self.at)
        assert word
        self.at = word.end()
        token = word[0].strip()
        self.parts.append(b"null" if not token else token if _valid(token) else _literal(token))

    def _string(self, after: re.Pattern[bytes]) -> None:
        text, start = self.text, self.at
        plain = _STRING.match(text, start)
        if plain and after.match(text, plain.end()) and _valid(plain[0]):
            self.parts.append(plain[0])
            self.at = plain.end()
            return
        if self.parts[-2:-1] in ([b'"ph"'], [b'"cat"']):
            raise Hopeless  # these hold no user's text, and a guess would hide that the event is lost
        # Nothing was escaped. It ends at the first quote that JSON can go on from, with its inner quotes paired.
        end = start
        for inner in range(_MAX_INNER_QUOTES):
            end = text.find(b'"', end + 1)
            if end < 0:
                raise Incomplete
            ends_list = after is _AFTER_ITEM and text.startswith(b"]", end + 1)
            if after.match(text, end + 1) and (inner % 2 == 0 or ends_list or _SURELY_AFTER.match(text, end + 1)):
                if BOUNDARY.search(text, start, end):
                    break
                self.parts.append(_literal(text[start + 1 : end]))
                self.at = end + 1
                return
        raise Hopeless
