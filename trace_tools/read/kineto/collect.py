"""Collects a file's pieces: sends each decoded event to the side of the trace that keeps it."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass
from itertools import compress

import msgspec
import numpy as np

from trace_tools.model.trace import TrackId
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.contract import ChromeEvents, ReadOptions
from trace_tools.read.kineto.cpu_side import CpuSide
from trace_tools.read.kineto.events import AnyEvent, Decoded, decode
from trace_tools.read.kineto.gpu_side import GpuSide
from trace_tools.read.kineto.pairs import PairJoiner
from trace_tools.read.pieces import Chunk
from trace_tools.read.roles import MISSED_IF_LOST, Group
from trace_tools.read.tables import Columns, track_id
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
    for piece in chrome_events(file, functools.partial(decode, details=options.details), found.builder.warnings):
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
