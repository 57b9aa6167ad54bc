"""Kernel launches and replays whose GPU events are missing from the trace, and the steps that this spoils."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.steps.marked import StepRanges
from trace_tools.attribute.steps.work import has_name
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Bools, Ints, ints, take

#: A memset or a copy without an event is no loss: the driver does small ones without the GPU.
_RUNS_KERNELS = re.compile(r"Launch(Cooperative)?Kernel|GraphLaunch|^cu(da)?Launch$")


class MissingLaunches(NamedTuple):
    """The times of calls, in order."""

    lost: Ints
    #: These had not yet run when the profiler stopped, which is no fault.
    queued: Ints
    #: Whether all that were lost are replays.
    only_replays: bool = False


def missing_launches(trace: Trace, launches: Launches) -> MissingLaunches:
    calls = trace.calls
    is_missing = has_name(trace, calls.name, _RUNS_KERNELS.search) & (calls.correlation != 0)
    is_missing[launches.call[launches.call >= 0]] = False
    rows = np.flatnonzero(is_missing)
    # A trace with no GPU events at all has a warning of its own.
    if not len(rows) or not len(launches):
        return MissingLaunches(ints([]), ints([]))
    # The runtime's call and the driver's call inside it have one correlation.
    correlation, first = np.unique(calls.correlation[rows], return_index=True)
    rows = rows[first[~np.isin(correlation, trace.gpu.correlation[launches.first])]]
    rows = rows[np.argsort(calls.start[rows], kind="stable")]
    time = calls.start[rows].astype(np.int64) + calls.duration[rows] // 2
    begins, ends = captures(trace)
    ran = ~_within(time, begins, ends) & ~_within_a_launch(trace, launches, rows)
    rows, time = rows[ran], time[ran]
    if len(rows) <= _events_under_another_correlation(trace, launches):
        return MissingLaunches(ints([]), ints([]))
    is_queued = _still_queued(trace, launches, time)
    is_replay = has_name(trace, calls.name[rows[~is_queued]], lambda name: "Graph" in name)
    return MissingLaunches(time[~is_queued], time[is_queued], bool(is_replay.all()))


def _events_under_another_correlation(trace: Trace, launches: Launches) -> int:
    """ROCm may give several launches' kernels the correlation of one. The others then only seem to have none."""
    correlation = trace.gpu.correlation[launches.first]
    is_shared = (launches.call < 0) & (correlation != 0) & np.isin(correlation, trace.calls.correlation)
    return int(launches.count[is_shared].sum()) - len(np.unique(correlation[is_shared]))


def not_warned_of(trace: Trace, missing: MissingLaunches) -> int:
    """How many launches were lost, less those whose events the reader may have left out, with a warning of its own."""
    left_out = sum(trace.warnings[code] for code in ("unreadable_event", "impossible_event", "overlong_event"))
    return 0 if trace.warnings["truncated"] else max(len(missing.lost) - left_out, 0)


def may_be_empty_graphs(missing: MissingLaunches, ranges: StepRanges, launches: Launches) -> bool:
    """Whether every step lacks equally many replays, though it has others.

    A graph with no kernels leaves just such a trace, and to drop every step for it would leave no figure at all.
    """
    steps = np.flatnonzero(ranges.holding(ranges.of_launch >= 0))
    counts = np.searchsorted(missing.lost, ranges.end[steps]) - np.searchsorted(missing.lost, ranges.start[steps])
    has_replays = ranges.holding(launches.is_replay)[steps].all()
    return bool(missing.only_replays and has_replays and len(steps) > 2 and counts.min() == counts.max() > 0)


def captures(trace: Trace) -> tuple[Ints, Ints]:
    """When each capture began and ended. The trace may begin or end during one."""
    calls = trace.calls
    begins = np.sort(calls.start[has_name(trace, calls.name, lambda name: "BeginCapture" in name)])
    is_end = has_name(trace, calls.name, lambda name: "EndCapture" in name)
    ends = np.sort(calls.start[is_end] + calls.duration[is_end])
    if len(ends) and (not len(begins) or ends[0] < begins[0]):
        begins = np.append(calls.start.min(), begins)
    return begins, np.append(ends, calls.start.max(initial=0) + 1)[np.searchsorted(ends, begins)]


def _within(time: Ints, begins: Ints, ends: Ints) -> Bools:
    latest = np.searchsorted(begins, time, "right") - 1
    within: Bools = (latest >= 0) & (take(np.maximum.accumulate(ends), latest) >= time)
    return within


def _within_a_launch(trace: Trace, launches: Launches, rows: Ints) -> Bools:
    """Whether each call holds, or is held by, a call of its thread that has GPU events. Then the two are one launch."""
    calls, found = trace.calls, np.zeros(len(rows), bool)
    for thread in np.unique(calls.thread[rows]).tolist():
        own, recorded = calls.thread[rows] == thread, launches.call[launches.thread == thread]
        recorded = recorded[np.argsort(calls.start[recorded])]
        start, end = calls.start[rows[own]], calls.start[rows[own]] + calls.duration[rows[own]]
        other = take(recorded, np.searchsorted(calls.start[recorded], end) - 1)
        other_start, other_end = calls.start[other], calls.start[other] + calls.duration[other]
        found[own] = (other >= 0) & (
            ((other_start < start) & (end < other_end)) | ((start < other_start) & (other_end < end))
        )
    return found


def _still_queued(trace: Trace, launches: Launches, time: Ints) -> Bools:
    """For launches without events, in order: whether the trace ends before they could have run.

    That is so if the GPU was busy with earlier launches until the trace ends, and no later synchronisation proves that
    they ran.
    """
    if not len(time):
        return np.zeros(0, bool)
    gpu, syncs = trace.gpu, trace.cpu[Role.SYNC]
    start = np.minimum.reduceat(gpu.start, launches.first)
    end = np.maximum.reduceat(gpu.start + gpu.duration, launches.first)
    launched = np.where(launches.call >= 0, launches.time, start)
    last_end, last_launched = int(end.max()), int(launched[end.argmax()])
    # The first of them may have been running at the end, for as long as any other launch did.
    candidates = time > last_launched
    may_run_until = max(last_end, int(time[candidates.argmax()])) + int((end - start).max())
    waits_for_all = has_name(trace, syncs.name, lambda name: "Event" not in name)
    last_sync = syncs.start[waits_for_all].max(initial=np.iinfo(syncs.start.dtype).min)
    is_queued: Bools = candidates & (time > last_sync) & (trace.calls.start.max() <= may_run_until)
    return is_queued


def spoilt_steps(ranges: StepRanges, launches: Launches, missing: Ints) -> tuple[Bools, Bools]:
    """For each step, whether it made one of the `missing` launches, and whether one came between it and the next."""
    count = len(ranges.number)
    lost, end_lost = np.zeros((2, count + 1), bool)
    if len(missing):
        step = np.searchsorted(ranges.start, missing, "right") - 1
        lost[np.where(take(ranges.end, step) >= missing, step, -1)] = True
        rows = np.flatnonzero((ranges.of_launch >= 0) & (launches.call >= 0))
        rows = rows[np.argsort(launches.time[rows], kind="stable")]
        following = np.searchsorted(launches.time[rows], missing)
        following = following[(following > 0) & (following < len(rows))]
        before, after = ranges.of_launch[rows[following - 1]], ranges.of_launch[rows[following]]
        end_lost[before[before != after]] = True
    return lost[:-1], end_lost[:-1]
