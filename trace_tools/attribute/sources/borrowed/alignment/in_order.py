"""Alignment of events that ran in the order of their launches, as on one stream."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment.basics import (
    UNREACHABLE,
    AlignmentBudget,
    Alignments,
    KernelSequence,
    TooCostly,
    same_shape,
    within_band,
)
from trace_tools.util.arrays import Bools, Ints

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
