"""Each event's share of the time in which its device was busy, so that work which overlaps counts once.

             0    2    4    6    8    10
stream 1     [A........]
stream 1          [B........]                B was launched early, and waits for A
stream 2               [C........]
stream 3               [all-reduce....]

duration     A 4    B 4    C 4    all-reduce 6
own time     A 4    B 2    C 4    all-reduce 6     from the end of the event before it on its stream
wall time    A 4    B 1    C 3    all-reduce 2     B and C share 4 to 6, and compute hides communication
"""

from __future__ import annotations

import numpy as np

from trace_tools.analyse.elapsed.intervals import on_each_device
from trace_tools.model.trace import Trace, stream_of_lane
from trace_tools.util.arrays import Bools, Ints, groups

#: A moment goes to the running events of the first of these kinds that has any.
COMPUTE, COMMUNICATION, COPY = range(3)


def own_and_wall_times(trace: Trace, kind_of_signature: Ints) -> tuple[Ints, Ints]:
    """Both for each event. Where nothing overlaps, both are the trace's own column of durations, and no copy."""
    gpu, streams = trace.gpu, stream_of_lane(trace)
    own = wall = gpu.duration
    for device in on_each_device(trace):
        for rows, start, end in device.in_stretches():
            if not (overlaps := _overlaps_another(start, end)).any():
                continue
            if own is gpu.duration:
                own, wall = own.copy(), wall.copy()
            rows, start, end = rows[overlaps], start[overlaps], end[overlaps]
            for _, on_stream in groups(streams[gpu.lane[rows]]):
                later = on_stream[1:]
                start[later] = np.clip(np.maximum.accumulate(end[on_stream])[:-1], start[later], end[later])
            own[rows] = end - start
            wall[rows] = divide_time(start, end, kind_of_signature[gpu.signature[rows]])
    return own, wall


def _overlaps_another(start: Ints, end: Ints) -> Bools:
    """For intervals that are sorted by start."""
    begins_in_another = start[1:] < np.maximum.accumulate(end)[:-1]
    overlaps: Bools = np.append(False, begins_in_another) | np.append(begins_in_another, False)
    return overlaps


def divide_time(start: Ints, end: Ints, kind: Ints) -> Ints:
    """Cuts time at every start and end. The same events run all through each piece, and divide it among them."""
    if (start[1:] >= end[:-1]).all():
        return end - start
    cuts, place = np.unique(np.concatenate((start, end)), return_inverse=True)
    first, last = place[: len(start)], place[len(start) :]
    unclaimed, shares = np.diff(cuts), np.zeros(len(start), np.int64)
    for _, rows in groups(kind):
        changes = np.bincount(first[rows], minlength=len(cuts)) - np.bincount(last[rows], minlength=len(cuts))
        running = np.cumsum(changes)[:-1]
        claimed = unclaimed * (running > 0)
        earned = np.append(0, np.cumsum(claimed / np.maximum(running, 1)))
        # Rounding the running total, and not each share, keeps the sum exact.
        total = np.rint(np.cumsum(earned[last[rows]] - earned[first[rows]])).astype(np.int64)
        total[total >= min(total[-1], claimed.sum())] = claimed.sum()
        shares[rows] = np.diff(total, prepend=0)
        unclaimed = unclaimed - claimed
    return shares
