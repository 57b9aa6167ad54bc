"""Label spans: the stretch of GPU time that each entry into a label covers, and the track that it fits on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.util.arrays import Bools, Ints, run_starts, take

from .label_entries import Nodes
from .lanes import first_fit


@dataclass
class Level:
    """The spans of one depth."""

    node: Ints
    home: Ints
    backward: Bools
    start: Ints
    end: Ints
    count: Ints
    time: Ints
    #: A row of the level above. At the top, the home.
    parent: Ints
    #: Which of its home's label tracks it is on.
    track: Ints


def find_spans(labelled: LabelledTrace, nodes: Nodes, home: Ints, slack: int) -> list[Level]:
    """From the outermost level inwards. Times that a viewer may move by `slack` ns stay nested and apart."""
    gpu = labelled.trace.gpu
    depth = take(nodes.depth, nodes.of_event)
    replays = range(nodes.first_replay, nodes.first_replay + len(labelled.replays))
    levels: list[Level] = []
    for number in range(int(depth.max(initial=-1)), -1, -1):
        rows = np.flatnonzero(depth == number)
        start, time = gpu.start[rows], gpu.duration[rows].astype(np.int64)
        count = np.ones(len(rows), np.int32)
        parts: list[Any] = [nodes.of_event[rows], home[rows], labelled.backward[rows], start, start + time, count, time]
        if levels:
            inner = levels[-1]
            carried = (nodes.parent[inner.node], inner.home, inner.backward, inner.start, inner.end + slack)
            parts = [np.concatenate(pair) for pair in zip(parts, (*carried, inner.count, inner.time), strict=True)]
        level, span_of = _gather(replays, *parts)
        if levels:
            levels[-1].parent = span_of[len(rows) :].copy()
        levels.append(level)
    levels.reverse()
    _choose_tracks(levels, slack)
    return levels


def _gather(
    replays: range, node: Ints, home: Ints, backward: Bools, start: Ints, end: Ints, count: Ints, time: Ints
) -> tuple[Level, Ints]:
    """Makes one span of the parts with the same node, home and phase. Also gives the span of each part."""
    key = (node.astype(np.int64) * (int(home.max()) + 1) + home) * 2 + backward
    order = np.argsort(key, kind="stable")
    key = key[order]
    begins = run_starts(key)
    first = np.flatnonzero(begins)
    # Backward work has a span of its own, unless it is a replay's or runs in the midst of the label's other work.
    second = np.flatnonzero(~run_starts(key[first] >> 1))
    del key  # annotating peaks in memory here, so no sorted column is kept
    if len(second):
        low, high = np.minimum.reduceat(start[order], first), np.maximum.reduceat(end[order], first)
        owner = node[order[first[second]]]
        amidst = (low[second - 1] <= low[second]) & (high[second] <= high[second - 1])
        begins[first[second[amidst | (owner >= replays.start) & (owner < replays.stop)]]] = False
        first = np.flatnonzero(begins)
    span_of = np.empty(len(order), np.int32)
    span_of[order] = np.cumsum(begins, dtype=np.int32) - 1
    sample = order[first]
    level = Level(
        node[sample],
        home[sample],
        backward[sample],
        np.minimum.reduceat(start[order], first),
        np.maximum.reduceat(end[order], first),
        np.add.reduceat(count[order], first, dtype=np.int32),
        np.add.reduceat(time[order], first),
        parent=home[sample],
        track=np.zeros(len(first), np.int32),
    )
    return level, span_of


def _choose_tracks(levels: list[Level], slack: int) -> None:
    """A span lies under its parent. If it overlaps an earlier sibling, it takes all below it to another track."""
    if not levels:
        return
    moved = [np.flatnonzero(first_fit(level.parent, level.start, level.end + slack)) for level in levels]
    home, start, end = (
        np.concatenate([getattr(level, name)[rows] for level, rows in zip(levels, moved, strict=True)])
        for name in ("home", "start", "end")
    )
    tracks = np.split(first_fit(home, start, end + slack) + 1, np.cumsum([len(rows) for rows in moved]))
    for number, level in enumerate(levels):
        if number:
            level.track = levels[number - 1].track[level.parent]
        level.track[moved[number]] = tracks[number]
