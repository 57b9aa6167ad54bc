"""Alignment of events on parallel branches, where only the launches of one stream are sure to start in their order."""

from __future__ import annotations

from collections import Counter

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment.basics import Alignments, KernelSequence
from trace_tools.util.arrays import Bools, Ints, groups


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
