"""What else is on the GPU's tracks: the profiler's own ranges, waits, impossible records, and the ends of flows.

These stay where they are if they can. But Perfetto drops one of two slices that partly overlap, and that must never be
a kernel; and a flow's end belongs on its slice's track.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import numpy as np

from trace_tools.model.trace import Trace, TrackId
from trace_tools.read.kineto.events import NO_TIME, parse_time
from trace_tools.util.arrays import Ints, ints

from ..layout import Layout
from ..layout.streams import Place, drawn_at, vacated
from .events import Event, Memo, id_of

_MAX_DEPTH = 64


def place_of(event: Event) -> Place:
    return id_of(event.pid), id_of(event.tid)


class _Shelf:
    """A track that takes intervals in any order, so long as they nest."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._inner: _Shelf | None = None

    def take(self, start: int, end: int, depth: int = 0) -> bool:
        low, high = bisect_right(self._ends, start), bisect_left(self._starts, end)
        if low >= high:
            self._starts.insert(low, start)
            self._ends.insert(low, end)
            return True
        if depth < _MAX_DEPTH and self._starts[low] <= start and end <= self._ends[low]:
            self._inner = self._inner or _Shelf()
            return self._inner.take(start, end, depth + 1)
        return False


class Bystanders:
    def __init__(self, trace: Trace, layout: Layout, earlier_tracks: Iterable[Place]) -> None:
        self._gpu = gpu = trace.gpu
        self._layout = layout
        self._closed = {*vacated(layout.homes), *earlier_tracks, *layout.tracks.added}
        self._lanes = {drawn_at(place): number for number, place in enumerate(layout.lanes)}
        self._on_lane = Memo(lambda lane: self._by_start(np.flatnonzero(layout.lane == lane)))
        self._shelves: dict[TrackId, list[_Shelf]] = {}
        self._shelved: dict[tuple[Place, int], int] = {}

        numbers = {place: number for number, place in enumerate(layout.lanes)}
        target = ints(numbers.get((lane.pid, lane.tid), -1) for lane in trace.lanes)
        left = np.unique(gpu.lane[target[gpu.lane] != layout.lane]).tolist()
        #: For each track that GPU events have left, the lanes of the trace that were on it.
        self._left: dict[Place, list[int]] = {(trace.lanes[n].pid, trace.lanes[n].tid): [] for n in left}
        for number, lane in enumerate(trace.lanes):
            self._left.get((lane.pid, lane.tid), []).append(number)
        self._were_on = Memo(lambda place: self._by_start(np.flatnonzero(np.isin(gpu.lane, self._left[place]))))

    def added_tracks(self) -> dict[Place, str]:
        return {
            (pid, self._layout.tracks.spare[pid] + n): "other GPU ranges" + (f" ({n + 1})" if n else "")
            for pid, shelves in self._shelves.items()
            for n in range(len(shelves))
        }

    def place_slice(self, event: Event) -> None:
        place, start, duration = place_of(event), parse_time(event.ts), parse_time(event.dur)
        if NO_TIME in (start, duration):
            return
        if place in self._closed or self._cuts_a_kernel(drawn_at(place), start, start + duration):
            event.tid = self._shelved[place, start] = self._shelve(place[0], start, start + max(duration, 1))

    def place_flow(self, event: Event) -> None:
        """For a flow event that does not come right after its slice."""
        place, time = place_of(event), parse_time(event.ts)
        shelf = self._shelved.get((place, time))
        if place in self._left:
            rows, starts = self._were_on[place]
            at = int(starts.searchsorted(time, "right")) - 1
            if at >= 0 and time <= starts[at] + (0 if shelf else self._gpu.duration[rows[at]]):
                if (tid := self._layout.lanes[self._layout.lane[rows[at]]][1]) != place[1]:
                    event.tid = tid
                return
        if shelf:
            event.tid = shelf

    def _by_start(self, rows: Ints) -> tuple[Ints, Ints]:
        rows = rows[np.argsort(self._gpu.start[rows], kind="stable")]
        return rows.astype(np.int32), self._gpu.start[rows]

    def _cuts_a_kernel(self, place: Place, start: int, end: int) -> bool:
        if place not in self._lanes:
            return False
        rows, starts = self._on_lane[self._lanes[place]]
        slack = self._layout.slack

        def across(time: int) -> tuple[int, int] | None:
            at = int(starts.searchsorted(time + slack)) - 1
            kernel = (int(starts[at]), int(starts[at]) + int(self._gpu.duration[rows[at]]))
            return kernel if at >= 0 and time < kernel[1] + slack else None

        edges = [kernel for kernel in (across(start), across(end)) if kernel]
        return end < start or any(bool(slack) or not first <= start <= end <= last for first, last in edges)

    def _shelve(self, pid: TrackId, start: int, end: int) -> int:
        shelves = self._shelves.setdefault(pid, [])
        end += self._layout.slack
        number = next((n for n, shelf in enumerate(shelves) if shelf.take(start, end)), len(shelves))
        if number == len(shelves):
            shelves.append(_Shelf())
            shelves[-1].take(start, end)
        return self._layout.tracks.spare.setdefault(pid, 1000) + number
