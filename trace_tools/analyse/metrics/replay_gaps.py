"""Each replay from its first event to its last, and the gaps in between."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.util.arrays import Ints

from ..tree import Tree
from .batches import batches


@dataclass(frozen=True)
class Spans:
    """A row per replay. `events`, `time` and `gap` count only the selected events."""

    start: Ints
    end: Ints
    events: Ints
    time: Ints
    gap: Ints
    #: A row per path: the gaps that its own events end.
    gap_of_path: Ints


def replay_spans(labelled: LabelledTrace, path: Ints, tree: Tree) -> Spans:
    gpu = labelled.trace.gpu
    starts, ends, events, time, gaps = np.zeros((5, len(labelled.replays)), np.int64)
    gap_of_path = np.zeros(len(tree), np.int64)
    for part, rows, first, count in batches(labelled.launches, labelled.replays.launch):
        start, duration, own = gpu.start[rows].astype(np.int64), gpu.duration[rows].astype(np.int64), path[rows]
        end = start + duration
        starts[part], ends[part] = start[first], np.maximum.reduceat(end, first)
        # Laying the replays end to end lets one running maximum serve them all.
        span = ends[part] - starts[part]
        shift = np.repeat(np.cumsum(span) - span - starts[part], count)
        gap = np.zeros(len(rows), np.int64)
        np.maximum((start + shift)[1:] - np.maximum.accumulate(end + shift)[:-1], 0, out=gap[1:])
        np.add.at(gap_of_path, own.astype(np.intp), gap)
        selected = own != tree.outside
        events[part] = np.add.reduceat(selected, first, dtype=np.int64)
        time[part], gaps[part] = np.add.reduceat(duration * selected, first), np.add.reduceat(gap * selected, first)
    return Spans(starts, ends, events, time, gaps, gap_of_path)
