"""Groups GPU events by the call that launched them. Only their correlation says which that was, never their time."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from trace_tools.attribute.timeline.nesting import middle
from trace_tools.model.trace import Trace, TrackId, device_of_lane
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, narrow, run_starts, take


class Launches:
    """One row per launch. Its events are the rows `first` to `first + count` of the trace's GPU events."""

    def __init__(self, first: Ints, count: Ints, call: Ints, thread: Ints, time: Ints, is_replay: Bools) -> None:
        self.first, self.count, self.is_replay = first, count, is_replay
        #: The row in the trace's calls, or -1 where the launch was not recorded.
        self.call = call
        #: The call's thread, or -1, and a time within it.
        self.thread, self.time = thread, time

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
    """For each launch, whether its events look like a replay's. This decides where the call is not in the trace.

    They do if they have a graph's id, or are several on one device. One event on each of several devices proves
    nothing: in a merged file, every process counts its correlations from 1.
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
    """For each correlation, the first call that has it or -1, and whether calls of several processes have it."""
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


# On ROCm, the kernels of two launches can carry one correlation. But each launch there names its kernel.
#
#     calls     1 launches `ka`    2 launches `kb`
#     kernels   1 `ka`             1 `kb`
#
# `kb` is not call 1's. It goes to the nearest call that names it and has no kernel yet, which is call 2.


#: Calls that got their correlations mixed up ran at about the same time, so their correlations are close.
_NEARBY = 64


def true_calls(trace: Trace, first: Ints, count: Ints, call: Ints) -> dict[int, int]:
    """By GPU event, its true call, or -1 if that cannot be told. Only for events that do not belong to `call`.

    The arguments have a row per correlation: its first event, how many it has, and the first call that has it.
    """
    calls, gpu = trace.calls, trace.gpu
    if not (calls.kernel >= 0).any():
        return {}
    numbers = {name: number for number, name in enumerate(trace.names)}
    name = ints(numbers.get(signature.name, -1) for signature in trace.signatures).astype(np.int32)[gpu.signature]
    expected = take(calls.kernel, call)
    has_its_kernel = np.logical_or.reduceat(name == np.repeat(expected, count), first) if len(first) else first > 0
    doubtful = np.flatnonzero((expected >= 0) & ((count > 1) | ~has_its_kernel))
    if not len(doubtful):
        return {}
    idle = _IdleCalls(trace, call[has_its_kernel & (call >= 0)])

    found: dict[int, int] = {}
    for launch in doubtful.tolist():
        own = int(call[launch])
        for kernel, offsets in groups(name[first[launch] : first[launch] + count[launch]]):
            events = (first[launch] + offsets).tolist()
            takers = [own] if kernel == expected[launch] else []
            while len(takers) < len(events) and (other := idle.take_nearest(kernel, own, events[-1])) is not None:
                takers.append(other)
            if takers and takers != [own]:
                found |= _pair_up(trace, events, takers)
            elif not takers and has_its_kernel[launch] and _is_kernel(trace, events[0]):
                found |= dict.fromkeys(events, -1)
    return found


def _is_kernel(trace: Trace, event: int) -> bool:
    return trace.signatures[int(trace.gpu.signature[event])].kind == "kernel"


def _pair_up(trace: Trace, events: list[int], calls: list[int]) -> dict[int, int]:
    """Pairs events of one name with their calls, in order. That holds only on one stream: else each gets -1."""
    if len(events) != len(calls) or len(set(trace.gpu.lane[events].tolist())) > 1:
        return dict.fromkeys(events, -1)
    return dict(zip(events, sorted(calls, key=lambda call: int(trace.calls.start[call])), strict=True))


class _IdleCalls:
    """The calls that name a kernel and have none."""

    def __init__(self, trace: Trace, busy: Ints) -> None:
        self._trace = trace
        calls = trace.calls
        rows = np.setdiff1d(np.flatnonzero(calls.kernel >= 0), busy)
        self._by_kernel: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for correlation, row in sorted(zip(calls.correlation[rows].tolist(), rows.tolist(), strict=True)):
            self._by_kernel[int(calls.kernel[row])].append((correlation, row))
        self._taken: set[int] = set()

    def take_nearest(self, kernel: int, near_call: int, event: int) -> int | None:
        calls, choices = self._trace.calls, self._by_kernel[kernel]
        correlation = int(calls.correlation[near_call])
        at = bisect_left(choices, (correlation, 0))
        possible = [
            (abs(other - correlation), row)
            for other, row in choices[max(at - _NEARBY, 0) : at + _NEARBY]
            if abs(other - correlation) <= _NEARBY
            and row not in self._taken
            and calls.start[row] <= self._trace.gpu.start[event]
        ]
        if not possible:
            return None
        self._taken.add(row := min(possible)[1])
        return row
