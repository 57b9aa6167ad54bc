"""Pairs the events of a replay with a sequence of launches that may differ a little. It knows nothing of labels."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trace_tools.util.arrays import Bools, Ints, groups

#: The cost in a table's cell that cannot be reached.
UNREACHABLE = 1 << 29

_NO_LAUNCH = -(1 << 20)
#: One turn of a Python loop takes about as long as numpy takes for this many cells.
_CELLS_PER_TURN = 1000
_CELLS_PER_TRACE, _CELLS_PER_REPLAY = 1 << 32, 1 << 30


class KernelSequence:
    """Events or launches in order. Equal numbers stand for equal names or shapes; a shape of -1 is unknown."""

    def __init__(self, name: Ints, shape: Ints) -> None:
        self.name, self.shape = name, shape

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, rows: slice | Ints) -> KernelSequence:
        return KernelSequence(self.name[rows], self.shape[rows])


class Alignments(NamedTuple):
    """All the equally good ways to pair events with launches.

    For the events `A B` and the launches `A A B`, `launches` is `[[0, 1], [2]]`.
    """

    #: For each event, the launches that it may be.
    launches: list[Ints]
    #: For each event, whether it may also be none of them.
    may_be_extra: Bools
    #: How many events are left without a launch, at the least.
    unmatched: int
    #: How many more are, if grids and sizes must agree too.
    reshaped: int


class TooCostly(Exception):
    """The alignment would take more time or memory than it is allowed."""


class AlignmentBudget:
    """Counts work in cells of a table, for one trace and for the replay in hand, so that no input can hang us."""

    def __init__(self) -> None:
        self._left = _CELLS_PER_TRACE
        self.next_replay()

    def next_replay(self) -> None:
        self._left_for_replay = _CELLS_PER_REPLAY

    def spend(self, turns: int, cells_each: int = 0) -> None:
        cells = turns * (cells_each + _CELLS_PER_TURN)
        if cells > min(self._left, self._left_for_replay):
            raise TooCostly
        self._left -= cells
        self._left_for_replay -= cells


def same_shape(one: Ints, other: Ints) -> Bools:
    same: Bools = (one == other) | (one < 0) | (other < 0)
    return same


def within_band(launches: Ints, events: int, band: int) -> Ints:
    """A table with a row per event, which holds the launches that the event may be: column `k` is `row + k - band`.

    A full table of edit distance has a column per launch. But if at most `band` events go unmatched, no alignment
    strays far from the diagonal, so the work is near linear where the lengths are close. For three events, the
    launches `A B C D` and a band of 1:

        .  A  B  C
        A  B  C  D
        B  C  D  .

    One step down pairs an event with its launch. Down and left skips an event. One step right skips a launch.
    """
    padded = np.pad(launches, band, constant_values=_NO_LAUNCH)
    return sliding_window_view(padded, len(padded) - events + 1)


# Alignment of events that ran in the order of their launches, as on one stream.


MAX_CELLS = 1 << 24


def align_in_order(
    events: KernelSequence, launches: KernelSequence, most_unmatched: int, budget: AlignmentBudget
) -> Alignments | None:
    """Every alignment that matches the most events, wherever the launches that have no event may lie.

    Launches with no event cost nothing, since records may be lost anywhere: in `A B A B`, the events `A B` may be the
    first pair, the second, or the outer two. None if more than `most_unmatched` events are left without a launch.
    """
    if len(events) == len(launches) and np.array_equal(events.name, launches.name):
        budget.spend(1, len(events))
        reshaped = int(np.count_nonzero(~same_shape(events.shape, launches.shape)))
        return Alignments(list(np.arange(len(events))[:, None]), np.zeros(len(events), bool), 0, reshaped)
    surplus = max(len(events) - len(launches), 0)
    if surplus > most_unmatched:
        return None
    # Widen the band until it has room for the unmatched events of the best alignment, and for two more.
    band = min(surplus + 3, most_unmatched + 2)
    while True:
        same_name = _same_names(events, launches, band, budget)
        unmatched = _fewest_unmatched(same_name, band)
        if unmatched + 2 <= band or band == most_unmatched + 2:
            break
        band = min(4 * band, most_unmatched + 2, unmatched + 2)
    if unmatched > most_unmatched:
        return None

    # Shapes decide only if they can all agree at no cost: with another batch size, one layer's grid may equal its
    # neighbour's by chance.
    same_work = same_name & same_shape(within_band(launches.shape, len(events), band), events.shape[:, None])
    reshaped = _fewest_unmatched(same_work, band) - unmatched
    pairable = same_name if reshaped else same_work
    possible, may_be_extra = _in_best_alignments(pairable, band, gap_cost=0, slack=0)
    if unmatched:  # the two runs really differ, so the best alignment may be off by an edit
        possible |= _in_best_alignments(pairable, band, gap_cost=1, slack=1)[0]
    found = [np.flatnonzero(row) + (index - band) for index, row in enumerate(possible)]
    return Alignments(found, may_be_extra, unmatched, reshaped)


def _same_names(events: KernelSequence, launches: KernelSequence, band: int, budget: AlignmentBudget) -> Bools:
    width = len(launches) - len(events) + 2 * band + 1
    if len(events) * width > MAX_CELLS:
        raise TooCostly
    budget.spend(4 * len(events), width)
    same: Bools = within_band(launches.name, len(events), band) == events.name[:, None]
    return same


def _fewest_unmatched(pairable: Bools, band: int) -> int:
    return int(_least_costs(pairable, band, gap_cost=0)[-1, -1 - band])


def _least_costs(pairable: Bools, band: int, gap_cost: int) -> Ints:
    """The least cost of reaching each cell, where an unmatched event costs 1, and any run of launches `gap_cost`."""
    table = np.full((len(pairable) + 1, pairable.shape[1]), UNREACHABLE, np.int32)
    table[0, band], table[0, band + 1 :] = 0, gap_cost
    for can_pair, above, row in zip(pairable, table[:-1], table[1:], strict=True):
        np.copyto(row, above, where=can_pair)
        np.minimum(row[:-1], above[1:] + 1, out=row[:-1])  # or skip the event
        np.minimum(row, np.minimum.accumulate(row) + gap_cost, out=row)  # and then skip launches
    return table


def _in_best_alignments(pairable: Bools, band: int, gap_cost: int, slack: int) -> tuple[Bools, Bools]:
    """The pairs, and the unmatched events, of the alignments within `slack` of the best.

    A step is part of one if the cost of getting to it and the cost from there to the end add up to no more than that.
    """
    up_to = _least_costs(pairable, band, gap_cost)
    onwards = _least_costs(pairable[::-1, ::-1], band, gap_cost)[::-1, ::-1]
    limit = up_to[-1, -1 - band] + slack
    pairs = pairable & (up_to[:-1] + onwards[1:] <= limit)
    return pairs, (up_to[:-1, 1:] + 1 + onwards[1:, :-1] <= limit).any(axis=1)


# Alignment of events on parallel branches, where only the launches of one stream are sure to start in their order.


def align_branches(events: KernelSequence, launches: KernelSequence, stream: Ints) -> Alignments:
    """Takes each kind of kernel by itself. `stream` has a row per launch.

    If all launches of `gemm` were on one stream, the third `gemm` event is the third such launch or, if one record of
    them is lost, the third or the fourth. If they were on several streams, it may be any of them.
    """
    found = [np.zeros(0, np.int64)] * len(events)
    may_be_extra = np.zeros(len(events), bool)
    # For an event that is placed by counting: its stream, and the first and the last launch that it may be.
    on_stream, first, last = np.full((3, len(events)), -1)
    unmatched = reshaped = 0
    launches_by_name = dict(groups(launches.name))
    for name, named in groups(events.name):
        launched = launches_by_name.get(name, named[:0])
        unmatched += max(len(named) - len(launched), 0)
        kinds, of_other_shapes = _split_by_shape(named, events.shape[named], launched, launches.shape[launched])
        reshaped += of_other_shapes
        for rows, choices in kinds:
            lost = len(choices) - len(rows)
            may_be_extra[rows] = lost < 0
            countable = lost >= 0 and (stream[choices] == stream[choices[0]]).all()
            if countable:
                on_stream[rows], first[rows], last[rows] = stream[choices[0]], choices[: len(rows)], choices[lost:]
            for rank, row in enumerate(rows.tolist()):
                found[row] = choices[rank : rank + lost + 1] if countable else choices
    # Counting proves nothing for a name whose events it puts out of order with others of their stream.
    out_of_order, swaps = _out_of_order(on_stream, first, last)
    for row in np.flatnonzero(np.isin(events.name, events.name[out_of_order]) & ~may_be_extra).tolist():
        found[row] = launches_by_name[int(events.name[row])]
    return Alignments(found, may_be_extra, unmatched + swaps, reshaped)


def _split_by_shape(
    events: Ints, event_shape: Ints, launches: Ints, launch_shape: Ints
) -> tuple[list[tuple[Ints, Ints]], int]:
    """Splits the events and launches of one name if each event has a launch of its shape. Counts those that do not."""
    if not len(launches) or min(event_shape.min(), launch_shape.min()) < 0:
        return [(events, launches)], 0
    if lacking := (Counter(event_shape.tolist()) - Counter(launch_shape.tolist())).total():
        return [(events, launches)], lacking - max(len(events) - len(launches), 0)
    by_shape = dict(groups(launch_shape))
    return [(events[rows], launches[by_shape[shape]]) for shape, rows in groups(event_shape)], 0


def _out_of_order(on_stream: Ints, first: Ints, last: Ints) -> tuple[Bools, int]:
    """The events that cannot be in launch order with the rest of their stream, and how many neighbours are swapped."""
    wrong, swaps = np.zeros(len(on_stream), bool), 0
    for stream, rows in groups(on_stream):
        if stream >= 0:
            not_before, not_after = np.maximum.accumulate(first[rows]), np.minimum.accumulate(last[rows][::-1])[::-1]
            wrong[rows] = (last[rows] < not_before) | (first[rows] > not_after)
            swaps += int(np.count_nonzero(last[rows][1:] < first[rows][:-1]))
    return wrong, swaps


# Where in a long sequence of launches a replay fits best, if it fits nowhere exactly.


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
