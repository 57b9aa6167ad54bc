"""A trace file as a stream of bytes that can be read more than once, however it is compressed."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from ..errors import InputError

StrPath = str | os.PathLike[str]
#: Called with the bytes of the file that were read so far, and its size.
Progress = Callable[[int, int], None]

BLOCK = 1 << 18


@dataclass(frozen=True)
class TraceFile:
    name: str
    path: str
    progress: Progress | None = None

    def blocks(self) -> Iterator[bytes]:
        """The file's content, decompressed. A compressed stream that was cut off ends early."""
        with _named_errors(self.name), open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            magic = file.peek(4)
            unpack = _gunzip if magic.startswith(b"\x1f\x8b") else _unzstd if magic.startswith(_ZSTD) else _plain
            for block in unpack(file):
                if self.progress:
                    self.progress(file.tell(), size)
                yield block

    def head(self) -> bytes:
        """The first block of the content: enough to tell what the file is."""
        return next(TraceFile(self.name, self.path).blocks(), b"")


@contextlib.contextmanager
def opened(path: StrPath, progress: Progress | None = None) -> Iterator[TraceFile]:
    """`-` is standard input. That and other pipes are copied to a temporary file, as some work takes two passes."""
    name = os.fspath(path)
    with contextlib.ExitStack() as stack:
        if name == "-":
            name, pipe = "standard input", sys.stdin.buffer
        else:
            with _named_errors(name):
                pipe = None if stat.S_ISREG(os.stat(name).st_mode) else stack.enter_context(open(name, "rb"))
        if pipe is None:
            yield TraceFile(name, name, progress)
            return
        copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphlabel-")), "trace")
        with _named_errors(name, "Check that the temporary folder (TMPDIR) has room"), open(copy, "wb") as file:
            shutil.copyfileobj(pipe, file)
        yield TraceFile(name, copy, progress)


class _Damaged(Exception):
    pass


_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd begins with a skippable frame


@contextlib.contextmanager
def _named_errors(name: str, remedy: str = "Check the path and its permissions") -> Iterator[None]:
    try:
        yield
    except IsADirectoryError:
        raise InputError(name, "it is a folder", "Name a trace file inside it") from None
    except OSError as error:
        raise InputError(name, f"cannot be read ({error.strerror or error})", remedy) from None
    except _Damaged as error:
        raise InputError(name, f"its compressed data is damaged ({error})", "Copy or record it again") from None


def _plain(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(BLOCK), b"")


def _gunzip(file: BinaryIO) -> Iterator[bytes]:
    # A gzip file object would discard what it had inflated when it met the cut in a truncated file.
    from isal import igzip_lib

    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    while True:
        data = b""
        if inflater.eof:
            data = (inflater.unused_data + file.read(2)).lstrip(b"\0")
            if not data.startswith(b"\x1f\x8b"):
                return
            inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        elif inflater.needs_input:
            data = file.read(BLOCK // 4)
        starved = inflater.needs_input and not data
        try:
            block = inflater.decompress(data, BLOCK)
        except igzip_lib.IsalError as error:  # type: ignore[misc]  # isal's stubs declare an instance
            raise _Damaged(error) from None
        if block:
            yield block
        elif starved:
            return


def _unzstd(file: BinaryIO) -> Iterator[bytes]:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    try:
        yield from iter(lambda: reader.read(BLOCK), b"")
    except zstandard.ZstdError as error:
        raise _Damaged(error) from None
