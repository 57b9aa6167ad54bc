"""Reads a large JSON trace on several cores.

The file is cut at guessed boundaries between events, and each part is wrapped to be a trace by itself. A wrong guess
leaves a part that is not valid, and then the file is read in one piece instead.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from trace_tools.read.kineto.repair import BOUNDARY
from trace_tools.util.files import Progress, TraceFile
from trace_tools.util.fork import can_fork, cores

#: The least content that is worth a process.
MIN_PART = 32 << 20
_MAX_PARTS = 4
#: About how much smaller compression makes a trace, and the share of reading time that unpacking it takes.
_PACKING, _UNPACKING = 10, 0.15


class FileSlice(TraceFile):
    """The events from the first boundary past the share `begin` of the file to the first one past `end`."""

    def __init__(self, file: TraceFile, progress: Progress | None, begin: float, end: float, bare_array: bool) -> None:
        super().__init__(file.name, file.path, progress)
        self.begin, self.end, self.bare_array = begin, end, bare_array

    def blocks(self) -> Iterator[bytes]:
        inside = self.begin == 0
        for read, block in self.blocks_from(self.begin):
            if not inside:
                if read <= self.begin or not (cut := BOUNDARY.search(block)):
                    continue
                if read > self.end:
                    return  # the next part begins at the same place; being empty, this one is refused
                inside, block = True, (b"[" if self.bare_array else b'{"traceEvents": [') + block[cut.end() :]
            elif read > self.end and (cut := BOUNDARY.search(block)):
                yield block[: cut.start()] + (b"}]" if self.bare_array else b"}]}")
                return
            yield block


def split(file: TraceFile) -> list[FileSlice]:
    """The parts to read side by side; none where the file is small, or this is no process to fork."""
    if not can_fork():
        return []
    packed = file.is_compressed()
    size = os.path.getsize(file.path) * (_PACKING if packed else 1)
    count = min(size // MIN_PART, cores(), _MAX_PARTS)
    if count < 2:
        return []
    # A later part must first unpack all that comes before it, so it is given less.
    shares = [(1 - _UNPACKING * packed) ** number for number in range(count)]
    ends = [sum(shares[: number + 1]) / sum(shares) for number in range(count)]
    bare_array = file.head().lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    report = file.progress

    def progress(done: int, total: int) -> None:
        if report:
            report(min(int(done / ends[0]), total), total)

    return [
        FileSlice(file, None if begin else progress, begin, end, bare_array)
        for begin, end in zip([0.0, *ends], ends, strict=False)
    ]
