"""Collects kernels, copies and memsets."""

from __future__ import annotations

from typing import Any

import numpy as np

from trace_tools.model.trace import Annotation, Collective, Lane, Signature
from trace_tools.util.arrays import Ints, ints

from ..builder import TraceBuilder
from ..categories import GPU_KINDS
from ..tables import LazyDict, track_id
from .events import BATCH, AnyEvent, nanoseconds


class GpuSide:
    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._description: LazyDict[int] = LazyDict(self._describe)
        self._clear()

    def _clear(self) -> None:
        self._ts: list[Any] = []
        self._dur: list[Any] = []
        self._described: list[int] = []
        self._correlation: list[int] = []
        self._graph: list[int] = []
        self._node: list[int] = []
        self._annotation: list[int] = []
        self._collective: list[int] = []
        self._positions: list[Ints] = []

    def add(self, events: list[AnyEvent], regular: bool, positions: Ints | None) -> None:
        # Only numbers are kept, so that the events are freed while they are still in the processor's cache.
        args = [e.args for e in events]
        description = self._description
        self._described += [
            description[e.cat, e.name, a.grid, a.block, a.bytes, a.device, a.stream, e.pid, e.tid]
            for e, a in zip(events, args, strict=True)
        ]
        self._ts += [e.ts for e in events]
        self._dur += [e.dur for e in events]
        self._correlation += [a.correlation for a in args]
        self._graph += [a.graph_id for a in args]
        self._node += [a.node_id for a in args]
        annotations = self._builder.annotations
        self._annotation += [
            annotations[Annotation(a.annotation, a.name or a.old_name, a.autograd_phase)]
            if a.annotation or a.name or a.old_name
            else 0
            for a in args
        ]
        if self._builder.options.details:
            collectives = self._builder.collectives
            self._collective += [
                collectives[Collective(a.collective, a.elements_in, a.elements_out, a.group_size, a.dtype)]
                if a.collective
                else -1
                for a in args
            ]
        if positions is not None:
            self._positions.append(positions)
        if len(self._ts) >= BATCH or not regular:
            self.flush(regular)

    def flush(self, regular: bool) -> None:
        if not self._ts:
            return
        described = ints(self._described)
        columns = {
            "start": nanoseconds(self._ts, regular),
            "duration": nanoseconds(self._dur, regular),
            "correlation": ints(self._correlation),
            "signature": described >> 32,
            "lane": described & 0xFFFFFFFF,
            "graph_id": ints(self._graph),
            "node_id": ints(self._node),
            "annotation": ints(self._annotation),
        }
        if self._builder.options.details:
            columns["collective"] = ints(self._collective)
        if self._positions:
            columns["position"] = np.concatenate(self._positions)
        self._builder.add_gpu(columns)
        self._clear()

    def _describe(self, key: tuple[Any, ...]) -> int:
        """The numbers of an event's signature and lane, in one integer so that one look-up finds both."""
        category, name, grid, block, size, device, stream, pid, tid = key
        signature = Signature(GPU_KINDS[category], name, grid, block, size)
        place = (pid if device is None else device, tid if stream is None else stream, pid, tid)
        return self._builder.signatures[signature] << 32 | self._builder.lanes[Lane(*map(track_id, place))]
