"""Collects a file's pieces: sends each decoded event to the side of the trace that keeps it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from trace_tools.model.labelmap import TRACE_KEY_PREFIX
from trace_tools.model.trace import Annotation, Collective, Lane, OpInputs, Role, Signature, Thread
from trace_tools.util.arrays import Interner, Ints, ints, narrow, take

from ..tables import Columns
from .cpu_side import CpuSide
from .events import Decoded
from .gpu_side import GpuSide
from .pairs import Pairs
from .pieces import Chunk, Key
from .roles import MISSED_IF_LOST, Group


@dataclass
class Collected:
    """What a file, or a part of one, holds: columns in file order, and the tables that they index."""

    count: int
    gpu: Columns
    calls: Columns
    cpu: dict[Role, Columns]
    signatures: Interner[Signature]
    lanes: Interner[Lane]
    annotations: Interner[Annotation]
    threads: Interner[Thread]
    names: Interner[str]
    inputs: Interner[OpInputs]
    collectives: Interner[Collective]
    header: dict[str, bytes]
    #: The value of each top-level key that holds a label map. A file may repeat such a key.
    maps: list[bytes]
    pair_ends: dict[int, int]
    warnings: Counter[str]
    has_events: bool
    has_pairs: bool
    ends_with_events: bool
    part_starts: tuple[int, ...] = ()

    def absorb(self, later: Collected) -> None:
        """Appends the part that follows this one, and empties it."""
        numbers = {
            column: getattr(self, table).numbers(getattr(later, table)) for column, table in _TABLE_OF_COLUMN.items()
        }
        later.gpu["position"] = later.gpu["position"] + np.int64(self.count)
        tables = [(self.gpu, later.gpu), (self.calls, later.calls), *((self.cpu[r], later.cpu[r]) for r in Role)]
        for ours, theirs in tables:
            for name in ours:
                column = take(narrow(numbers[name]), theirs.pop(name)) if name in numbers else theirs.pop(name)
                ours[name] = np.concatenate((ours[name], column))
        self.part_starts += (self.count,)
        self.count += later.count
        self.header |= later.header
        self.maps += later.maps
        self.warnings += later.warnings
        self.has_events |= later.has_events


_TABLE_OF_COLUMN = {
    "signature": "signatures",
    "lane": "lanes",
    "annotation": "annotations",
    "thread": "threads",
    "name": "names",
    "kernel": "names",
    "inputs": "inputs",
    "collective": "collectives",
}


class Builder:
    def __init__(self, warnings: Counter[str], *, positions: bool, details: bool) -> None:
        self._count = 0
        self._pair_ends: dict[int, int] = {}
        self._signatures: Interner[Signature] = Interner()
        self._gpu = GpuSide(self._signatures, warnings, details)
        self._cpu = CpuSide(self._signatures, warnings, details)
        self._warnings = warnings
        self._keep_positions = positions
        self._pairs = Pairs()
        self._regular = True

    def collect(self, pieces: Iterable[Key | Chunk[Decoded]]) -> Collected:
        header: dict[str, bytes] = {}
        maps = []
        has_events = ends_with_events = False
        for piece in pieces:
            ends_with_events = isinstance(piece, Chunk)
            if isinstance(piece, Chunk):
                has_events = has_events or any(event.ph for event in piece.events.events)
                self._add(piece.events)
                continue
            header[piece.name] = piece.value
            if piece.name.startswith(TRACE_KEY_PREFIX) and piece.value.startswith(b'"'):
                maps.append(piece.value)
        self._flush()
        self._warnings["unreadable_event"] += sum(e.cat.group in MISSED_IF_LOST for e in self._pairs.unfinished())
        gpu, cpu = self._gpu, self._cpu
        return Collected(
            count=self._count,
            gpu=gpu.table.finish(),
            calls=cpu.calls.finish(),
            cpu={role: table.finish() for role, table in cpu.tables.items()},
            signatures=self._signatures,
            lanes=gpu.lanes,
            annotations=gpu.annotations,
            threads=cpu.threads,
            names=cpu.names,
            inputs=cpu.inputs,
            collectives=gpu.collectives,
            header=header,
            maps=maps,
            pair_ends=self._pair_ends,
            warnings=self._warnings,
            has_events=has_events,
            has_pairs=self._pairs.seen,
            ends_with_events=ends_with_events,
        )

    def _add(self, chunk: Decoded) -> None:
        events, regular = chunk
        if regular != self._regular:
            self._flush()
            self._regular = regular
        if regular:
            begins, groups = {}, bytes([e.cat.group for e in events])
        else:
            begins = self._pairs.join(events, self._count)
            groups = bytes([e.cat.group if e.ph == "X" else Group.IGNORED for e in events])
        for group, selector in _SELECTORS.items():
            if group not in groups:
                continue
            chosen = groups.translate(selector)
            if group == Group.GPU:
                self._gpu.add(list(compress(events, chosen)), regular, self._positions(chosen, begins))
            else:
                self._cpu.add(group, compress(events, chosen), regular)
        self._count += len(events)

    def _flush(self) -> None:
        self._gpu.flush(self._regular)
        self._cpu.flush(self._regular)

    def _positions(self, chosen: bytes, begins: dict[int, int]) -> Ints | None:
        if not self._keep_positions:
            return None
        positions = np.flatnonzero(np.frombuffer(chosen, bool)) + self._count
        if not begins:
            return positions
        ends = positions.tolist()
        self._pair_ends.update({begins[end]: end for end in ends if end in begins})
        return ints(begins.get(end, end) for end in ends)


#: For `bytes.translate`: turns a string of groups into a mask of one group.
_SELECTORS = {group: bytes(code == group for code in range(256)) for group in Group if group != Group.IGNORED}
