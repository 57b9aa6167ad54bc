"""Spreads intervals over as few lanes as keep them apart."""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from trace_tools.util.arrays import Ints, run_starts, windows


def first_fit(key: Ints, start: Ints, end: Ints) -> Ints:
    """Each interval's lane among those of its key: the lowest that is free when it starts. It holds at least 1 ns.

    For example, 0-10, 8-18 and 12-20 get the lanes 0, 1 and 0.
    """
    lane = np.zeros(len(key), np.int32)
    order = np.lexsort((start, key))
    key, start, end = key[order], start[order], end[order]
    np.maximum(end, start + 1, out=end)
    first = run_starts(key)
    # Most keys have no overlap at all, and only the others are walked through in Python.
    run = np.cumsum(first, dtype=np.int32)
    crowded = np.zeros(len(key) + 1, bool)
    crowded[run[1:][~first[1:] & (start[1:] < end[:-1])]] = True
    rows = np.flatnonzero(crowded[run])

    lane_0_free_at = 0
    # Heaps of the other lanes: those in use, by when they will be free, and those that are free again.
    busy: list[tuple[int, int]] = []
    idle: list[int] = []
    for window in windows(len(rows)):
        part = rows[window]
        lanes = []
        for is_first, begins, ends in zip(first[part].tolist(), start[part].tolist(), end[part].tolist(), strict=True):
            if is_first:
                lane_0_free_at, busy, idle = begins, [], []
            if begins >= lane_0_free_at:
                lane_0_free_at = ends
                lanes.append(0)
                continue
            while busy and busy[0][0] <= begins:
                heappush(idle, heappop(busy)[1])
            lanes.append(heappop(idle) if idle else len(busy) + 1)
            heappush(busy, (ends, lanes[-1]))
        lane[order[part]] = lanes
    return lane
