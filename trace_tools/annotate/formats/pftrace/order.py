"""Which events of a protobuf track cannot stay where the input had them.

Protobuf has no complete events, only beginnings and ends, which Perfetto sorts by time and then by their place in the
file. So two slices that partly overlap would swap their ends, as would two that meet at one time in the wrong order.
"""

from __future__ import annotations

import numpy as np

from trace_tools.annotate.layout.lanes import first_fit
from trace_tools.util.arrays import Ints, windows


def rearrange(start: Ints, duration: Ints) -> tuple[Ints, Ints]:
    """For one track's events in file order: those to write last, in the order to write them, and the lane of each.

    An event that is no slice has the duration -1.
    """
    order = np.lexsort((-duration, start)).astype(np.int32)
    start, duration = start[order], duration[order]
    crossing = _crossing(start, duration)
    moved = order[crossing]
    lanes = first_fit(np.zeros(len(moved), np.int8), start[crossing], start[crossing] + duration[crossing]) + 1
    if len(moved):
        order, start, duration = (np.delete(column, crossing) for column in (order, start, duration))
    late = order[_late(order, start, duration)]
    return np.append(late, moved), np.append(np.zeros(len(late), np.int32), lanes)


def _crossing(start: Ints, duration: Ints) -> Ints:
    """The slices that begin inside another one and end after it."""
    found = []
    stack = [np.iinfo(np.int64).max]
    for window in windows(len(start)):
        rows = np.flatnonzero(duration[window] > 0) + window.start
        begins, ends = start[rows], start[rows] + duration[rows]
        for row, begin, end in zip(rows.tolist(), begins.tolist(), ends.tolist(), strict=True):
            while stack[-1] <= begin:
                stack.pop()
            if end <= stack[-1]:
                stack.append(end)
            else:
                found.append(row)
    return np.array(found, np.int64)


def _late(position: Ints, start: Ints, duration: Ints) -> Ints:
    """The events that are ahead, in the file, of one that must precede them; and all that must in turn follow those.

    The events are by start, and `position` is where each is in the file. If the file has 5-9 before 0-5, Perfetto would
    meet the beginning at 5 before the end at 5, and close the wrong slice. So 5-9 is late.
    """
    count = len(start)
    with_next = np.append(start[1:] == start[:-1], False)
    at_end = np.full(count, -1, np.int32)  # the first event to begin where this one ends
    for window in windows(count):
        end = start[window] + duration[window]
        at = np.minimum(start.searchsorted(end), count - 1)
        at_end[window] = np.where((start[at] == end) & (duration[window] > 0), at, -1)
    pending: list[int] = (np.flatnonzero(with_next[:-1] & (position[:-1] > position[1:])) + 1).tolist()
    pending += at_end[(at_end >= 0) & (position > position[at_end])].tolist()
    late = np.zeros(count, bool)
    while pending:
        row = pending.pop()
        if row >= 0 and not late[row]:
            late[row] = True
            pending += (row + 1 if with_next[row] else -1, int(at_end[row]))
    return np.flatnonzero(late)
