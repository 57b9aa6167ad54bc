"""The stream beside which each GPU event is drawn.

The driver runs a replay's branches on streams of its own choosing, which say nothing about the code, and may number
hundreds. So a replay is "folded": drawn whole beside one stream.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from trace_tools.annotate.header import Stamp
from trace_tools.annotate.scene import Scene
from trace_tools.model.trace import TrackId
from trace_tools.util.arrays import Ints, ints

#: Up to this many streams of a device that ran only replays are worth a track each.
FEW_STREAMS = 8

#: A `pid` and a `tid`.
TrackKey = tuple[TrackId, TrackId]


@dataclass(frozen=True)
class StreamTracks:
    #: The tracks that the streams have in the input, in order, and the stream that names each.
    keys: list[TrackKey]
    names: list[TrackId]
    #: As in `Stamp`.
    original: tuple[tuple[TrackId, TrackId, TrackId], ...]
    #: For each GPU event, an index into `keys`.
    of_event: Ints


def sort_key(ids: tuple[TrackId, ...]) -> tuple[tuple[bool, TrackId], ...]:
    """Numbers before strings."""
    return tuple((isinstance(part, str), part) for part in ids)


def drawn_at(track: TrackKey) -> TrackKey:
    """In JSON, Perfetto takes a `tid` of 0 or less for the main thread, whose number is its process's."""
    pid, tid = track
    return (pid, pid) if isinstance(tid, int) and tid <= 0 else track


def find_streams(scene: Scene, earlier: Stamp | None, fold: bool) -> StreamTracks:
    tids = {(pid, stream): tid for pid, stream, tid in earlier.streams} if earlier else {}
    # The reader also knows the lanes of the impossible records that it left out.
    used = np.flatnonzero(np.bincount(scene.lane)).tolist()
    for lane in sorted((scene.lanes[number] for number in used), key=sort_key):
        tids.setdefault((lane.pid, lane.stream), lane.tid)
    original = tuple(sorted(((pid, stream, tid) for (pid, stream), tid in tids.items()), key=sort_key))
    names = {(pid, tid): stream for pid, stream, tid in reversed(original)}
    keys = sorted(names, key=sort_key)
    index = {key: number for number, key in enumerate(keys)}
    of_lane = ints(index.get((lane.pid, tids.get((lane.pid, lane.stream), "")), 0) for lane in scene.lanes)
    stream = of_lane.astype(np.int32)[scene.lane]
    return StreamTracks(keys, [names[key] for key in keys], original, _fold(scene, keys, stream) if fold else stream)


def _fold(scene: Scene, keys: list[TrackKey], stream: Ints) -> Ints:
    """A replay goes to the first of its streams that also ran eager work, or else to its first."""
    replayed = np.repeat(scene.is_replay, scene.launch_count)
    count = len(keys)
    has_eager_work = np.bincount(stream[~replayed], minlength=count) > 0
    # The lower the better: a stream's index, plus `count` if it has no eager work.
    preference = (np.arange(count) + count * ~has_eager_work).astype(np.int32)
    not_moving = 2 * count
    for pid in dict.fromkeys(pid for pid, _ in keys):
        on_device = np.array([key[0] == pid for key in keys])
        moving = replayed & on_device[stream]
        if not moving.any():
            continue
        best = np.minimum.reduceat(np.where(moving, preference[stream], not_moving), scene.launch_first)
        without_eager_work = (best >= count) & (best < not_moving)
        if without_eager_work.any() and np.count_nonzero(on_device & ~has_eager_work) > FEW_STREAMS:
            best[without_eager_work] = best[without_eager_work].min()
        np.copyto(stream, np.repeat(best % count, scene.launch_count), where=moving)
    return stream


def main_streams(streams: StreamTracks) -> Ints:
    """For each stream, the one of its device that has the most events."""
    held = np.bincount(streams.of_event, minlength=len(streams.keys))
    busiest: dict[TrackId, int] = {}
    for number in np.argsort(-held, kind="stable").tolist():
        busiest.setdefault(streams.keys[number][0], number)
    return ints(busiest[pid] for pid, _ in streams.keys).astype(np.int32)


def vacated(streams: StreamTracks) -> set[TrackKey]:
    """The tracks that folding has emptied, on devices where they are too many to leave standing."""
    held = np.bincount(streams.of_event, minlength=len(streams.keys))
    empty = [key for key, count in zip(streams.keys, held, strict=True) if not count]
    per_device = Counter(pid for pid, _ in empty)
    return {key for key in empty if per_device[key[0]] > FEW_STREAMS}
