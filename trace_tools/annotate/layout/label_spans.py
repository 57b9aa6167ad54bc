"""Spans: the stretch of GPU time that each entry into a label covers on a stream, and the track that it fits on.

They are built from the inside out. A span reaches from the first start to the last end of its pieces, which are its
own GPU events and the spans one level below it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trace_tools.annotate.layout.label_entries import EntryTree
from trace_tools.annotate.layout.lanes import first_fit
from trace_tools.annotate.rates import EventRates
from trace_tools.annotate.scene import Scene
from trace_tools.util.arrays import Bools, Ints, run_starts, take


@dataclass
class SpanLevel:
    """The spans of one depth."""

    entry: Ints
    stream: Ints
    backward: Bools
    start: Ints
    end: Ints
    #: The number of its GPU events, their summed time, and their roofline figures.
    count: Ints
    time: Ints
    rates: EventRates
    #: A row of the level above. At the top, the stream.
    parent: Ints
    #: Which of its stream's span tracks it is on.
    track: Ints


class _Pieces(NamedTuple):
    entry: Ints
    stream: Ints
    backward: Bools
    start: Ints
    end: Ints
    number: Ints
    time: Ints
    rates: EventRates


def label_spans(scene: Scene, entries: EntryTree, stream: Ints, slack: int) -> list[SpanLevel]:
    """From the outermost level inwards. Times that a viewer may move by `slack` ns stay nested and apart."""
    depth = take(entries.depth, entries.of_event)
    levels: list[SpanLevel] = []
    for number in range(int(depth.max(initial=-1)), -1, -1):
        rows = np.flatnonzero(depth == number)
        pieces = _events(scene, rows, entries.of_event, stream)
        if levels:
            inner = levels[-1]
            place = (entries.parent[inner.entry], inner.stream, inner.backward, inner.start, inner.end + slack)
            spans = _Pieces(*place, inner.count, inner.time, inner.rates)
            pieces = _Pieces(*(np.concatenate(pair) for pair in zip(pieces, spans, strict=True)))
        level, span_of_piece = _gather(entries, pieces)
        if levels:
            levels[-1].parent = span_of_piece[len(rows) :].copy()
        levels.append(level)
    levels.reverse()
    _choose_tracks(levels, slack)
    return levels


def band_spans(scene: Scene, entries: EntryTree, band: str, stream: Ints, slack: int) -> list[SpanLevel]:
    """One level, or none if the band holds no event."""
    rows = np.flatnonzero(entries.bands[band] >= 0)
    levels = [_gather(entries, _events(scene, rows, entries.bands[band], stream))[0]] if len(rows) else []
    _choose_tracks(levels, slack)
    return levels


def _events(scene: Scene, rows: Ints, entry: Ints, stream: Ints) -> _Pieces:
    start, time = scene.start[rows], scene.duration[rows].astype(np.int64)
    one = np.ones(len(rows), np.int32)
    return _Pieces(entry[rows], stream[rows], scene.backward[rows], start, start + time, one, time, scene.rates[rows])


def _gather(entries: EntryTree, pieces: _Pieces) -> tuple[SpanLevel, Ints]:
    """Makes one span of the pieces with the same entry, stream and phase. Also gives the span of each piece."""
    entry, stream, backward, start, end, count, time, rates = pieces
    key = (entry.astype(np.int64) * (int(stream.max()) + 1) + stream) * 2 + backward
    order = np.argsort(key, kind="stable")
    key = key[order]
    begins = run_starts(key)
    first = np.flatnonzero(begins)
    # These groups are the backward work of an entry and stream whose forward work is the group just before.
    second = np.flatnonzero(~run_starts(key[first] >> 1))
    del key  # annotating peaks in memory here, so no sorted column is kept
    if len(second):
        # Backward work keeps a span of its own, unless it runs in the midst of the label's forward work.
        low, high = np.minimum.reduceat(start[order], first), np.maximum.reduceat(end[order], first)
        amidst = (low[second - 1] <= low[second]) & (high[second] <= high[second - 1])
        undivided = np.array([title.undivided for title in entries.titles])[entries.title[entry[order[first[second]]]]]
        begins[first[second[amidst | undivided]]] = False
        first = np.flatnonzero(begins)
    span_of_piece = np.empty(len(order), np.int32)
    span_of_piece[order] = np.cumsum(begins, dtype=np.int32) - 1
    sample = order[first]
    level = SpanLevel(
        entry[sample],
        stream[sample],
        backward[sample],
        np.minimum.reduceat(start[order], first),
        np.maximum.reduceat(end[order], first),
        np.add.reduceat(count[order], first, dtype=np.int32),
        np.add.reduceat(time[order], first),
        np.add.reduceat(rates[order], first),
        parent=stream[sample],
        track=np.zeros(len(first), np.int32),
    )
    return level, span_of_piece


def _choose_tracks(levels: list[SpanLevel], slack: int) -> None:
    """A span lies under its parent. If it overlaps an earlier sibling, it takes all below it to another track."""
    if not levels:
        return
    moved = [np.flatnonzero(first_fit(level.parent, level.start, level.end + slack)) for level in levels]
    stream, start, end = (
        np.concatenate([getattr(level, name)[rows] for level, rows in zip(levels, moved, strict=True)])
        for name in ("stream", "start", "end")
    )
    tracks = np.split(first_fit(stream, start, end + slack) + 1, np.cumsum([len(rows) for rows in moved]))
    for number, level in enumerate(levels):
        if number:
            level.track = levels[number - 1].track[level.parent]
        level.track[moved[number]] = tracks[number]
