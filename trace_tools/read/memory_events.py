"""The `[memory]` events that the PyTorch profiler writes under `profile_memory=True`.

They are read in a pass of their own, so that the commands that have no use for them do not pay for them.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from trace_tools.model.trace import Thread, Trace
from trace_tools.read import has_chrome_events, scan
from trace_tools.read.contract import Chunk
from trace_tools.read.kineto.events import parse_time
from trace_tools.read.tables import NO_TIME, track_id
from trace_tools.util.arrays import Ints
from trace_tools.util.files import TraceFile

_NAME = "[memory]"
_CPU_TYPE = 0
#: The `device` of the host's memory.
CPU = -1
_Count = Annotated[int, msgspec.Meta(gt=-(1 << 48), lt=1 << 48)]


class MemoryEvents(NamedTuple):
    """The allocations and frees, in order of time."""

    time: Ints
    #: Indexes `Trace.threads`, or is -1 for a thread that did nothing else.
    thread: Ints
    device: Ints
    address: Ints
    #: Negative for a free.
    size: Ints
    #: The device's totals just after the event. -1 before torch 1.10, which wrote no addresses either.
    allocated: Ints
    reserved: Ints


class _MemoryArgs(msgspec.Struct, gc=False):
    size: _Count = msgspec.field(name="Bytes")
    device_type: int = msgspec.field(name="Device Type")
    device: _Count = msgspec.field(name="Device Id")
    address: int = msgspec.field(default=0, name="Addr")
    allocated: _Count = msgspec.field(default=-1, name="Total Allocated")
    reserved: _Count = msgspec.field(default=-1, name="Total Reserved")


class _MemoryEvent(msgspec.Struct, gc=False):
    name: str
    ts: msgspec.Raw
    args: _MemoryArgs
    pid: int | str = 0
    tid: int | str = 0


_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode = msgspec.json.Decoder(_MemoryEvent, strict=False).decode


def read_memory_events(file: TraceFile, trace: Trace) -> MemoryEvents:
    """Those of the process of `trace`, which was read from `file`."""
    threads = {thread: number for number, thread in enumerate(trace.threads)}
    tables = [np.zeros((0, len(MemoryEvents._fields)), np.int64)]
    for piece in scan(file, _split, Counter()) if has_chrome_events(file) else ():
        if not isinstance(piece, Chunk) or _NAME.encode() not in piece.data:
            continue
        rows = []
        for event in _memory_events(piece.events):
            thread, args, time = Thread(track_id(event.pid), track_id(event.tid)), event.args, parse_time(event.ts)
            if time != NO_TIME and (not trace.merged or str(thread.pid) == trace.process):
                device = CPU if args.device_type == _CPU_TYPE else args.device
                place = (time, threads.get(thread, -1), device, args.address % (1 << 63))
                rows.append((*place, args.size, args.allocated, args.reserved))
        tables.append(np.array(rows, np.int64).reshape(-1, len(MemoryEvents._fields)))
    table = np.concatenate(tables)
    return MemoryEvents(*table[np.argsort(table[:, 0], kind="stable")].T)


def _memory_events(texts: list[msgspec.Raw]) -> list[_MemoryEvent]:
    """A damaged event is passed over. The allocator's totals then show the gap, and that gets a warning."""
    events = []
    for text in texts:
        if _NAME.encode() in bytes(text):
            with contextlib.suppress(ValueError):
                events.append(_decode(text))
    return [event for event in events if event.name == _NAME and event.args.size]
