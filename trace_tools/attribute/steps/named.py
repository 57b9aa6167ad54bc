"""Steps that are known by a name: the one that `--step-label` gives, or that of an engine's ranges."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.steps.engines import DRAFT, DUMMY, EngineBatch, is_engine_range, parse_batch
from trace_tools.attribute.steps.marked import StepRanges, by_start, ranges_between, step_ranges, with_duration
from trace_tools.attribute.steps.work import LaunchWork
from trace_tools.attribute.timeline.launches import processes
from trace_tools.attribute.timeline.nesting import concatenate, innermost, outermost, select
from trace_tools.model.paths import matcher
from trace_tools.model.trace import CpuEvents, Role
from trace_tools.util.arrays import groups
from trace_tools.util.errors import InputError


def named_steps(work: LaunchWork, label: str) -> StepRanges:
    """A range, a module or a Python function is a whole step. An op or a kernel begins one, up to the next."""
    trace, launches, matches = work.trace, work.launches, matcher([label])

    def is_function(name: str) -> bool:
        return matches(name) or matches(name.rpartition(": ")[2])

    for roles, test in (((Role.RANGE, Role.LABEL, Role.STEP), matches), ((Role.MODULE, Role.FRAME), is_function)):
        if len(named := concatenate([work.named(role, test) for role in roles])):
            return step_ranges(trace, launches, by_start(named))
    order = np.flatnonzero(launches.call >= 0)
    time = launches.time if len(order) else trace.gpu.start[launches.first]
    order = order[np.argsort(time[order], kind="stable")] if len(order) else np.argsort(time, kind="stable")
    if len(ops := work.named(Role.OP, matches)):
        starts = np.concatenate([ops.start[outermost(ops, rows)] for _, rows in groups(ops.thread)])
        places = np.searchsorted(time[order], starts)
    else:
        names = zip(trace.signatures, work.short_names, strict=True)
        places = np.flatnonzero(work.runs(np.array([matches(s.name) or matches(n) for s, n in names], bool))[order])
    if len(edges := np.union1d(places, [len(order)])) < 2:
        cause = f"it has no range, op or kernel named {label!r}"
        raise InputError(trace.origin, cause, "Give --step-label a name that the summary shows, or a pattern with *")
    return ranges_between(trace, launches, order, edges)


def engine_steps(work: LaunchWork) -> tuple[StepRanges, list[EngineBatch]] | None:
    """The steps and what each works on, or None if no engine marked any.

    The engines close their range before they sample, so a step lasts until the next of its process begins. The last
    ends when its process last launched something.
    """
    trace = work.trace
    ranges, calls, process = work.named(Role.RANGE, is_engine_range), trace.calls, processes(trace)
    if not len(ranges):
        return None
    batches = {name: batch for name in set(ranges.name.tolist()) if (batch := parse_batch(trace.names[name]))}
    dummies = _dummy_passes(work, ranges)
    # A draft model's ranges begin no step, unless there is nothing else.
    beginning = [name for name, batch in batches.items() if batch.kind != DRAFT] or list(batches)
    ranges = by_start(concatenate([select(ranges, np.isin(ranges.name, beginning)), dummies]))
    end = ranges.start + ranges.duration
    is_outermost = np.zeros(len(ranges), bool)
    for number, rows in groups(process[ranges.thread]):
        # One step may have two ranges, one inside the other.
        reach = np.maximum.accumulate(end[rows])
        rows = rows[np.append(True, reach[1:] > reach[:-1])]
        is_outermost[rows] = True
        last_call = (calls.start + calls.duration).max(where=process[calls.thread] == number, initial=reach[-1])
        end[rows] = np.append(ranges.start[rows[1:]], last_call)
    steps = by_start(with_duration(ranges, end - ranges.start), is_outermost)
    described = [batches.get(name, EngineBatch(DUMMY, 0)) for name in steps.name.tolist()]
    return step_ranges(trace, work.launches, steps), described


def _dummy_passes(work: LaunchWork, ranges: CpuEvents) -> CpuEvents:
    """A nameless range for each replay of a step's graph that comes in no step's range.

    A data-parallel rank with no requests runs the model all the same, as the other ranks need its experts.
    """
    launches, replays, calls = work.launches, work.replays, work.trace.calls
    held_by = innermost(ranges, launches.thread[replays.launch], launches.time[replays.launch])
    # Only a graph that is a whole step counts: one that is the only replay in its range.
    is_whole_step = (held_by >= 0) & (np.bincount(held_by + 1)[held_by + 1] == 1)
    is_dummy = (held_by < 0) & np.isin(replays.graph, replays.graph[is_whole_step])
    call = launches.call[replays.launch[is_dummy]]
    call = call[call >= 0]
    call = call[calls.start[call] > ranges.start.min()]  # An earlier one may be of a step that began before the trace.
    nothing = np.full(len(call), -1)
    return CpuEvents(calls.start[call], calls.duration[call], calls.thread[call], *[nothing] * 4)
