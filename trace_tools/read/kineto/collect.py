"""Turns decoded events into batches of columns, and hands those to a `TraceBuilder`."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from trace_tools.model.trace import Annotation, Collective, Lane, OpInputs, Signature, Thread, TrackId
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.contract import ChromeEvents, Chunk, ReadOptions
from trace_tools.read.kineto.events import BATCH, AnyEvent, Decoded, decode, format_time, nanoseconds, parse_time
from trace_tools.read.roles import GPU_KINDS, MISSED_IF_LOST, Group
from trace_tools.read.tables import NO_TIME, Columns, LazyDict, track_id
from trace_tools.util.arrays import Ints, ints
from trace_tools.util.files import TraceFile

#: For `bytes.translate`: turns a string of groups into a mask of one group.
_SELECTORS = {group: bytes(code == group for code in range(256)) for group in Group if group != Group.IGNORED}
_OF_A_PROCESS = bytes(code not in (Group.IGNORED, Group.GPU, Group.METADATA) for code in range(256))


@dataclass
class Collected:
    """What a file, or a part of one, holds."""

    builder: TraceBuilder
    #: The number of elements in its list of events, and whether any of them is an event.
    count: int = 0
    has_events: bool = False
    has_pairs: bool = False
    ends_with_events: bool = False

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
    def __init__(self, builder: TraceBuilder) -> None:
        self.pairs = PairJoiner()
        self._builder = builder
        self._gpu, self._cpu = GpuSide(builder), CpuSide(builder)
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
            if group == Group.GPU:
                self._gpu.add(list(compress(events, chosen)), regular, self._positions(chosen, begins, first_position))
            elif group == Group.METADATA:
                for event in compress(events, chosen):
                    if event.name == "process_name":
                        self._builder.hints.name(track_id(event.pid), event.args.name)
            else:
                self._cpu.add(group, compress(events, chosen), regular)

    def columns(self, group: int, events: list[AnyEvent]) -> Columns:
        """All but the times of events of one group, for a reader that has the times in columns already."""
        return self._gpu.columns(events) if group == Group.GPU else self._cpu.columns(group, events)

    def flush(self) -> None:
        self._gpu.flush(self._regular)
        self._cpu.flush(self._regular)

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

    def _positions(self, chosen: bytes, begins: dict[int, int], first_position: int) -> Ints | None:
        if not self._builder.options.positions:
            return None
        positions = np.flatnonzero(np.frombuffer(chosen, bool)) + first_position
        if not begins:
            return positions
        ends = positions.tolist()
        self._builder.pair_ends.update({begins[end]: end for end in ends if end in begins})
        return ints(begins.get(end, end) for end in ends)


class GpuSide:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._description: LazyDict[int] = LazyDict(self._describe)
        self._pending: dict[str, list[Any]] = defaultdict(list)

    def add(self, events: list[AnyEvent], regular: bool, positions: Ints | None) -> None:
        # Only numbers are kept, so that the events are freed while they are still in the processor's cache.
        pending = self._pending
        for name, values in self._values(events).items():
            pending[name] += values
        pending["ts"] += [e.ts for e in events]
        pending["dur"] += [e.dur for e in events]
        if positions is not None:
            pending["positions"].append(positions)
        if len(pending["ts"]) >= BATCH or not regular:
            self.flush(regular)

    def flush(self, regular: bool) -> None:
        pending, self._pending = self._pending, defaultdict(list)
        if pending:
            start, duration = nanoseconds(pending.pop("ts"), regular), nanoseconds(pending.pop("dur"), regular)
            positions = {"position": np.concatenate(pending.pop("positions"))} if "positions" in pending else {}
            self._builder.add_gpu(_as_columns(pending) | positions | {"start": start, "duration": duration})

    def columns(self, events: list[AnyEvent]) -> Columns:
        return _as_columns(self._values(events))

    def _values(self, events: list[AnyEvent]) -> dict[str, list[int]]:
        args = [e.args for e in events]
        description, annotations, collectives = self._description, self._builder.annotations, self._builder.collectives
        values = {
            "description": [
                description[e.cat, e.name, a.grid, a.block, a.bytes, a.device, a.stream, e.pid, e.tid]
                for e, a in zip(events, args, strict=True)
            ],
            "correlation": [a.correlation for a in args],
            "graph_id": [a.graph_id for a in args],
            "node_id": [a.node_id for a in args],
            "annotation": [
                annotations[Annotation(a.annotation, a.name or a.old_name, a.autograd_phase)]
                if a.annotation or a.name or a.old_name
                else 0
                for a in args
            ],
        }
        values["collective"] = [
            collectives[Collective(a.collective, a.elements_in, a.elements_out, a.group_size, a.dtype)]
            if a.collective
            else -1
            for a in args
        ]
        return values

    def _describe(self, key: tuple[Any, ...]) -> int:
        """The numbers of an event's signature and lane, in one integer so that one look-up finds both."""
        category, name, grid, block, size, device, stream, pid, tid = key
        signature = Signature(GPU_KINDS[category], name, grid, block, size)
        place = (pid if device is None else device, tid if stream is None else stream, pid, tid)
        return self._builder.signatures[signature] << 32 | self._builder.lanes[Lane(*map(track_id, place))]


def _as_columns(values: dict[str, list[int]]) -> Columns:
    columns = {name: ints(column) for name, column in values.items()}
    description = columns.pop("description")
    return columns | {"signature": description >> 32, "lane": description & 0xFFFFFFFF}


class CpuSide:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._pending: dict[int, list[AnyEvent]] = defaultdict(list)
        self._thread: LazyDict[int] = LazyDict(lambda pair: builder.threads[Thread(*map(track_id, pair))])

    def add(self, group: int, events: Iterable[AnyEvent], regular: bool) -> None:
        self._pending[group] += events
        if len(self._pending[group]) >= BATCH or not regular:
            self._convert(group, regular)

    def flush(self, regular: bool) -> None:
        for group in self._pending:
            self._convert(group, regular)

    def _convert(self, group: int, regular: bool) -> None:
        events, self._pending[group] = self._pending[group], []
        if events:
            start = nanoseconds([e.ts for e in events], regular)
            duration = nanoseconds([e.dur for e in events], regular)
            self._builder.add(group, self.columns(group, events) | {"start": start, "duration": duration})

    def columns(self, group: int, events: list[AnyEvent]) -> Columns:
        thread = self._thread
        return {
            "thread": ints([thread[e.pid, e.tid] for e in events]),
            "name": self._builder.names.numbers([e.name for e in events]),
            **(self._call_columns(events) if group == Group.CALL else self._op_columns(group, events)),
        }

    def _call_columns(self, events: list[AnyEvent]) -> Columns:
        names, signatures = self._builder.names, self._builder.signatures
        args = [e.args for e in events]
        columns = {"correlation": ints([a.correlation for a in args])}
        if any([a.kernel for a in args]):  # noqa: C419 (a list is faster)
            columns["kernel"] = ints([names[a.kernel] if a.kernel else -1 for a in args])
            columns["signature"] = ints(
                signatures[Signature("kernel", a.kernel, a.grid, a.block, -1)] if a.kernel else -1 for a in args
            )
        return columns

    def _op_columns(self, group: int, events: list[AnyEvent]) -> Columns:
        args = [e.args for e in events]
        columns = {
            "sequence_number": ints([a.sequence for a in args]),
            "forward_thread": ints([a.forward_thread for a in args]),
        }
        if group in (Group.OP, Group.OLD_OP, Group.RANGE):
            inputs: LazyDict[int] = LazyDict(lambda texts: self._builder.op_inputs[OpInputs(*texts)])
            # Adding to empty bytes is the fastest way to copy a `Raw`.
            columns["inputs"] = ints(
                [inputs[b"" + a.dims, b"" + a.types, b"" + a.strides, b"" + a.concrete] for a in args]
            )
        return columns


class PairJoiner:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], list[tuple[int, AnyEvent]]] = defaultdict(list)

    @property
    def seen(self) -> bool:
        return bool(self._open)

    def join(self, events: list[AnyEvent], first_position: int) -> dict[int, int]:
        """Puts the complete event in the place of each `E`. Returns the position of each `B` by that of its `E`."""
        begins = {}
        for index, event in enumerate(events):
            if event.ph == "B":
                event.ts = event.ts and event.ts.copy()  # a Raw would keep its whole chunk alive
                self._open[str(event.pid), str(event.tid)].append((first_position + index, event))
            elif event.ph == "E" and (stack := self._open[str(event.pid), str(event.tid)]):
                begins[first_position + index], begin = stack.pop()
                events[index] = _complete(begin, event)
        return begins

    def unfinished(self) -> list[AnyEvent]:
        return [event for stack in self._open.values() for _, event in stack]


def _complete(begin: AnyEvent, end: AnyEvent) -> AnyEvent:
    start, stop = parse_time(begin.ts), parse_time(end.ts)
    duration = None if NO_TIME in (start, stop) else msgspec.Raw(format_time(stop - start))
    blank = type(begin.args)()
    late = {
        field: value
        for field in begin.args.__struct_fields__
        if (value := getattr(end.args, field, getattr(blank, field))) != getattr(blank, field)
    }
    args = msgspec.structs.replace(begin.args, **late)
    return msgspec.structs.replace(begin, ph="X", dur=duration, args=args)
