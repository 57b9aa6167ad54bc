"""The second pass over a trace: tags and moves its events, and drops what an earlier annotation added."""

from __future__ import annotations

import re

import numpy as np
from msgspec import Raw

from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import TrackId
from trace_tools.read.kineto.events import parse_time
from trace_tools.read.kineto.pieces import Chunk
from trace_tools.util.arrays import Ints, ints

from ..header import CATEGORY, FIRST_ARROW, Stamp
from ..layout import Layout
from ..layout.streams import Place, sort_key
from .events import FLOW_PHASES, Event, Memo, id_of, members, to_json
from .label_args import Tags, without_tags
from .other_gpu_events import Bystanders, place_of

_HAS_STREAM = re.compile(rb'"stream"\s*:\s*[^\sn]').search
_ARROWS = range(FIRST_ARROW, FIRST_ARROW + (1 << 32))
_TRACK_METADATA = ("thread_name", "thread_sort_index")
_NO_SLICE: tuple[Event, TrackId | None] = (Event(), None)

Named = tuple[TrackId, TrackId | None]


class Positions:
    """Finds the GPU events among the chunks of a scan."""

    def __init__(self, labelled: LabelledTrace) -> None:
        position, ends = labelled.trace.gpu.position, labelled.trace.pair_ends
        rows = np.arange(len(position), dtype=np.int32)
        if ends:
            paired = rows[np.isin(position, list(ends))]
            position = np.append(position, ints(ends[begin] for begin in position[paired].tolist()))
            rows = np.append(rows, paired)
        order = np.argsort(position, kind="stable")
        self._position, self._rows = position[order].astype(np.int64), rows[order]
        self._seen = 0

    def seek(self, position: int) -> None:
        self._seen = position

    def advance(self, count: int) -> tuple[list[int], Ints]:
        """The indexes of the GPU events among the next `count` events, and their rows. Both ends of a pair count."""
        first, self._seen = self._seen, self._seen + count
        low, high = self._position.searchsorted((first, self._seen))
        return (self._position[low:high] - first).tolist(), self._rows[low:high]


class Rewriter:
    def __init__(self, labelled: LabelledTrace, layout: Layout, earlier: Stamp | None) -> None:
        trace = labelled.trace
        self._layout = layout
        self._annotated = earlier is not None
        self._ours = {*(earlier.tracks if earlier else ()), *layout.tracks.added}
        self._positions = Positions(labelled)
        self._tags = Tags(labelled)
        self._bystanders = Bystanders(trace, layout, self._ours)
        #: The tracks of the GPU that the input has named. A process has the `tid` None.
        self.named: set[Named] = set()
        pids = {pid for pid, _ in (*layout.homes.places, *self._ours)}
        self._on_gpu = Memo(lambda pid: id_of(pid) in pids)
        self._gpu, self._lanes, self._has_pairs = trace.gpu, trace.lanes, bool(trace.pair_ends)
        #: For each lane of the trace, the lane of the layout that has its `pid` and `tid`, or -1.
        lanes = {place: number for number, place in enumerate(layout.lanes)}
        self._same_track = ints(lanes.get((lane.pid, lane.tid), -1) for lane in trace.lanes)
        calls = labelled.launches.call[labelled.replays.launch]
        numbers = np.flatnonzero(calls >= 0)
        thread, start = trace.calls.thread[calls[numbers]].tolist(), trace.calls.start[calls[numbers]].tolist()
        self._arrows = {(trace.threads[t], s): n for t, s, n in zip(thread, start, numbers.tolist(), strict=True)}
        self._launch_names = {trace.names[name] for name in np.unique(trace.calls.name[calls[numbers]]).tolist()}
        #: The slice that only its own flows have followed on the GPU's tracks, and the `tid` that it came with.
        self._last = _NO_SLICE

    @property
    def has_shelved(self) -> bool:
        """Whether it has moved other slices than GPU events, to tracks that depend on all that came before."""
        return bool(self._bystanders.added_tracks())

    def seek(self, position: int) -> None:
        """The next chunk begins with the file's event of this number."""
        self._positions.seek(position)

    def rewrite(self, chunk: Chunk[list[Event]]) -> list[Event]:
        events = chunk.events
        indexes, rows = self._positions.advance(len(events))
        gpu_events = [events[index] for index in indexes]
        on_gpu = self._on_gpu
        others = [index for index, event in enumerate(events) if on_gpu[event.pid]]
        for event in map(events.__getitem__, others):
            # To Perfetto, "7" and 7 are different tracks, and the spans must be in the same process as the kernels.
            if type(event.pid) is str or type(event.tid) is str:
                event.pid, event.tid = place_of(event)
        tids = self._tag(gpu_events, rows, self._annotated or b'"label' in chunk.data) if indexes else []
        dropped = self._follow(events, others, dict(zip(indexes, tids, strict=True)))
        if dropped or self._annotated:
            events = [event for event in events if id(event) not in dropped and not self._is_earlier(event)]
        for event in [event for event in events if event.name in self._launch_names] if self._arrows else ():
            self._add_arrow(event)
        return events

    def finish(self) -> tuple[list[Event], Stamp]:
        """The events that name and order the tracks, and the stamp."""
        tracks = self._layout.tracks
        added = tracks.added | self._bystanders.added_tracks()
        added = {place: added[place] for place in sorted(added, key=sort_key)}
        devices = {lane.pid: lane.device for lane in sorted(self._lanes, key=sort_key)}
        events = [
            Event("M", None, "process_name", pid, 0, args=Raw(to_json({"name": f"GPU {device}"})))
            for pid, device in devices.items()
            if (pid, None) not in self.named and self._on_gpu[pid]
        ]
        events += [_metadata(p, "name", name) for p, name in tracks.streams.items() if p not in self.named]
        for place, name in added.items():
            events += [_metadata(place, "name", name), _metadata(place, "sort_index", place[1])]
        return events, Stamp(streams=self._layout.homes.original, tracks=tuple(added))

    def _tag(self, events: list[Event], rows: Ints, maybe_tagged: bool) -> list[TrackId | None]:
        """Returns the `tid` that each came with."""
        tids = [event.tid for event in events]
        openings = self._tags.openings(rows)
        for event, opening in zip(events, openings, strict=True) if maybe_tagged else ():
            if opening or self._annotated:
                event.args = without_tags(event.args)

        old, new = self._gpu.lane[rows], self._layout.lane[rows]
        moved = np.flatnonzero(self._same_track[old] != new)
        for index, lane in zip(moved.tolist(), new[moved].tolist(), strict=True):
            event = events[index]
            event.tid = self._layout.lanes[lane][1]
            if not _HAS_STREAM(event.args) and event.ph != "E":
                event.args = Raw(to_json(members(event.args) | {"stream": self._lanes[old[index]].stream}))

        if self._has_pairs or not self._gpu.correlation[rows].all():
            for event, opening in zip(events, openings, strict=True):
                if opening and event.ph != "E":
                    event.args = Raw(opening + bytes(event.args)[1:] if members(event.args) else opening[:-1] + b"}")
        else:  # every one has args, since it has a correlation
            for event, opening in zip(events, openings, strict=True):
                if opening:
                    event.args = Raw(opening + (b"" + event.args)[1:])  # adding is faster than bytes()
        return tids

    def _follow(self, events: list[Event], indexes: list[int], gpu_tids: dict[int, TrackId | None]) -> set[int]:
        """Places the other events on the GPU's tracks. Returns the ids of those to drop."""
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
                    self._bystanders.place_flow(event)
                    last, last_tid = _NO_SLICE
            elif event.ph == "X" and not self._is_earlier(event):
                last, last_tid = event, event.tid
                self._bystanders.place_slice(event)
            elif event.ph == "M" and event.name in _TRACK_METADATA:
                if place_of(event) in self._ours:
                    dropped.add(id(event))
                elif event.name == "thread_name":
                    self.named.add(place_of(event))
            elif event.ph == "M" and event.name == "process_name":
                self.named.add((id_of(event.pid), None))
        self._last = last, last_tid
        return dropped

    def _is_earlier(self, event: Event) -> bool:
        """Whether an earlier annotation added it. From protobuf, an arrow comes back as flow events."""
        return self._annotated and (event.cat == CATEGORY or isinstance(event.id, int) and event.id in _ARROWS)

    def _add_arrow(self, event: Event) -> None:
        number = self._arrows.get((place_of(event), parse_time(event.ts)))
        if number is not None and event.ph in ("X", "B") and (event.bind_id is None or self._annotated):
            event.bind_id, event.flow_out = hex(FIRST_ARROW + number), True


def _metadata(place: Place, key: str, value: object) -> Event:
    return Event("M", None, f"thread_{key}", *place, args=Raw(to_json({key: value})))
