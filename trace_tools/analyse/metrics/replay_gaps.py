"""Each replay from its first event to its last, and the gaps in between."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, batches, time_column
from trace_tools.util.arrays import Ints


class ReplayGaps(Metric):
    gap_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        return {"gap_ns": events.tree.totals(events.once(replay_spans).gap_of_path)}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        yield time_column("idle", "Gaps", "gap_ns", "Gaps: inside replays.")


class ReplaySpans(Struct, frozen=True):
    """A row per replay. `events`, `time` and `gap` count only the selected events."""

    start: Ints
    end: Ints
    events: Ints
    time: Ints
    gap: Ints
    #: A row per path: the gaps that its own events end.
    gap_of_path: Ints


def replay_spans(grouped: GroupedEvents) -> ReplaySpans:
    labelled, path, tree = grouped.labelled, grouped.path, grouped.tree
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
    return ReplaySpans(starts, ends, events, time, gaps, gap_of_path)
