"""Each path's time in each step or replay."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.metrics.batches import batches, sum_equal
from trace_tools.analyse.samples import Samples
from trace_tools.analyse.select import Units
from trace_tools.analyse.tree import Tree
from trace_tools.attribute import LabelledTrace
from trace_tools.util.arrays import Ints, groups, run_starts


class _Piece(NamedTuple):
    """The times of some whole units, path by path."""

    #: A row per path that ran in them: its number, how many times it has here, and how many in earlier pieces.
    paths: Ints
    sizes: Ints
    earlier: Ints
    #: A row per path and unit.
    time: Ints
    unit: Ints | None


def samples_per_path(
    labelled: LabelledTrace, path: Ints, tree: Tree, units: Units, with_units: bool = False
) -> dict[int, Samples]:
    """Memory grows with the (path, unit) pairs that occur, which may be far fewer than all.

    The units are taken a piece at a time. Then the pieces are copied into one array, with each path's times together.
    """
    counts, slowest = np.zeros((2, len(tree)), np.int64)
    longest = np.full(len(tree), -1, np.int64)
    pieces: list[_Piece] = []
    for own in _whole_units(labelled, path, units):
        key, time = _with_ancestors(*own, tree, len(units))
        first = np.flatnonzero(run_starts(key // len(units)))
        paths, sizes = key[first] // len(units), np.diff(first, append=len(key))
        # Each path's longest time in this piece, and the first unit that has it.
        peak = np.maximum.reduceat(time, first)
        at_peak = np.minimum.reduceat(np.where(time == np.repeat(peak, sizes), key % len(units), len(units)), first)
        better = peak > longest[paths]
        longest[paths[better]], slowest[paths[better]] = peak[better], at_peak[better]
        unit = (key % len(units)).astype(np.int32) if with_units else None
        compact = time.astype(np.int32) if peak.max() < 1 << 31 else time
        pieces.append(_Piece(paths, sizes, counts[paths], compact, unit))
        counts[paths] += sizes

    offset = np.cumsum(counts) - counts
    times = np.empty(counts.sum(), np.int32 if longest.max() < 1 << 31 else np.int64)
    unit_of = np.empty(len(times) if with_units else 0, np.int32)
    while pieces:
        paths, sizes, earlier, time, unit = pieces.pop()
        begins_in_piece = np.cumsum(sizes) - sizes
        places = np.arange(len(time)) + np.repeat(offset[paths] + earlier - begins_in_piece, sizes)
        times[places] = time
        if unit is not None:
            unit_of[places] = unit
    samples = {}
    for n in np.flatnonzero(counts[: tree.outside]).tolist():
        rows = slice(offset[n], offset[n] + counts[n])
        samples[n] = Samples(times[rows], int(units.number[slowest[n]]), unit_of[rows] if with_units else None)
    return samples


def _whole_units(labelled: LabelledTrace, path: Ints, units: Units) -> Iterator[tuple[Ints, Ints]]:
    """Keys `path * len(units) + unit`, with the time at exactly that path. No unit is split over two pieces."""
    chosen = np.flatnonzero(units.of_launch >= 0)
    chosen = chosen[np.argsort(units.of_launch[chosen], kind="stable")]
    key: Ints = np.zeros(0, np.int64)
    time: Ints = np.zeros(0, np.int64)
    for part, rows, _, count in batches(labelled.launches, chosen):
        unit = units.of_launch[chosen[part]]
        fresh = path[rows].astype(np.int64) * len(units) + np.repeat(unit, count)
        key, time = sum_equal(np.append(key, fresh), np.append(time, labelled.trace.gpu.duration[rows]))
        done = key % len(units) < (unit[-1] if part.stop < len(chosen) else len(units))
        if done.any():
            yield key[done], time[done]
            key, time = key[~done], time[~done]


def _with_ancestors(key: Ints, time: Ints, tree: Tree, units: int) -> tuple[Ints, Ints]:
    """The times at or below each path, with the keys of one path together."""
    by_depth = dict(groups(tree.depth[key // units]))
    levels = []
    lifted, carried = key[:0], time[:0]
    for depth in range(max(by_depth), -1, -1):
        rows = by_depth.get(depth, key[:0])
        level, carried = sum_equal(np.append(key[rows], lifted), np.append(time[rows], carried))
        levels.append((level, carried))
        lifted = tree.parent[level // units] * units + level % units
    return np.concatenate([level for level, _ in levels]), np.concatenate([times for _, times in levels])
