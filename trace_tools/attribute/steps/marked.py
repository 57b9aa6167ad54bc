"""Where steps begin and end: from ranges that mark them, such as `ProfilerStep#N`, or from their launches."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.timeline.launches import Launches, processes
from trace_tools.attribute.timeline.nesting import innermost, outer_first, select
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.read.roles import STEP
from trace_tools.util.arrays import Bools, Ints, ints, take


class StepRanges(NamedTuple):
    """Where steps begin and end, before anything else is known of them. The columns are those of `Steps`."""

    number: Ints
    start: Ints
    end: Ints
    of_launch: Ints

    def holding(self, launches: Ints | Bools) -> Bools:
        """For each step, whether it made one of `launches`."""
        held = np.zeros(len(self.number) + 1, bool)
        held[self.of_launch[launches]] = True
        return held[:-1]


def step_ranges(trace: Trace, launches: Launches, events: CpuEvents, number: Ints | None = None) -> StepRanges:
    """A step for each of `events`. It holds what any thread of its process launched while it was open."""
    process = processes(trace)
    of_launch = innermost(events, take(process, launches.thread), launches.time, process[events.thread])
    number = np.arange(len(events)) if number is None else number
    return StepRanges(number, events.start, events.start + events.duration, of_launch)


def profiler_steps(trace: Trace, launches: Launches) -> StepRanges:
    events = _once_per_process(by_start(trace.cpu[Role.STEP]), processes(trace))
    number = ints(int(STEP.findall(trace.names[name])[0]) for name in events.name.tolist())
    return step_ranges(trace, launches, events, number)


def ranges_between(trace: Trace, launches: Launches, order: Ints, edges: Ints) -> StepRanges:
    """A step for the launches `order[edges[n] : edges[n + 1]]`.

    On the CPU it ends with its last launch, or with the synchronisations that follow it, and the next begins there.
    """
    of_launch = np.full(len(launches), -1, np.int32)
    of_launch[order[edges[0] : edges[-1]]] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    first, last = order[edges[:-1]], order[edges[1:] - 1]
    if (launches.call[first] < 0).any():
        start = trace.gpu.start[launches.first[first]]
        end = np.append(start[1:], (trace.gpu.start + trace.gpu.duration)[launches.rows(last[-1])].max())
        return StepRanges(np.arange(len(first)), start, end, of_launch)
    calls, syncs = trace.calls, trace.cpu[Role.SYNC]
    launched = calls.start[launches.call[first]]
    end = calls.start[launches.call[last]].astype(np.int64) + calls.duration[launches.call[last]]
    sync_ends = np.sort(syncs.start + syncs.duration)
    latest = np.searchsorted(sync_ends, launched[1:], "right") - 1
    end[:-1] = np.minimum(np.where(latest < 0, end[:-1], np.maximum(end[:-1], take(sync_ends, latest))), launched[1:])
    return StepRanges(np.arange(len(first)), np.append(launched[0], end[:-1]), end, of_launch)


def by_start(events: CpuEvents, chosen: Bools | None = None) -> CpuEvents:
    """The chosen events in order, the outer of two that begin together first."""
    rows = np.arange(len(events)) if chosen is None else np.flatnonzero(chosen)
    return select(events, outer_first(events, rows))


def with_duration(events: CpuEvents, duration: Ints) -> CpuEvents:
    return dataclasses.replace(events, duration=duration)


def _once_per_process(steps: CpuEvents, process: Ints) -> CpuEvents:
    """Ranges of one name that overlap on two threads of a process become one step, which covers both.

    Ranks in containers may all have one pid, so that a file which merges them cannot be split.
    """
    if not (steps.thread != steps.thread[:1]).any():
        return steps
    end, kept = steps.start.astype(np.int64) + steps.duration, np.ones(len(steps), bool)
    latest: dict[tuple[int, int], int] = {}
    for row, key in enumerate(zip(process[steps.thread].tolist(), steps.name.tolist(), strict=True)):
        first = latest.get(key)
        if first is not None and steps.start[row] < end[first] and steps.thread[row] != steps.thread[first]:
            end[first], kept[row] = max(end[first], end[row]), False
        else:
            latest[key] = row
    return select(with_duration(steps, end - steps.start), kept)
