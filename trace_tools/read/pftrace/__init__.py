"""Perfetto's protobuf traces, as `annotate` and other tools make them from the PyTorch profiler's.

There are two ways to read one. `columns` is the fast one, and keeps only what a `Trace` holds. `events` gives every
event as JSON, for `annotate` and for the rare file that `columns` declines. Both are imported on use, as protobuf is
slow to load.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from trace_tools.model.trace import Trace
from trace_tools.read import kineto
from trace_tools.read.contract import Chunk, Decode, Key, ReadOptions, T, TraceFormat
from trace_tools.util.files import TraceFile


def accepts(head: bytes) -> bool:
    # The tag of a packet is a line feed, with which JSON may begin too. But JSON has no other control characters.
    if not head.startswith(b"\n") or not re.search(rb"[\x00-\x08\x0e-\x1f]", head[:4096]):
        return False
    if not kineto.FORMAT.accepts(head):
        return True
    from trace_tools.read.pftrace.wire import begins_with_packets

    return begins_with_packets(head)


def read(file: TraceFile, options: ReadOptions) -> list[Trace]:
    from trace_tools.read.pftrace.columns import read_columns

    traces = None if options.positions else read_columns(file, options)
    return traces or kineto.read_events(chrome_events, file, options)


def chrome_events(file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    from trace_tools.read.pftrace import events

    return events.chrome_events(file, decode, warnings)


FORMAT = TraceFormat((".pftrace", ".perfetto-trace"), accepts, read, chrome_events)
