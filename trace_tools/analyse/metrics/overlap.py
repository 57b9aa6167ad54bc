"""What is left of summed durations once overlap is accounted for: busy, exposed and idle time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from trace_tools.analyse.elapsed.intervals import covered_before, on_each_device
from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, time_column
from trace_tools.analyse.metrics.replay_gaps import replay_spans
from trace_tools.analyse.metrics.unions import Unions
from trace_tools.model.lanes import device_of_lane
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Ints, groups


class BusyTime(Metric):
    busy_ns: int
    exposed_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        found = events.once(overlap)
        return {"busy_ns": found.busy, "exposed_ns": found.exposed}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        # Kernels of one stream often overlap by a few nanoseconds, which is not worth a column.
        if any(row.busy_ns < 0.99 * row.time_ns for row in rows):
            yield time_column("", "Busy", "busy_ns", adds_up=False)
        yield time_column("idle", "Busy", "busy_ns", adds_up=False)
        yield time_column("idle", "Exposed", "exposed_ns", "Exposed: nothing else ran.", adds_up=False)


class Communication(Metric):
    comm_ns: int
    exposed_comm_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        communicates = events.table.signature_communicates[events.labelled.trace.gpu.signature]
        return {"comm_ns": events.time(where=communicates), "exposed_comm_ns": events.once(overlap).exposed_comm}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        if rows[ROOT].comm_ns:
            yield time_column("critical", "Comm", "comm_ns")
            meaning = "Unhidden: communication while no other kernel ran."
            yield time_column("critical", "Unhidden", "exposed_comm_ns", meaning, adds_up=False)


class Overlap(Struct, frozen=True):
    #: A row per path.
    busy: Ints
    exposed: Ints
    exposed_comm: Ints
    #: A row per replay: how long its device ran nothing since the replay before it there.
    idle_before: Ints


def overlap(events: GroupedEvents) -> Overlap:
    labelled, path, tree, spans = events.labelled, events.path, events.tree, events.once(replay_spans)
    trace, gpu = labelled.trace, labelled.trace.gpu
    communicates, computes = events.table.signature_communicates, events.table.signature_computes
    device = device_of_lane(trace)
    replays_of = dict(groups(device[gpu.lane[labelled.launches.first[labelled.replays.launch]]]))
    everything, communication = Unions(tree), Unions(tree)
    idle_before = np.zeros(len(labelled.replays), np.int64)
    for on_device in on_each_device(trace):
        replays = replays_of.get(on_device.number, np.zeros(0, np.intp))
        idle = _IdleBetween(spans.start[replays], spans.end[replays])
        for rows, start, end in on_device.in_stretches():
            reach, own = np.maximum.accumulate(end), path[rows]
            everything.add(start, end, reach, own)
            idle.add(start, reach)
            if communicates.any() and (comm := communicates[gpu.signature[rows]]).any():
                # On a clock that stands still during compute, what is left of a collective is its exposed part.
                compute = computes[gpu.signature[rows]]
                low, high = (t[comm] - covered_before(start[compute], end[compute], t[comm]) for t in (start, end))
                communication.add(low, high, np.maximum.accumulate(high), own[comm])
        idle_before[replays[1:]] = idle.finish()
    return Overlap(*everything.finish(), communication.finish()[0], idle_before)


class _IdleBetween:
    """Reads a clock that runs only while the device is idle at the start and the end of each of its replays."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._times = (start[1:], np.maximum.accumulate(end)[:-1])
        self._readings = np.zeros((2, len(start[1:])), np.int64)
        self._clock = 0
        self._reach: int | None = None

    def add(self, start: Ints, reach: Ints) -> None:
        before = np.append(start[0] if self._reach is None else self._reach, reach[:-1])
        clock = self._clock + np.cumsum(np.maximum(start - before, 0))
        for times, readings in zip(self._times, self._readings, strict=True):
            within = slice(np.searchsorted(times, start[0]), np.searchsorted(times, reach[-1], "right"))
            readings[within] = clock[np.searchsorted(start, times[within], "right") - 1]
        self._clock, self._reach = int(clock[-1]), int(reach[-1])

    def finish(self) -> Ints:
        idle: Ints = np.maximum(self._readings[0] - self._readings[1], 0)
        return idle
