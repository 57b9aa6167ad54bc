"""Turns decoded events into batches of columns, and hands those to a `TraceBuilder`."""

from __future__ import annotations

import contextlib
import struct
from collections import defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from trace_tools.model.trace import Annotation, Collective, Lane, OpInputs, Signature, Thread, TrackId
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.contract import ChromeEvents, Chunk, ReadOptions
from trace_tools.read.kineto.events import (
    NULL,
    Args,
    Decoded,
    KinetoEvent,
    decode,
    format_time,
    nanoseconds,
    parse_time,
)
from trace_tools.read.roles import GPU_KINDS, MISSED_IF_LOST, Group
from trace_tools.read.tables import NO_TIME, Columns, track_id
from trace_tools.util.arrays import Ints, ints
from trace_tools.util.files import TraceFile
from trace_tools.util.memo import Memo

#: Events wait until there are this many of a group, because one numpy call costs as much as dozens of events.
_BATCH = 1 << 14
#: How many descriptions are cached. A trace may have millions of names, such as frames that hold an object's address.
_CACHED = 1 << 16

#: For each tuple of columns, a row of their values for each event.
_Packed = dict[tuple[str, ...], bytes]

#: For `bytes.translate`: turns a string of groups into a mask of one group.
_SELECTORS = {group: bytes(code == group for code in range(256)) for group in Group if group != Group.IGNORED}
_OF_A_PROCESS = bytes(code not in (Group.IGNORED, Group.GPU, Group.METADATA) for code in range(256))


class Collected:
    """What a file, or a part of one, holds."""

    def __init__(self, builder: TraceBuilder) -> None:
        self.builder = builder
        #: The number of elements in its list of events, and whether any of them is an event.
        self.count = 0
        self.has_events = False
        self.has_pairs = False
        self.ends_with_events = False

    def absorb(self, later: Collected) -> None:
        self.builder.absorb(later.builder, self.count)
        self.count += later.count
        self.has_events |= later.has_events


def collect(chrome_events: ChromeEvents, options: ReadOptions, file: TraceFile) -> Collected:
    found = Collected(TraceBuilder(file.name, options))
    sorter = EventSorter(found.builder)
    for piece in chrome_events(file, decode, found.builder.warnings):
        found.ends_with_events = isinstance(piece, Chunk)
        if isinstance(piece, Chunk):
            found.has_events = found.has_events or any(event.ph for event in piece.events.events)
            sorter.add(piece, found.count)
            found.count += len(piece.events.events)
        else:
            found.builder.add_key(*piece)
    sorter.flush()
    found.has_pairs = sorter.pairs.seen
    found.builder.warnings["unreadable_event"] += sum(e.cat.group in MISSED_IF_LOST for e in sorter.pairs.unfinished())
    return found


class _RankArg(msgspec.Struct):
    rank: int


class _RankedEvent(msgspec.Struct):
    args: _RankArg


class EventSorter:
    """Sorts the events of each chunk into their groups, and hands each group to the builder a batch at a time."""

    def __init__(self, builder: TraceBuilder) -> None:
        self.pairs = PairJoiner()
        self._builder = builder
        self._packer = _Packer(builder)
        #: Only numbers wait here, so that the events are freed while they are still in the processor's cache.
        self._waiting: dict[int, dict[tuple[str, ...], bytearray]] = {}
        self._regular = True
        self._pids: set[TrackId] = set()

    def add(self, chunk: Chunk[Decoded], first_position: int) -> None:
        events, regular = chunk.events
        if regular != self._regular:
            self.flush()
            self._regular = regular
        if regular:
            begins, groups = {}, bytes([e.cat.group for e in events])
        else:
            begins = self.pairs.join(events, first_position)
            groups = bytes([e.cat.group if e.ph == "X" else Group.METADATA if e.ph == "M" else 0 for e in events])
        if self._builder.options.positions:
            self._note_new_pids(chunk, groups, first_position)
        for group, selector in _SELECTORS.items():
            if group not in groups:
                continue
            chosen = groups.translate(selector)
            members = list(compress(events, chosen))
            if group == Group.METADATA:
                for event in members:
                    if event.name == "process_name":
                        self._builder.hints.name(track_id(event.pid), event.args.name)
                continue
            packed = self._packer.pack(group, members) | self._pack_times(members)
            if group == Group.GPU and self._builder.options.positions:
                packed["position",] = self._positions(chosen, begins, first_position).tobytes()
            waiting = self._waiting.setdefault(group, defaultdict(bytearray))
            for names, data in packed.items():
                waiting[names] += data
            if len(waiting["start",]) >= 8 * _BATCH:
                self._hand_over(group)

    def columns(self, group: int, events: list[KinetoEvent]) -> Columns:
        """All but the times of events of one group, for a reader that has the times in columns already."""
        return _unpack(self._packer.pack(group, events))

    def flush(self) -> None:
        for group in list(self._waiting):
            self._hand_over(group)

    def _pack_times(self, events: list[KinetoEvent]) -> _Packed:
        """Regular times stay floats of microseconds until they are handed over. Others become nanoseconds now."""
        times = {("start",): [e.ts for e in events], ("duration",): [e.dur for e in events]}
        if self._regular:
            return {name: _pack(micros, "d") for name, micros in times.items()}
        return {name: _pack(list(map(parse_time, texts))) for name, texts in times.items()}

    def _hand_over(self, group: int) -> None:
        batch = _unpack(self._waiting.pop(group))
        if self._regular:
            batch |= {name: nanoseconds(batch[name].view(np.float64)) for name in ("start", "duration")}
        self._builder.add(group, batch)

    def _note_new_pids(self, chunk: Chunk[Decoded], groups: bytes, first_position: int) -> None:
        events, hints = chunk.events.events, self._builder.hints
        of_a_process = groups.translate(_OF_A_PROCESS)
        if self._pids.issuperset([event.pid for event in compress(events, of_a_process)]):
            return
        texts = msgspec.json.decode(chunk.data, type=list[msgspec.Raw])
        for index, event in compress(enumerate(events), of_a_process):
            if event.pid not in self._pids:
                self._pids.add(event.pid)
                hints.first_position.setdefault(track_id(event.pid), first_position + index)
                with contextlib.suppress(ValueError):
                    hints.ranks[track_id(event.pid)] = msgspec.json.decode(texts[index], type=_RankedEvent).args.rank

    def _positions(self, chosen: bytes, begins: dict[int, int], first_position: int) -> Ints:
        """The place in the file of each chosen event. For a `B`/`E` pair it is that of the `B`."""
        positions = np.flatnonzero(np.frombuffer(chosen, bool)) + first_position
        if not begins:
            return positions
        ends = positions.tolist()
        self._builder.pair_ends.update({begins[end]: end for end in ends if end in begins})
        return ints(begins.get(end, end) for end in ends)


class _Packer:
    """Packs what is kept of events into 64-bit numbers. Most of the time of reading a trace is spent here.

    Little differs from one event to the next but its times and ids. So the rest is looked up at once, in a cache
    whose values are rows of numbers that are already packed.
    """

    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._gpu_row, self._cpu_row = Memo(self._describe_gpu, _CACHED), Memo(self._describe_cpu, _CACHED)
        self._inputs = Memo(lambda joined: builder.op_inputs[OpInputs(*joined.split(b"\0"))], _CACHED)

    def pack(self, group: int, events: list[KinetoEvent]) -> _Packed:
        """Every column but the times, for events of one group."""
        if group == Group.GPU:
            return self._pack_gpu(events)
        row = self._cpu_row
        packed: _Packed = {("name", "thread"): b"".join([row[e.name, e.pid, e.tid] for e in events])}
        if group == Group.CALL:
            return packed | self._pack_calls([e.args for e in events])
        if group in (Group.OP, Group.OLD_OP, Group.RANGE):
            return packed | self._pack_ops([e.args for e in events])
        return packed

    def _pack_gpu(self, events: list[KinetoEvent]) -> _Packed:
        row = self._gpu_row
        rows = [
            row[
                e.cat, e.name, e.pid, e.tid, a.device, a.stream, a.grid, a.block, a.bytes, a.graph_id,
                (a.annotation or a.name or a.old_name) and (a.annotation, a.name or a.old_name, a.autograd_phase),
                a.collective and (a.collective, a.elements_in, a.elements_out, a.group_size, a.dtype),
            ]
            for e in events
            for a in [e.args]
        ]  # fmt: skip
        return {
            ("signature", "lane", "graph_id", "annotation", "collective"): b"".join(rows),
            ("correlation",): _pack([e.args.correlation for e in events]),
            ("node_id",): _pack([e.args.node_id for e in events]),
        }

    def _pack_calls(self, args: list[Args]) -> _Packed:
        names, signatures = self._builder.names, self._builder.signatures
        no_kernel = _pack([-1, -1])
        kernels = [  # only ROCm's calls name their kernel
            _pack([names[a.kernel], signatures[Signature("kernel", a.kernel, a.grid, a.block, -1)]])
            if a.kernel
            else no_kernel
            for a in args
        ]
        return {("correlation",): _pack([a.correlation for a in args]), ("kernel", "signature"): b"".join(kernels)}

    def _pack_ops(self, args: list[Args]) -> _Packed:
        inputs, join, no_shapes = self._inputs, b"\0".join, self._builder.op_inputs[OpInputs()]
        numbers = [
            no_shapes if a.dims is NULL else inputs[join((a.dims, a.types, a.strides, a.concrete))] for a in args
        ]
        return {
            ("sequence_number",): _pack([a.sequence for a in args]),
            ("forward_thread",): _pack([a.forward_thread for a in args]),
            ("inputs",): _pack(numbers),
        }

    def _describe_gpu(self, key: tuple[Any, ...]) -> bytes:
        category, name, pid, tid, device, stream, grid, block, size, graph_id, annotation, collective = key
        builder = self._builder
        place = (pid if device is None else device, tid if stream is None else stream, pid, tid)
        signature = builder.signatures[Signature(GPU_KINDS[category], name, grid, block, size)]
        lane = builder.lanes[Lane(*map(track_id, place))]
        annotation = builder.annotations[Annotation(*annotation)] if annotation else 0
        collective = builder.collectives[Collective(*collective)] if collective else -1
        return _pack([signature, lane, graph_id, annotation, collective])

    def _describe_cpu(self, key: tuple[str, TrackId, TrackId]) -> bytes:
        name, pid, tid = key
        return _pack([self._builder.names[name], self._builder.threads[Thread(track_id(pid), track_id(tid))]])


def _pack(numbers: list[Any], kind: str = "q") -> bytes:
    """Three times as fast as numpy at taking in a list."""
    return struct.pack(f"{len(numbers)}{kind}", *numbers)


def _unpack(packed: Mapping[tuple[str, ...], bytes | bytearray]) -> Columns:
    tables = ((names, np.frombuffer(data, np.int64).reshape(-1, len(names))) for names, data in packed.items())
    return {name: table[:, index] for names, table in tables for index, name in enumerate(names)}


class PairJoiner:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], list[tuple[int, KinetoEvent]]] = defaultdict(list)

    @property
    def seen(self) -> bool:
        return bool(self._open)

    def join(self, events: list[KinetoEvent], first_position: int) -> dict[int, int]:
        """Puts the complete event in the place of each `E`. Returns the position of each `B` by that of its `E`."""
        begins = {}
        for index, event in enumerate(events):
            if event.ph == "B":
                event.ts = event.ts.copy()  # a Raw would keep its whole chunk alive
                self._open[str(event.pid), str(event.tid)].append((first_position + index, event))
            elif event.ph == "E" and (stack := self._open[str(event.pid), str(event.tid)]):
                begins[first_position + index], begin = stack.pop()
                events[index] = _complete(begin, event)
        return begins

    def unfinished(self) -> list[KinetoEvent]:
        return [event for stack in self._open.values() for _, event in stack]


def _complete(begin: KinetoEvent, end: KinetoEvent) -> KinetoEvent:
    start, stop = parse_time(begin.ts), parse_time(end.ts)
    duration = NULL if NO_TIME in (start, stop) else msgspec.Raw(format_time(stop - start))
    blank = type(begin.args)()
    late = {
        field: value
        for field in begin.args.__struct_fields__
        if (value := getattr(end.args, field, getattr(blank, field))) != getattr(blank, field)
    }
    args = msgspec.structs.replace(begin.args, **late)
    return msgspec.structs.replace(begin, ph="X", dur=duration, args=args)
