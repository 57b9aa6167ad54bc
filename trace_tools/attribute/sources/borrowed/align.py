"""Alignment of two sequences of GPU work that may differ a little.

Tables have a row per event of the replay and a column per diagonal: in row `i`, column `k` stands for having passed
`i + k - band` launches. Only `band` events can go unmatched, so the work is near linear where the lengths are close.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trace_tools.util.arrays import Bools, Ints, groups

#: The cost of an event with no launch, and of one launch with no event. Each further launch in a row costs 1.
EDIT = 8

_NEVER = 1 << 29
_PADDING = -(1 << 20)
_MAX_TABLE = 1 << 24
#: What a turn of a Python loop costs, in cells.
_TURN = 1000


class TooLarge(Exception):
    """The alignment would take more time or memory than it is allowed."""


class Budget:
    """Counts the cells of tables, for one trace and for the replay in hand."""

    def __init__(self) -> None:
        self._left = 1 << 32
        self.next_replay()

    def next_replay(self) -> None:
        self._left_for_replay = 1 << 30

    def spend(self, turns: int, cells_each: int = 0) -> None:
        cells = turns * (cells_each + _TURN)
        if cells > min(self._left, self._left_for_replay):
            raise TooLarge
        self._left -= cells
        self._left_for_replay -= cells


@dataclass(frozen=True)
class Work:
    """Events or launches in order. Equal numbers stand for equal names or shapes; a shape of -1 is unknown."""

    name: Ints
    shape: Ints

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, rows: slice | Ints) -> Work:
        return Work(self.name[rows], self.shape[rows])


class Span(NamedTuple):
    cost: int
    start: int
    stop: int


class Alignments(NamedTuple):
    """The union of several alignments."""

    #: The launches that each event may be.
    launches: list[Ints]
    #: Whether it may also be none of them.
    extra: Bools
    #: How many events are left over at the least, and how many more if shapes must agree too.
    unmatched: int
    reshaped: int


def same_shape(one: Ints, other: Ints) -> Bools:
    same: Bools = (one == other) | (one < 0) | (other < 0)
    return same


def locate(events: Ints, launches: Ints, limit: int, budget: Budget) -> list[Span]:
    """The stretches of `launches` that cost at most `limit` to turn into `events`, within an edit of the best."""
    most = limit // EDIT
    band = min(max(len(events) - len(launches), 0) + 4, most)
    while len(launches) + band >= len(events):
        cost, start, stop = _cheapest_by_end(events, launches, band, budget)
        if band == most or cost.min() <= (band - 1) * EDIT:
            kept = np.flatnonzero(cost <= min(cost.min() + EDIT, limit))
            kept = kept[np.lexsort((stop[kept], -cost[kept]))].tolist()
            return sorted({start[k]: Span(int(cost[k]), int(start[k]), int(stop[k])) for k in kept}.values())
        band = min(4 * band, most, int(cost.min()) // EDIT + 2)
    return []


def _cheapest_by_end(events: Ints, launches: Ints, band: int, budget: Budget) -> tuple[Ints, Ints, Ints]:
    width = len(launches) - len(events) + 2 * band + 1
    budget.spend(2 * len(events), width)
    diagonals = _diagonals(launches, len(events), band)
    # A cell holds the cost above the start, so that one minimum chooses both.
    edit, ramp, passed = np.int64(EDIT << 32), np.arange(width, dtype=np.int64) << 32, np.arange(width) - band
    row = np.where((passed >= 0) & (passed <= len(launches)), passed, np.int64(_NEVER << 32))
    for index, name in enumerate(events.tolist()):
        if index:
            row = np.minimum(row, np.minimum.accumulate(row - ramp) + ramp + ((EDIT - 1) << 32))
        moved = row + edit * (diagonals[index] != name)
        np.minimum(moved[:-1], row[1:] + edit, out=moved[:-1])
        row = moved
    stop = passed + len(events)
    inside = (stop >= 0) & (stop <= len(launches))
    return row[inside] >> 32, row[inside] & 0xFFFFFFFF, stop[inside]


def align(events: Work, launches: Work, most_unmatched: int, budget: Budget) -> Alignments | None:
    """Every alignment that matches the most events, wherever the launches that have no event may lie.

    Where some events match nothing, those within one edit of the best count too. Shapes decide only if they can all
    agree at no cost: in a run with other sizes, one layer's grid may equal its neighbour's by chance.
    """
    if len(events) == len(launches) and np.array_equal(events.name, launches.name):
        budget.spend(1, len(events))
        reshaped = int(np.count_nonzero(~same_shape(events.shape, launches.shape)))
        return Alignments(list(np.arange(len(events))[:, None]), np.zeros(len(events), bool), 0, reshaped)
    excess = max(len(events) - len(launches), 0)
    if excess > most_unmatched:
        return None
    band = min(excess + 3, most_unmatched + 2)
    while True:
        hits = _hits(events, launches, band, budget)
        unmatched = int(_table(hits, band, 0)[-1, -1 - band])
        if unmatched + 2 <= band or band == most_unmatched + 2:
            break
        band = min(4 * band, most_unmatched + 2, unmatched + 2)
    if unmatched > most_unmatched:
        return None
    strict = hits & same_shape(_diagonals(launches.shape, len(events), band), events.shape[:, None])
    reshaped = int(_table(strict, band, 0)[-1, -1 - band]) - unmatched
    hits = hits if reshaped else strict
    possible, extra = _on_best_paths(hits, band, gap=0, slack=0)
    if unmatched:
        possible |= _on_best_paths(hits, band, gap=1, slack=1)[0]
    found = [np.flatnonzero(row) + (index - band) for index, row in enumerate(possible)]
    return Alignments(found, extra, unmatched, reshaped)


def _diagonals(launches: Ints, count: int, band: int) -> Ints:
    padded = np.pad(launches, band, constant_values=_PADDING)
    return sliding_window_view(padded, len(padded) - count + 1)


def _hits(events: Work, launches: Work, band: int, budget: Budget) -> Bools:
    width = len(launches) - len(events) + 2 * band + 1
    if len(events) * width > _MAX_TABLE:
        raise TooLarge
    budget.spend(4 * len(events), width)
    hits: Bools = _diagonals(launches.name, len(events), band) == events.name[:, None]
    return hits


def _table(hits: Bools, band: int, gap: int) -> Ints:
    """The least cost of reaching each cell, where an unmatched event costs 1, and any run of launches `gap`."""
    table = np.full((len(hits) + 1, hits.shape[1]), _NEVER, np.int32)
    table[0, band], table[0, band + 1 :] = 0, gap
    for hit, above, row in zip(hits, table[:-1], table[1:], strict=True):
        np.copyto(row, above, where=hit)
        np.minimum(row[:-1], above[1:] + 1, out=row[:-1])
        np.minimum(row, np.minimum.accumulate(row) + gap, out=row)
    return table


def _on_best_paths(hits: Bools, band: int, gap: int, slack: int) -> tuple[Bools, Bools]:
    """The matches, and the unmatched events, of the alignments within `slack` of the best."""
    before, after = _table(hits, band, gap), _table(hits[::-1, ::-1], band, gap)[::-1, ::-1]
    limit = before[-1, -1 - band] + slack
    return hits & (before[:-1] + after[1:] <= limit), (before[:-1, 1:] + after[1:, :-1] < limit).any(axis=1)


def align_unordered(events: Work, launches: Work, stream: Ints) -> Alignments:
    """For work on parallel branches, where only the launches of one stream are sure to start in their order."""
    found = [np.zeros(0, np.int64)] * len(events)
    extra = np.zeros(len(events), bool)
    on_stream, first, last = np.full((3, len(events)), -1)
    unmatched = reshaped = 0
    by_name = dict(groups(launches.name))
    for name, own in groups(events.name):
        theirs = by_name.get(name, own[:0])
        unmatched += max(len(own) - len(theirs), 0)
        ours, others = events.shape[own], launches.shape[theirs]
        classes = [(own, theirs)]
        if len(theirs) and min(ours.min(), others.min()) >= 0:
            lacking = (Counter(ours.tolist()) - Counter(others.tolist())).total()
            reshaped += lacking - max(len(own) - len(theirs), 0)
            if not lacking:
                by_shape = dict(groups(others))
                classes = [(own[rows], theirs[by_shape[shape]]) for shape, rows in groups(ours)]
        for rows, choices in classes:
            spare = len(choices) - len(rows)
            extra[rows] = spare < 0
            if spare >= 0 and (stream[choices] == stream[choices[0]]).all():
                on_stream[rows], first[rows] = stream[choices[0]], choices[: len(rows)]
                last[rows] = choices[spare:]
            for rank, row in enumerate(rows.tolist()):
                found[row] = choices[rank : rank + spare + 1] if on_stream[row] >= 0 else choices
    # Counting proves nothing for a name whose events it puts out of order with others of their stream.
    crossed = np.zeros(len(events), bool)
    for number, rows in groups(on_stream):
        if number >= 0:
            latest, earliest = np.maximum.accumulate(first[rows]), np.minimum.accumulate(last[rows][::-1])[::-1]
            crossed[rows] = (last[rows] < latest) | (first[rows] > earliest)
            unmatched += int(np.count_nonzero(last[rows][1:] < first[rows][:-1]))
    for row in np.flatnonzero(np.isin(events.name, events.name[crossed]) & ~extra).tolist():
        found[row] = by_name[int(events.name[row])]
    return Alignments(found, extra, unmatched, reshaped)
