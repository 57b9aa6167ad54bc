"""The metrics that are plain sums over a label's events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, ratio, time_column
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Ints
from trace_tools.util.words import amount, share

#: A kernel shorter than this costs about as much to start as to run.
TINY_NS = 5_000


class SummedTime(Metric):
    events: int
    self_events: int
    time_ns: int
    self_ns: int
    backward_ns: int

    is_plain = True

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        own_events, own_time = events.own_sum(), events.own_sum(events.labelled.trace.gpu.duration)
        return {
            "events": events.tree.totals(own_events),
            "self_events": own_events,
            "time_ns": events.tree.totals(own_time),
            "self_ns": own_time,
            "backward_ns": events.time(where=events.labelled.backward),
        }

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        if rows[ROOT].backward_ns:
            yield time_column("", "Bwd", "backward_ns")


class EagerTime(Metric):
    outside_graph_ns: int

    is_plain = True

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        launches = events.labelled.launches
        return {"outside_graph_ns": events.time(where=np.repeat(~launches.is_replay, launches.count))}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        def eager(row: Any) -> str:
            return share(row.outside_graph_ns, row.time_ns) if row.outside_graph_ns else "-"

        yield TableColumn(
            "idle", "Eager", eager, "Eager: share outside graphs.", value=ratio("outside_graph_ns", "time_ns")
        )


class TinyKernels(Metric):
    tiny_events: int
    tiny_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        gpu = events.labelled.trace.gpu
        tiny = (gpu.duration < TINY_NS) & events.table.signature_computes[gpu.signature]
        return {"tiny_events": events.total(where=tiny), "tiny_ns": events.time(where=tiny)}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        meaning = "Tiny: kernels under 5 µs."
        yield TableColumn(
            "critical",
            "Tiny",
            lambda row: amount(row.tiny_events) if row.tiny_events else "-",
            meaning,
            value=lambda row: row.tiny_events,
        )
        yield time_column("critical", "In tiny", "tiny_ns")


class WallTime(Metric):
    wall_ns: int

    is_plain = True

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        return {"wall_ns": events.total(events.table.wall_time)}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        # Kernels of one stream often overlap by a few nanoseconds, which is not worth a column.
        if any(row.time_ns - row.wall_ns > 0.01 * rows[ROOT].time_ns for row in rows):
            yield time_column("", "Wall", "wall_ns")
