"""The stream beside which each GPU event is drawn.

The driver runs a replay's branches on streams of its own choosing, which say nothing about the code, and may number
hundreds. So a replay is drawn whole beside one stream.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import TrackId
from trace_tools.util.arrays import Ints, ints

from ..header import Stamp

#: Up to this many streams of a device that ran only replays are worth a track each.
FEW_STREAMS = 8

Place = tuple[TrackId, TrackId]


@dataclass(frozen=True)
class Homes:
    #: The `pid` and `tid` of the streams' own tracks, in order, and the stream that names each.
    places: list[Place]
    streams: list[TrackId]
    #: As in `Stamp`.
    original: tuple[tuple[TrackId, TrackId, TrackId], ...]
    #: For each GPU event, an index into `places`.
    of_event: Ints


def sort_key(place: tuple[TrackId, ...]) -> tuple[tuple[bool, TrackId], ...]:
    return tuple((isinstance(part, str), part) for part in place)


def drawn_at(place: Place) -> Place:
    """In JSON, Perfetto takes a `tid` of 0 or less for the main thread, whose number is its process's."""
    pid, tid = place
    return (pid, pid) if isinstance(tid, int) and tid <= 0 else place


def find_homes(labelled: LabelledTrace, earlier: Stamp | None, fold: bool) -> Homes:
    trace = labelled.trace
    tids = {(pid, stream): tid for pid, stream, tid in earlier.streams} if earlier else {}
    # The reader also knows the lanes of the impossible records that it left out.
    used = np.flatnonzero(np.bincount(trace.gpu.lane)).tolist()
    for lane in sorted((trace.lanes[number] for number in used), key=sort_key):
        tids.setdefault((lane.pid, lane.stream), lane.tid)
    original = tuple(sorted(((pid, stream, tid) for (pid, stream), tid in tids.items()), key=sort_key))
    streams = {(pid, tid): stream for pid, stream, tid in reversed(original)}
    places = sorted(streams, key=sort_key)
    index = {place: number for number, place in enumerate(places)}
    of_lane = ints(index.get((lane.pid, tids.get((lane.pid, lane.stream), "")), 0) for lane in trace.lanes)
    own = of_lane.astype(np.int32)[trace.gpu.lane]
    return Homes(places, [streams[place] for place in places], original, _fold(labelled, places, own) if fold else own)


def _fold(labelled: LabelledTrace, places: list[Place], home: Ints) -> Ints:
    """A replay goes to the first of its streams that also ran eager work, or else to its first."""
    launches = labelled.launches
    replayed = np.repeat(launches.is_replay, launches.count)
    eager = np.bincount(home[~replayed], minlength=len(places)) > 0
    count = len(places)
    preference = (np.arange(count) + count * ~eager).astype(np.int32)
    for pid in dict.fromkeys(pid for pid, _ in places):
        here = np.array([place[0] == pid for place in places])
        moving = replayed & here[home]
        if not moving.any():
            continue
        best = np.minimum.reduceat(np.where(moving, preference[home], 2 * count), launches.first)
        alone = (best >= count) & (best < 2 * count)
        if alone.any() and np.count_nonzero(here & ~eager) > FEW_STREAMS:
            best[alone] = best[alone].min()
        np.copyto(home, launches.per_event(best % count), where=moving)
    return home


def vacated(homes: Homes) -> set[Place]:
    """The tracks that folding has emptied, on devices where they are too many to leave standing."""
    held = np.bincount(homes.of_event, minlength=len(homes.places))
    empty = [place for place, count in zip(homes.places, held, strict=True) if not count]
    per_device = Counter(pid for pid, _ in empty)
    return {place for place in empty if per_device[place[0]] > FEW_STREAMS}
