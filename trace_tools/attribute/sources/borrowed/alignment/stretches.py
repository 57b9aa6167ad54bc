"""Where in a long sequence of launches a replay fits best, if it fits nowhere exactly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment.basics import UNREACHABLE, AlignmentBudget, within_band
from trace_tools.util.arrays import Ints

#: The cost of an event with no launch, and of one launch with no event. Each further launch in a row costs only 1,
#: as the profiler loses records in bursts.
EDIT = 8


class StretchFit(NamedTuple):
    cost: int
    start: int
    stop: int


def nearest_stretches(events: Ints, launches: Ints, limit: int, budget: AlignmentBudget) -> list[StretchFit]:
    """The stretches of `launches` that cost at most `limit` to turn into `events`, within an edit of the best.

    The events `A B E F` fit the launches `x A B C D E F y` from 1 to 7, at `EDIT + 1` for the missing `C D`.
    """
    widest = limit // EDIT
    band = min(max(len(events) - len(launches), 0) + 4, widest)
    while len(launches) + band >= len(events):
        cost, start, stop = _cheapest_by_end(events, launches, band, budget)
        # Leaving the band takes more than `band` edits, so nothing outside it comes within an edit of a fit this cheap.
        if band == widest or cost.min() <= (band - 1) * EDIT:
            good = np.flatnonzero(cost <= min(cost.min() + EDIT, limit))
            best_last = good[np.lexsort((stop[good], -cost[good]))].tolist()
            by_start = {start[k]: StretchFit(int(cost[k]), int(start[k]), int(stop[k])) for k in best_last}
            return sorted(by_start.values())
        band = min(4 * band, widest, int(cost.min()) // EDIT + 2)
    return []


def _cheapest_by_end(events: Ints, launches: Ints, band: int, budget: AlignmentBudget) -> tuple[Ints, Ints, Ints]:
    """For each launch at which a stretch may end: the least cost, where that stretch starts, and where it stops.

    This is edit distance with a free start, one row of `within_band`'s table at a time. A cell holds the cost in its
    high half and the start in its low half, so that one minimum chooses both.
    """
    width = len(launches) - len(events) + 2 * band + 1
    budget.spend(2 * len(events), width)
    candidates = within_band(launches, len(events), band)
    edit, per_launch = np.int64(EDIT << 32), np.arange(width, dtype=np.int64) << 32
    start = np.arange(width) - band
    row = np.where((start >= 0) & (start <= len(launches)), start, np.int64(UNREACHABLE << 32))
    for index, name in enumerate(events.tolist()):
        if index:
            after_lost_records = np.minimum.accumulate(row - per_launch) + per_launch + ((EDIT - 1) << 32)
            row = np.minimum(row, after_lost_records)
        paired = row + edit * (candidates[index] != name)
        np.minimum(paired[:-1], row[1:] + edit, out=paired[:-1])  # or the event has no launch
        row = paired
    stop = start + len(events)
    inside = (stop >= 0) & (stop <= len(launches))
    return row[inside] >> 32, row[inside] & 0xFFFFFFFF, stop[inside]
