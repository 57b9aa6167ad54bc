"""Busy and exposed time per path: what is left of summed durations once overlap is accounted for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..arrays import WINDOW, Interner, Ints, run_starts, sum_by
from ..trace import Trace, TrackId
from .tree import Tree


def busy_and_exposed(trace: Trace, path: Ints, tree: Tree) -> tuple[Ints, Ints]:
    gpu = trace.gpu
    alone, busy, exposed = np.zeros((3, len(tree)), np.int64)
    for rows in stretches(trace):
        start, duration, own = gpu.start[rows], gpu.duration[rows], path[rows]
        end = start + duration
        touches = np.zeros(len(rows), bool)
        touches[1:] = start[1:] < np.maximum.accumulate(end)[:-1]
        touches[:-1] |= touches[1:].copy()
        alone += sum_by(own[~touches], duration[~touches], len(tree))
        if touches.any():
            _add_overlapping(start[touches], end[touches], own[touches], tree, busy, exposed)
    alone = tree.totals(alone)
    return alone + busy, alone + exposed


def stretches(trace: Trace) -> Iterator[Ints]:
    """The GPU events of one device at a time, by start, in pieces that are cut only where the device is idle."""
    gpu = trace.gpu
    devices: Interner[TrackId] = Interner()
    device_of_lane = devices.numbers(lane.device for lane in trace.lanes).astype(np.int32)
    for device in range(len(devices)):
        if len(devices) == 1:
            order = np.argsort(gpu.start, kind="stable")
        else:
            order = np.flatnonzero((device_of_lane == device)[gpu.lane])
            order = order[np.argsort(gpu.start[order], kind="stable")]
        at, size = 0, WINDOW
        while at < len(order):
            rows = order[at : at + size]
            if at + size < len(order):
                start = gpu.start[rows]
                idle = np.flatnonzero(start[1:] >= np.maximum.accumulate(start + gpu.duration[rows])[:-1])
                if not len(idle):
                    size *= 2
                    continue
                rows = rows[: idle[-1] + 1]
            yield rows
            at, size = at + len(rows), WINDOW


def _add_overlapping(start: Ints, end: Ints, path: Ints, tree: Tree, busy: Ints, exposed: Ints) -> None:
    count = len(start)
    times = np.concatenate((start, end))
    order = np.argsort(times, kind="stable")
    times = times[order]
    rank = np.empty(2 * count, np.int64)
    rank[order] = np.arange(2 * count)
    event, sign = order % count, np.where(order < count, 1, -1)
    running = np.cumsum(sign)[:-1]
    length = np.where(running > 0, np.diff(times), 0)

    # One level of the tree at a time, from the deepest. `key` is each event's ancestor on that level.
    keys, key = np.unique(path, return_inverse=True)
    for depth in range(int(tree.depth[keys].max()), -1, -1):
        on_level = tree.depth[keys] == depth

        by_key = np.argsort(key.astype(np.int16) if len(keys) < 1 << 15 else key, kind="stable")
        offset = key[by_key] * (2 * count)  # keeps one key's running maximum out of the next key's
        opens, closes = rank[:count][by_key] + offset, rank[count:][by_key] + offset
        opens[1:] = np.maximum(opens[1:], np.maximum.accumulate(closes)[:-1])
        fresh = times[closes - offset] - times[np.minimum(opens, closes) - offset]
        busy[keys[on_level]] += np.add.reduceat(fresh, np.flatnonzero(run_starts(offset)))[on_level]

        # The running events all have one key exactly when their keys' variance is zero.
        signed = sign * key[event]
        total, squares = np.cumsum(signed)[:-1], np.cumsum(signed * key[event])[:-1]
        sole = np.flatnonzero((squares * running == total * total) & (length > 0))
        exposed[keys[on_level]] += sum_by(total[sole] // running[sole], length[sole], len(keys))[on_level]

        keys, merged = np.unique(np.where(on_level, tree.parent[keys], keys), return_inverse=True)
        key = merged[key]
