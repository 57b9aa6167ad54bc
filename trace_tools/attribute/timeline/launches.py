"""Groups GPU events by the call that launched them. Only their correlation says which that was, never their time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trace_tools.attribute.timeline.nesting import middle
from trace_tools.attribute.timeline.shared_correlations import true_calls
from trace_tools.model.lanes import device_of_lane
from trace_tools.model.trace import Trace, TrackId
from trace_tools.util.arrays import Bools, Interner, Ints, ints, narrow, run_starts, take


@dataclass(frozen=True)
class Launches:
    """One row per launch. Its events are the rows `first` to `first + count` of the trace's GPU events."""

    first: Ints
    count: Ints
    #: The row in the trace's calls, or -1 where the launch was not recorded.
    call: Ints
    #: The call's thread, or -1, and a time within it.
    thread: Ints
    time: Ints
    is_replay: Bools

    def __len__(self) -> int:
        return len(self.first)

    def rows(self, launch: int) -> slice:
        first = int(self.first[launch])
        return slice(first, first + int(self.count[launch]))

    def per_event(self, values: Ints) -> Ints:
        return np.repeat(values, self.count)

    def of_events(self, events: Ints) -> Ints:
        """The launch of each of these GPU events."""
        return np.searchsorted(self.first, events, "right") - 1

    def grouped_by(self, launches: Iterable[int], columns: Sequence[Ints]) -> list[list[int]]:
        """Puts launches together whose events have the same values, in the same order, in all of `columns`."""
        alike: dict[tuple[bytes, ...], list[int]] = defaultdict(list)
        for launch in launches:
            rows = self.rows(launch)
            alike[tuple(column[rows].tobytes() for column in columns)].append(launch)
        return list(alike.values())


def find_launches(trace: Trace, warnings: Counter[str]) -> Launches:
    gpu, calls = trace.gpu, trace.calls
    first = np.flatnonzero(run_starts(gpu.correlation) | (gpu.correlation == 0))
    count = np.diff(first, append=len(gpu))
    call, shared = _calls_of(trace, gpu.correlation[first])
    if moved := true_calls(trace, first, count, call):
        first, count, call, shared = _split(first, count, call, shared, moved)
    launches_graph = np.array(["GraphLaunch" in name for name in trace.names] + [False])
    is_replay = (
        np.where(call < 0, _looks_replayed(trace, first, count), launches_graph[take(calls.name, call)]) & ~shared
    )
    warnings["shared_correlation"] += int(count[shared].sum())
    warnings["missing_launch"] += int(count[(call < 0) & ~shared].sum())
    time = take(middle(calls.start, calls.duration), call, 0)
    return Launches(first, count, call, take(calls.thread, call), time, is_replay)


def _looks_replayed(trace: Trace, first: Ints, count: Ints) -> Bools:
    """For where the call is not recorded: whether the events have a graph's id, or are several on one device.

    One on each of several devices are those of several processes, which all count their correlations from 1.
    """
    replayed, device = count > 1, device_of_lane(trace)
    for size in range(2, int(device.max(initial=0)) + 2):
        launches = np.flatnonzero(count == size)
        devices = np.sort(device[trace.gpu.lane[first[launches, None] + np.arange(size)]], axis=1)
        replayed[launches] = (devices[:, 1:] == devices[:, :-1]).any(axis=1)
    replayed |= trace.gpu.graph_id[first] > 0
    return replayed


def _split(
    first: Ints, count: Ints, call: Ints, shared: Bools, moved: dict[int, int]
) -> tuple[Ints, Ints, Ints, Bools]:
    """Makes each of the `moved` events a launch of its own, with the call that is given for it."""
    events, total = ints(moved), int(count.sum())
    starts = np.union1d(first, np.concatenate((events, events[events + 1 < total] + 1)))
    was = np.searchsorted(first, starts, "right") - 1
    call, shared, at = call[was], shared[was], np.searchsorted(starts, events)
    call[at] = ints(moved.values())
    shared[at] = call[at] < 0
    return starts, np.diff(starts, append=total), call, shared


def processes(trace: Trace) -> Ints:
    """For each thread, a number for its process."""
    return Interner[TrackId]().numbers(thread.pid for thread in trace.threads)


def _calls_of(trace: Trace, correlation: Ints) -> tuple[Ints, Bools]:
    """The first call with each correlation, unless calls of several processes have it, and where that is so."""
    calls = trace.calls
    order = np.lexsort((calls.start, calls.correlation))
    known = calls.correlation[order]
    first = np.searchsorted(known, correlation)
    first[first == len(known)] = -1
    found = (take(known, first, 0) == correlation) & (correlation != 0)
    process = narrow(processes(trace))[calls.thread][order]
    of_several = known[run_starts(process) & ~run_starts(known)]
    shared = found & np.isin(correlation, of_several)
    first[shared | ~found] = -1
    return take(order, first), shared
