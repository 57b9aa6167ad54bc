"""A trace file as a stream of bytes that can be read more than once, however it is compressed."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import BinaryIO

from trace_tools.util.errors import InputError

StrPath = str | os.PathLike[str]
#: Called with the bytes of the file that were read so far, and its size.
Progress = Callable[[int, int], None]

BLOCK = 1 << 18
_HEAD = 1 << 18


class TraceFile:
    def __init__(self, name: str, path: str, progress: Progress | None = None) -> None:
        """`name` is what messages call the file. It differs from `path` where that is a temporary copy."""
        self.name, self.path, self.progress = name, path, progress

    def blocks(self) -> Iterator[bytes]:
        """The file's content, decompressed. A compressed stream that was cut off ends early."""
        return (block for _, block in self.blocks_from(0))

    def blocks_from(self, share: float) -> Iterator[tuple[float, bytes]]:
        """Each block with the share of the file that is read by its end. Those before `share` may be left out."""
        with _named_errors(self.name), open(self.path, "rb") as file:
            size = max(os.fstat(file.fileno()).st_size, 1)
            unpack = _unpacker(file.peek(4))
            if unpack is _plain:
                file.seek(max(int(share * size) // BLOCK - 1, 0) * BLOCK)
            for block in unpack(file):
                if self.progress:
                    self.progress(file.tell(), size)
                yield min(file.tell() / size, 1), block

    def head(self) -> bytes:
        """The start of the content: enough to tell what the file is."""
        head = b""
        for block in TraceFile(self.name, self.path).blocks():
            head += block
            if len(head) >= _HEAD:
                break
        return head[:_HEAD]

    def is_compressed(self) -> bool:
        with _named_errors(self.name), open(self.path, "rb") as file:
            return _unpacker(file.read(4)) is not _plain


@contextlib.contextmanager
def opened(path: StrPath, progress: Progress | None = None) -> Iterator[TraceFile]:
    """`-` is standard input. That and other pipes are copied to a temporary file, as some work takes two passes."""
    name = os.fspath(path)
    with contextlib.ExitStack() as stack:
        if name == "-":
            if sys.stdin is None or sys.stdin.closed:
                raise InputError("standard input", "it is closed", "Pipe a trace into it, or name a file")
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


@contextlib.contextmanager
def unchanged(file: TraceFile) -> Iterator[None]:
    """For work that opens a file more than once. If it changed meanwhile, that is the error to report."""

    def version() -> tuple[int, ...]:
        with _named_errors(file.name):
            status = os.stat(file.path)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    before = version()
    changed = InputError(file.name, "it changed while it was being read", "Wait until it is written, and try again")
    try:
        yield
    except Exception:
        if version() == before:
            raise
        raise changed from None
    if version() != before:
        raise changed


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


def _unpacker(magic: bytes) -> Callable[[BinaryIO], Iterator[bytes]]:
    return _gunzip if magic.startswith(b"\x1f\x8b") else _unzstd if magic.startswith(_ZSTD) else _plain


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

    # `zstd --long=31` refers back by up to 2 GB, and the library's own limit is 128 MB.
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << zstandard.WINDOWLOG_MAX)
    # Each read stops at the end of a frame, so that the frame's last bytes are not lost if what follows is none.
    reader = decompressor.stream_reader(file, read_across_frames=False, closefd=False)
    try:
        yield from iter(lambda: reader.read(BLOCK), b"")
    except zstandard.ZstdError as error:
        if "not enough memory" in str(error):
            raise MemoryError from None
        if "Unknown frame descriptor" not in str(error):  # as with gzip, padding may follow the last frame
            raise _Damaged(error) from None
