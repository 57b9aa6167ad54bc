"""Writes a trace as JSON: plain, gzip or zstd."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from trace_tools.annotate.events import WholeEvent, encode, to_json

_BLOCK = 1 << 20
_BACKSLASH = ord("\\")
_ESCAPE = re.compile(rb'\\(?:(\\)(?=")|.)')


class JsonWriter:
    float_times = True

    def __init__(self, file: BinaryIO, keys: Mapping[str, bytes], compressor: Any = None) -> None:
        self._file = file
        self._compressor = compressor
        # A branch is not compressed, and might not fit on the disk.
        self.can_branch = compressor is None
        self._held = bytearray()
        self._separator = b""
        self._put(b"{%s" % _for_perfetto(b"".join(b"%s:%s," % (to_json(key), value) for key, value in keys.items())))
        self._put(b'"traceEvents":[')

    def write(self, events: list[WholeEvent]) -> None:
        self.write_text(encode(events))

    def write_text(self, array: bytes) -> None:
        if len(array) > 2:
            self._put(self._separator)
            self._put(memoryview(_for_perfetto(array))[1:-1])
            self._separator = b","

    def finish(self, keys: Mapping[str, bytes]) -> None:
        self._put(b"]%s}\n" % b"".join(b",%s:%s" % (to_json(key), value) for key, value in keys.items()))
        if self._compressor:
            self._file.write(self._compressor.compress(self._held) + self._compressor.flush())

    def branch(self, batches: Iterable[list[WholeEvent]], file: BinaryIO) -> None:
        for array in map(encode, batches):
            if len(array) > 2:
                file.writelines((b",", memoryview(_for_perfetto(array))[1:-1]))

    def graft(self, file: BinaryIO, branch: None) -> bool:
        if not self._separator:
            self._separator = file.read(1)
        shutil.copyfileobj(file, self._file, _BLOCK)
        return True

    def _put(self, data: bytes | memoryview) -> None:
        if not self._compressor:
            self._file.write(data)
            return
        # In blocks of one size, so that the same text gives the same file however it was cut into chunks.
        self._held += data
        while len(self._held) >= _BLOCK:
            self._file.write(self._compressor.compress(self._held[:_BLOCK]))
            del self._held[:_BLOCK]


def _for_perfetto(text: bytes) -> bytes:
    """Perfetto refuses a whole file if a string in it ends with a backslash, unless that is spelt by its number."""
    if _BACKSLASH not in text:
        return text
    return _ESCAPE.sub(lambda escape: rb"\u005c" if escape[1] else escape[0], text)


@contextlib.contextmanager
def plain(file: BinaryIO, keys: Mapping[str, bytes]) -> Iterator[JsonWriter]:
    yield JsonWriter(file, keys)


@contextlib.contextmanager
def gzip(file: BinaryIO, keys: Mapping[str, bytes]) -> Iterator[JsonWriter]:
    from isal import isal_zlib

    yield JsonWriter(file, keys, isal_zlib.compressobj(wbits=16 + isal_zlib.MAX_WBITS))


@contextlib.contextmanager
def zstd(file: BinaryIO, keys: Mapping[str, bytes]) -> Iterator[JsonWriter]:
    import zstandard

    yield JsonWriter(file, keys, zstandard.ZstdCompressor().compressobj())
