"""Steps that the trace marks with a range: the one that `--step-label` names, or the profiler's `ProfilerStep#N`."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.timeline.launches import Launches, processes
from trace_tools.attribute.timeline.nesting import concatenate, innermost, outer_first, select
from trace_tools.model import markers
from trace_tools.model.paths import matcher
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.read.roles import STEP
from trace_tools.util.arrays import Bools, Ints, ints, take
from trace_tools.util.errors import InputError


class StepRanges(NamedTuple):
    """Where steps begin and end, before anything else is known of them. The columns are those of `Steps`."""

    number: Ints
    start: Ints
    end: Ints
    of_launch: Ints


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


def named_steps(trace: Trace, launches: Launches, label: str) -> StepRanges:
    events = concatenate([trace.cpu[Role.RANGE], trace.cpu[Role.LABEL]])
    matches = matcher([label])
    texts = {name: trace.names[name] for name in set(events.name.tolist())}
    plain = {n: markers.parse_label(t)[0] if t.startswith(markers.LABEL) else t for n, t in texts.items()}
    named = by_start(events, np.isin(events.name, [name for name, text in plain.items() if matches(text)]))
    if not len(named):
        raise InputError(
            trace.origin, f"it has no range named {label!r}", "Give --step-label a name that the summary shows"
        )
    return step_ranges(trace, launches, named)


def by_start(events: CpuEvents, chosen: Bools | None = None) -> CpuEvents:
    """The chosen events in order, the outer of two that begin together first."""
    rows = np.arange(len(events)) if chosen is None else np.flatnonzero(chosen)
    return select(events, outer_first(events, rows))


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
    return select(dataclasses.replace(steps, duration=end - steps.start), kept)
