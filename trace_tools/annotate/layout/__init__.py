"""Where everything goes on the GPU's tracks, worked out from the columns before a byte is written.

Each stream becomes a group of tracks. Spans come first, then as many lanes as keep its kernels apart:

    stream 7 labels    [ decode                       ]
                       [ attention  ][ mlp            ]
    stream 7           [ qkv ][ core][ up   ]  [ down ]
    stream 7 (2)                          [ act ]
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trace_tools.annotate.header import Stamp
from trace_tools.annotate.layout.label_entries import EntryTree, find_entries
from trace_tools.annotate.layout.label_spans import SpanLevel, band_spans, label_spans
from trace_tools.annotate.layout.lanes import first_fit
from trace_tools.annotate.layout.streams import StreamTracks, TrackKey, find_streams, main_streams
from trace_tools.annotate.layout.tracks import TrackNumbers, number_tracks, numbered_names
from trace_tools.annotate.scene import Scene
from trace_tools.annotate.shown import STEPS
from trace_tools.model.trace import TrackId
from trace_tools.util.arrays import Ints, ints


@dataclass(frozen=True)
class Layout:
    streams: StreamTracks
    tracks: TrackNumbers
    #: The `pid` and `tid` of every lane, and for each GPU event an index into these.
    lanes: list[TrackKey]
    lane: Ints
    #: How many nanoseconds apart two times must be for Perfetto to be sure of their order.
    slack: int


def lay_out(
    scene: Scene, earlier: Stamp | None, keep_streams: bool, float_times: bool
) -> tuple[Layout, EntryTree, list[SpanLevel]]:
    slack = _slack(scene.start) if float_times else 0
    streams = find_streams(scene, earlier, fold=not keep_streams)
    lane = first_fit(streams.of_event, scene.start, scene.start + scene.duration + slack)
    entries = find_entries(scene)
    # From the widest spans down to the narrowest: steps, labels, the other bands.
    kinds = {STEPS: [], "labels": label_spans(scene, entries, streams.of_event, slack)}
    for name in entries.bands:
        # A step is the whole device's, so it is drawn once.
        beside = main_streams(streams)[streams.of_event] if name == STEPS else streams.of_event
        kinds[name] = band_spans(scene, entries, name, beside, slack)

    span_tracks = _stack(kinds, len(streams.keys), " (simulated)" if scene.is_simulated else "")
    lane_counts = np.zeros(len(streams.keys), np.int32)
    np.maximum.at(lane_counts, streams.of_event, lane + 1)
    tracks = number_tracks(streams, span_tracks, lane_counts.tolist(), scene.threads, keep_streams)
    lanes, first = flatten(streams, tracks.lanes)
    layout = Layout(streams, tracks, lanes, first[streams.of_event] + lane, slack)
    return layout, entries, [level for levels in kinds.values() for level in levels]


def flatten(streams: StreamTracks, tids: list[list[TrackId]]) -> tuple[list[TrackKey], Ints]:
    """The tracks of all streams in one list, and where each stream's begin in it."""
    keys = [(pid, tid) for (pid, _), own in zip(streams.keys, tids, strict=True) for tid in own]
    counts = ints(map(len, tids))
    return keys, (np.cumsum(counts) - counts).astype(np.int32)


def _stack(kinds: dict[str, list[SpanLevel]], stream_count: int, note: str) -> list[list[str]]:
    """Moves each kind of spans below the tracks of the kinds before it. Gives the names of each stream's tracks."""
    names: list[list[str]] = [[] for _ in range(stream_count)]
    for kind, levels in kinds.items():
        above, counts = ints(map(len, names)).astype(np.int32), np.zeros(stream_count, np.int32)
        for level in levels:
            np.maximum.at(counts, level.stream, level.track + 1)
            level.track += above[level.stream]
        for own, count in zip(names, counts.tolist(), strict=True):
            own += [name + note for name in numbered_names(kind, count)]
    return names


def _slack(start: Ints) -> int:
    """Perfetto reads a JSON time with a fraction as a float, which from 2**43 microseconds on misses nanoseconds."""
    last = int(start.max(initial=0))
    if last < 1000 << 43 or not (start % 1000).any():
        return 0
    return int(1000 * np.spacing(last / 1000) + np.spacing(float(last))) + 1
