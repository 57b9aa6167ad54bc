"""Numbers and names the tracks of each stream: those of its spans, then its lanes.

Perfetto lists a JSON trace's tracks by `tid`, so tracks that belong together need consecutive numbers. For stream 7
with two span tracks and two lanes, the first of these whose numbers are all free is taken:

    spans 5, 6        lanes 7, 8
    spans 9, 10       lanes 7, 8
    spans 1000, 1001  lanes 1002, 1003
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from trace_tools.annotate.layout.streams import StreamTracks, TrackKey, drawn_at
from trace_tools.model.trace import Thread, TrackId

FIRST_SPARE = 1000


@dataclass(frozen=True)
class TrackNumbers:
    #: For each stream, the `tid` of each of its span tracks, and of each of its lanes.
    spans: list[list[TrackId]]
    lanes: list[list[TrackId]]
    #: The tracks that the input did not have, with their names.
    added: dict[TrackKey, str]
    #: Names for the streams' own tracks, should the input give none.
    streams: dict[TrackKey, str]
    #: For each `pid`, a `tid` above all of these.
    spare: dict[TrackId, int]


def numbered_names(name: str, count: int) -> list[str]:
    return [name + (f" ({number + 1})" if number else "") for number in range(count)]


def number_tracks(
    streams: StreamTracks,
    span_tracks: list[list[str]],
    lane_counts: list[int],
    threads: Iterable[Thread],
    keep_streams: bool,
) -> TrackNumbers:
    """`span_tracks` has, for each stream, what follows its name in those of its span tracks."""
    taken: set[TrackKey] = {*streams.keys, *threads}
    # Perfetto lists the thread whose number is its process's first, and takes 0 for the idle thread.
    taken.update((pid, number) for pid, _ in streams.keys for number in (pid, 0))
    sharing = Counter(map(drawn_at, streams.keys))
    tracks = TrackNumbers([], [], {}, {}, {})

    def is_free(pid: TrackId, numbers: Iterable[int], own: TrackId | None = None) -> bool:
        return all(n == own or 0 < n < 1 << 31 and (pid, n) not in taken for n in numbers)

    for (pid, tid), stream, suffixes, lanes in zip(streams.keys, streams.names, span_tracks, lane_counts, strict=True):
        spans = len(suffixes)
        count = spans + lanes
        tids: list[TrackId]
        may_stay = drawn_at((pid, tid)) == (pid, tid) or sharing[drawn_at((pid, tid))] == 1
        if count == 0 or count == 1 and may_stay:
            tids = [tid] * count
        elif may_stay and isinstance(tid, int) and is_free(pid, range(tid - spans, tid + lanes), tid):
            tids = [*range(tid - spans, tid + lanes)]
        elif may_stay and isinstance(tid, int) and is_free(pid, range(tid, tid + count), tid):
            tids = [*range(tid + lanes, tid + count), *range(tid, tid + lanes)]
        else:
            starts = itertools.count(tracks.spare.get(pid, FIRST_SPARE), 10)
            first = next(start for start in starts if is_free(pid, range(start, start + count)))
            tracks.spare[pid] = (first + count + 9) // 10 * 10
            tids = [*range(first, first + count)]
            if keep_streams and may_stay:
                tids[spans] = tid
        taken.update((pid, number) for number in tids)
        tracks.spans.append(tids[:spans])
        tracks.lanes.append(tids[spans:])
        name = stream if isinstance(stream, str) and stream.startswith("stream") else f"stream {stream}"
        names = [f"{name} {suffix}" for suffix in suffixes] + numbered_names(name, lanes)
        for number, title in zip(tids, names, strict=True):
            (tracks.streams if number == tid else tracks.added)[pid, number] = title

    for pid, number in taken:
        above = number + 1 if isinstance(number, int) and number < 1 << 30 else 0
        tracks.spare[pid] = max(tracks.spare.get(pid, FIRST_SPARE), above)
    return tracks
