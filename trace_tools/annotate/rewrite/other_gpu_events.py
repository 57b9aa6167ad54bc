"""What else is on the GPU's tracks: the profiler's own ranges, waits, impossible records, and the ends of flows.

These stay where they are if they can. But Perfetto drops one of two slices that partly overlap, and that must never be
a kernel; and a flow's end belongs on its slice's track.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import numpy as np

from trace_tools.annotate.layout import Layout
from trace_tools.annotate.layout.streams import TrackKey, drawn_at, vacated
from trace_tools.annotate.layout.tracks import FIRST_SPARE, numbered_names
from trace_tools.annotate.rewrite.events import WholeEvent, track_of
from trace_tools.annotate.scene import Scene
from trace_tools.model.trace import TrackId
from trace_tools.read.kineto.events import parse_time
from trace_tools.read.tables import NO_TIME
from trace_tools.util.arrays import Ints, ints
from trace_tools.util.memo import Memo

_MAX_DEPTH = 64


class _NestingTrack:
    """A track that takes intervals in any order, so long as they nest."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        #: Holds the intervals that lie inside one of these.
        self._inner: _NestingTrack | None = None

    def take(self, start: int, end: int, depth: int = 0) -> bool:
        low, high = bisect_right(self._ends, start), bisect_left(self._starts, end)
        if low >= high:
            self._starts.insert(low, start)
            self._ends.insert(low, end)
            return True
        if depth < _MAX_DEPTH and self._starts[low] <= start and end <= self._ends[low]:
            self._inner = self._inner or _NestingTrack()
            return self._inner.take(start, end, depth + 1)
        return False


class OtherGpuEvents:
    def __init__(self, scene: Scene, layout: Layout, earlier_tracks: Iterable[TrackKey]) -> None:
        self._scene = scene
        self._layout = layout
        #: The tracks on which no other slice may stay.
        self._closed = {*vacated(layout.streams), *earlier_tracks, *layout.tracks.added}
        self._lanes = {drawn_at(track): number for number, track in enumerate(layout.lanes)}
        self._on_lane = Memo(lambda lane: self._by_start(np.flatnonzero(layout.lane == lane)))
        self._spare_tracks: dict[TrackId, list[_NestingTrack]] = {}
        #: The new `tid` of each slice that was set aside, by its old track and its start.
        self._moved_to: dict[tuple[TrackKey, int], int] = {}

        numbers = {track: number for number, track in enumerate(layout.lanes)}
        target = ints(numbers.get((lane.pid, lane.tid), -1) for lane in scene.lanes)
        left = np.unique(scene.lane[target[scene.lane] != layout.lane]).tolist()
        #: For each track that GPU events have left, the lanes of the trace that were on it.
        self._left: dict[TrackKey, list[int]] = {(scene.lanes[n].pid, scene.lanes[n].tid): [] for n in left}
        for number, lane in enumerate(scene.lanes):
            self._left.get((lane.pid, lane.tid), []).append(number)
        self._were_on = Memo(lambda track: self._by_start(np.flatnonzero(np.isin(scene.lane, self._left[track]))))

    def added_tracks(self) -> dict[TrackKey, str]:
        return {
            (pid, self._layout.tracks.spare[pid] + number): name
            for pid, spares in self._spare_tracks.items()
            for number, name in enumerate(numbered_names("other GPU ranges", len(spares)))
        }

    def place_slice(self, event: WholeEvent) -> None:
        track, start, duration = track_of(event), parse_time(event.ts), parse_time(event.dur)
        if NO_TIME in (start, duration):
            return
        if track in self._closed or self._cuts_a_kernel(drawn_at(track), start, start + duration):
            event.tid = self._moved_to[track, start] = self._set_aside(track[0], start, start + max(duration, 1))

    def place_flow(self, event: WholeEvent) -> None:
        """For a flow event that does not come right after its slice."""
        track, time = track_of(event), parse_time(event.ts)
        spare = self._moved_to.get((track, time))
        if track in self._left:
            rows, starts = self._were_on[track]
            at = int(starts.searchsorted(time, "right")) - 1
            if at >= 0 and time <= starts[at] + (0 if spare else self._scene.duration[rows[at]]):
                if (tid := self._layout.lanes[self._layout.lane[rows[at]]][1]) != track[1]:
                    event.tid = tid
                return
        if spare:
            event.tid = spare

    def _by_start(self, rows: Ints) -> tuple[Ints, Ints]:
        rows = rows[np.argsort(self._scene.start[rows], kind="stable")]
        return rows.astype(np.int32), self._scene.start[rows]

    def _cuts_a_kernel(self, track: TrackKey, start: int, end: int) -> bool:
        """Whether a slice begins or ends inside a kernel without lying wholly in it."""
        if track not in self._lanes:
            return False
        rows, starts = self._on_lane[self._lanes[track]]
        slack = self._layout.slack

        def across(time: int) -> tuple[int, int] | None:
            """The start and end of the kernel that runs at this time."""
            at = int(starts.searchsorted(time + slack)) - 1
            kernel = (int(starts[at]), int(starts[at]) + int(self._scene.duration[rows[at]]))
            return kernel if at >= 0 and time < kernel[1] + slack else None

        crossed = [kernel for kernel in (across(start), across(end)) if kernel]
        if end < start or crossed and slack:  # with inexact times, not even a slice inside a kernel is safe
            return True
        return not all(first <= start and end <= last for first, last in crossed)

    def _set_aside(self, pid: TrackId, start: int, end: int) -> int:
        spares = self._spare_tracks.setdefault(pid, [])
        end += self._layout.slack
        number = next((n for n, spare in enumerate(spares) if spare.take(start, end)), len(spares))
        if number == len(spares):
            spares.append(_NestingTrack())
            spares[-1].take(start, end)
        return self._layout.tracks.spare.setdefault(pid, FIRST_SPARE) + number
