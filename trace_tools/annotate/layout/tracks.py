"""Numbers and names the tracks of each stream: its label tracks, then its lanes.

Perfetto lists a JSON trace's tracks by `tid`, so tracks that belong together need consecutive numbers.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from trace_tools.model.trace import Thread, TrackId

from .streams import Homes, Place, drawn_at

_FIRST_SPARE = 1000


@dataclass(frozen=True)
class Tracks:
    #: For each home, the `tid` of each of its label tracks, and of each of its lanes.
    labels: list[list[TrackId]]
    lanes: list[list[TrackId]]
    #: The tracks that the input did not have, with their names.
    added: dict[Place, str]
    #: Names for the streams' own tracks, should the input give none.
    streams: dict[Place, str]
    #: For each `pid`, a `tid` above all of these.
    spare: dict[TrackId, int]


def number_tracks(
    homes: Homes,
    label_counts: list[int],
    lane_counts: list[int],
    threads: Iterable[Thread],
    keep_streams: bool,
    note: str,
) -> Tracks:
    taken: set[Place] = {*homes.places, *threads}
    # Perfetto lists the thread whose number is its process's first, and takes 0 for the idle thread.
    taken.update((pid, number) for pid, _ in homes.places for number in (pid, 0))
    sharing = Counter(map(drawn_at, homes.places))
    tracks = Tracks([], [], {}, {}, {})

    def is_free(pid: TrackId, numbers: Iterable[int], own: TrackId | None = None) -> bool:
        return all(n == own or 0 < n < 1 << 31 and (pid, n) not in taken for n in numbers)

    for (pid, tid), stream, labels, lanes in zip(homes.places, homes.streams, label_counts, lane_counts, strict=True):
        count = labels + lanes
        block: list[TrackId]
        may_stay = drawn_at((pid, tid)) == (pid, tid) or sharing[drawn_at((pid, tid))] == 1
        if count <= may_stay:
            block = [tid] * count
        elif may_stay and isinstance(tid, int) and is_free(pid, range(tid - labels, tid + lanes), tid):
            block = [*range(tid - labels, tid + lanes)]
        elif may_stay and isinstance(tid, int) and is_free(pid, range(tid, tid + count), tid):
            block = [*range(tid + lanes, tid + count), *range(tid, tid + lanes)]
        else:
            starts = itertools.count(tracks.spare.get(pid, _FIRST_SPARE), 10)
            first = next(start for start in starts if is_free(pid, range(start, start + count)))
            tracks.spare[pid] = (first + count + 9) // 10 * 10
            block = [*range(first, first + count)]
            if keep_streams and may_stay:
                block[labels] = tid
        taken.update((pid, number) for number in block)
        tracks.labels.append(block[:labels])
        tracks.lanes.append(block[labels:])
        name = stream if isinstance(stream, str) and stream.startswith("stream") else f"stream {stream}"
        names = [f"{name} labels" + (f" ({n + 1})" if n else "") + note for n in range(labels)]
        names += [name + (f" ({n + 1})" if n else "") for n in range(lanes)]
        for number, title in zip(block, names, strict=True):
            (tracks.streams if number == tid else tracks.added)[pid, number] = title

    for pid, number in taken:
        above = number + 1 if isinstance(number, int) and number < 1 << 30 else 0
        tracks.spare[pid] = max(tracks.spare.get(pid, _FIRST_SPARE), above)
    return tracks
