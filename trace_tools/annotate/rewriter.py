"""Gives GPU events their label args and their new tracks, and drops what an earlier annotation added."""

from __future__ import annotations

import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import numpy as np
from msgspec import Raw

from trace_tools.annotate.events import FLOW_PHASES, GpuPositions, WholeEvent, id_of, members, to_json, track_of
from trace_tools.annotate.header import CATEGORY, FIRST_ARROW, Stamp
from trace_tools.annotate.label_args import LabelArgs, without_label_args
from trace_tools.annotate.layout import FIRST_SPARE, Layout, TrackKey, drawn_at, numbered_names, sort_key, vacated
from trace_tools.annotate.scene import Scene
from trace_tools.model.trace import TrackId
from trace_tools.read.contract import Chunk
from trace_tools.read.kineto.events import parse_time
from trace_tools.read.tables import NO_TIME
from trace_tools.util.arrays import Ints, ints
from trace_tools.util.memo import Memo

_HAS_STREAM = re.compile(rb'"stream"\s*:\s*[^\sn]').search
_ARROWS = range(FIRST_ARROW, FIRST_ARROW + (1 << 32))
_TRACK_METADATA = ("thread_name", "thread_sort_index")
_NO_SLICE: tuple[WholeEvent, TrackId | None] = (WholeEvent(), None)

#: A `pid` and a `tid`, which is None for the process itself.
NamedTrack = tuple[TrackId, TrackId | None]


class Rewriter:
    def __init__(self, scene: Scene, layout: Layout, earlier: Stamp | None) -> None:
        self._scene = scene
        self._layout = layout
        self._annotated = earlier is not None
        #: The tracks that this annotation adds, or that an earlier one did.
        self._ours = {*(earlier.tracks if earlier else ()), *layout.tracks.added}
        self._positions = GpuPositions(scene.position, scene.pair_ends)
        self._label_args = LabelArgs(scene)
        self._others = OtherGpuEvents(scene, layout, self._ours)
        #: The tracks of the GPU that the input has named.
        self.named: set[NamedTrack] = set()
        pids = {pid for pid, _ in (*layout.streams.keys, *self._ours)}
        self._on_gpu = Memo(lambda pid: id_of(pid) in pids)
        #: For each lane of the trace, the lane of the layout that has its `pid` and `tid`, or -1.
        lanes = {key: number for number, key in enumerate(layout.lanes)}
        self._same_track = ints(lanes.get((lane.pid, lane.tid), -1) for lane in scene.lanes)
        self._arrows, self._launch_names = _replay_launches(scene)
        #: The slice that only its own flows have followed on the GPU's tracks, and the `tid` that it came with.
        self._last = _NO_SLICE

    @property
    def has_set_aside(self) -> bool:
        """Whether it has moved other slices than GPU events, to tracks that depend on all that came before."""
        return bool(self._others.added_tracks())

    def seek(self, position: int) -> None:
        """The next chunk begins with the file's event of this number."""
        self._positions.seek(position)

    def rewrite(self, chunk: Chunk[list[WholeEvent]]) -> list[WholeEvent]:
        events = chunk.events
        indexes, rows = self._positions.advance(len(events))
        gpu_events = [events[index] for index in indexes]
        on_gpu = self._on_gpu
        others = [index for index, event in enumerate(events) if on_gpu[event.pid]]
        for event in map(events.__getitem__, others):
            # To Perfetto, "7" and 7 are different tracks, and the spans must be in the same process as the kernels.
            if type(event.pid) is str or type(event.tid) is str:
                event.pid, event.tid = track_of(event)
        tids = self._label_and_move(gpu_events, rows, self._annotated or b'"label' in chunk.data) if indexes else []
        dropped = self._place_others(events, others, dict(zip(indexes, tids, strict=True)))
        if dropped or self._annotated:
            events = [event for event in events if id(event) not in dropped and not self._is_earlier(event)]
        for event in [event for event in events if event.name in self._launch_names] if self._arrows else ():
            self._add_arrow(event)
        return events

    def finish(self) -> tuple[list[WholeEvent], Stamp]:
        """The events that name and order the tracks, and the stamp."""
        tracks = self._layout.tracks
        added = tracks.added | self._others.added_tracks()
        added = {track: added[track] for track in sorted(added, key=sort_key)}
        devices = {lane.pid: lane.device for lane in sorted(self._scene.lanes, key=sort_key)}
        events = [
            WholeEvent("M", None, "process_name", pid, 0, args=Raw(to_json({"name": f"GPU {device}"})))
            for pid, device in devices.items()
            if (pid, None) not in self.named and self._on_gpu[pid]
        ]
        events += [_metadata(p, "name", name) for p, name in tracks.streams.items() if p not in self.named]
        for track, name in added.items():
            events += [_metadata(track, "name", name), _metadata(track, "sort_index", track[1])]
        return events, Stamp(streams=self._layout.streams.original, tracks=tuple(added))

    def _label_and_move(self, events: list[WholeEvent], rows: Ints, may_have_labels: bool) -> list[TrackId | None]:
        """Returns the `tid` that each came with."""
        tids = [event.tid for event in events]
        openings = self._label_args.openings(rows)
        for event, opening in zip(events, openings, strict=True) if may_have_labels else ():
            if opening or self._annotated:
                event.args = without_label_args(event.args)

        old, new = self._scene.lane[rows], self._layout.lane[rows]
        moved = np.flatnonzero(self._same_track[old] != new)
        for index, lane in zip(moved.tolist(), new[moved].tolist(), strict=True):
            event = events[index]
            event.tid = self._layout.lanes[lane][1]
            if not _HAS_STREAM(event.args) and event.ph != "E":
                event.args = Raw(to_json(members(event.args) | {"stream": self._scene.lanes[old[index]].stream}))

        if self._scene.pair_ends or not self._scene.correlation[rows].all():
            for event, opening in zip(events, openings, strict=True):
                if opening and event.ph != "E":
                    event.args = Raw(opening + bytes(event.args)[1:] if members(event.args) else opening[:-1] + b"}")
        else:  # every one has args, since it has a correlation
            for event, opening in zip(events, openings, strict=True):
                if opening:
                    event.args = Raw(opening + (b"" + event.args)[1:])  # adding is faster than bytes()
        return tids

    def _place_others(
        self, events: list[WholeEvent], indexes: list[int], gpu_tids: dict[int, TrackId | None]
    ) -> set[int]:
        """Places the other events on the GPU's tracks. Returns the ids of those to drop."""
        # As a rule, the flow that ends on a kernel comes right after it in the file, and just moves with it.
        dropped = set()
        last, last_tid = self._last
        for index in indexes:
            event = events[index]
            if index in gpu_tids:
                last, last_tid = event, gpu_tids[index]
            elif event.ph in FLOW_PHASES:
                if event.ts == last.ts and event.tid == last_tid and event.pid == last.pid:
                    event.tid = last.tid
                else:
                    self._others.place_flow(event)
                    last, last_tid = _NO_SLICE
            elif event.ph == "X" and not self._is_earlier(event):
                last, last_tid = event, event.tid
                self._others.place_slice(event)
            elif event.ph == "M" and event.name in _TRACK_METADATA:
                if track_of(event) in self._ours:
                    dropped.add(id(event))
                elif event.name == "thread_name":
                    self.named.add(track_of(event))
            elif event.ph == "M" and event.name == "process_name":
                self.named.add((id_of(event.pid), None))
        self._last = last, last_tid
        return dropped

    def _is_earlier(self, event: WholeEvent) -> bool:
        """Whether an earlier annotation added it. From protobuf, an arrow comes back as flow events."""
        return self._annotated and (event.cat == CATEGORY or isinstance(event.id, int) and event.id in _ARROWS)

    def _add_arrow(self, event: WholeEvent) -> None:
        number = self._arrows.get((track_of(event), parse_time(event.ts)))
        if number is not None and event.ph in ("X", "B") and (event.bind_id is None or self._annotated):
            event.bind_id, event.flow_out = hex(FIRST_ARROW + number), True


def _replay_launches(scene: Scene) -> tuple[dict[tuple[TrackKey, int], int], set[str]]:
    """Each replay's number in the scene, by the thread and start of its launch; and the names of those launches."""
    numbers: dict[tuple[TrackKey, int], int] = {}
    names: set[str] = set()
    counter = itertools.count()
    for process in scene.processes:
        labelled, trace = process.labelled, process.labelled.trace
        calls = trace.calls
        for call, number in zip(labelled.launches.call[labelled.replays.launch].tolist(), counter, strict=False):
            if call >= 0:
                numbers[trace.threads[calls.thread[call]], int(calls.start[call])] = number
                names.add(trace.names[calls.name[call]])
    return numbers, names


def _metadata(track: TrackKey, key: str, value: object) -> WholeEvent:
    return WholeEvent("M", None, f"thread_{key}", *track, args=Raw(to_json({key: value})))


# What else is on the GPU's tracks: the profiler's own ranges, waits, impossible records, and the ends of flows.
#
# These stay where they are if they can. But Perfetto drops one of two slices that partly overlap, and that must never
# be a kernel; and a flow's end belongs on its slice's track.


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
