"""The time in which the GPU ran nothing, charged to the label whose work came late."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from trace_tools.analyse.elapsed.sweep import StepSweep
from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, time_column
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Ints


class IdleTime(Metric):
    idle_ns: int
    idle_launch_ns: int
    idle_sync_ns: int
    graph_saving_ns: int
    stalls: int
    stall_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        return {name: events.tree.totals(own) for name, own in events.once(sweep_steps).charged.items()}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        yield time_column("idle", "Idle", "idle_ns", "Idle: in steps, until this label's work began.")
        if rows[ROOT].idle_launch_ns:
            yield time_column("idle", "Late", "idle_launch_ns", "Late: the part spent waiting for the CPU's launch.")
        if rows[ROOT].idle_sync_ns:
            yield time_column("idle", "Sync", "idle_sync_ns", "Sync: the part after a synchronisation.")


def sweep_steps(events: GroupedEvents) -> StepSweep:
    path = events.path if events.path_in_any_step is None else events.path_in_any_step
    with_cpu = not events.options.tree_only
    return StepSweep(events.labelled, events.selected, events.table, path, events.paths, with_cpu)
