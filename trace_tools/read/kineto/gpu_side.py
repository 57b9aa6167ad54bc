"""Collects kernels, copies and memsets."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from trace_tools.model.trace import Annotation, Collective, Lane, Signature
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.categories import GPU_KINDS
from trace_tools.read.kineto.events import BATCH, AnyEvent, nanoseconds
from trace_tools.read.tables import Columns, LazyDict, track_id
from trace_tools.util.arrays import Ints, ints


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
        if self._builder.options.details:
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
