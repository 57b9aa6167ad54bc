"""Finer sums than a label's: its time in each step or replay, and the time of each of its kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents, batches, sum_equal
from trace_tools.analyse.samples import Samples
from trace_tools.analyse.select import Units
from trace_tools.analyse.tree import Tree
from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import ROOT, Path, Paths
from trace_tools.util.arrays import Bools, Ints, groups, run_starts, windows


class _Piece(NamedTuple):
    """The times of some whole units, path by path."""

    #: A row per path that ran in them: its number, how many times it has here, and how many in earlier pieces.
    paths: Ints
    sizes: Ints
    earlier: Ints
    #: A row per path and unit.
    time: Ints


def samples_per_path(labelled: LabelledTrace, path: Ints, tree: Tree, units: Units) -> dict[int, Samples]:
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
        compact = time.astype(np.int32) if peak.max() < 1 << 31 else time
        pieces.append(_Piece(paths, sizes, counts[paths], compact))
        counts[paths] += sizes

    offset = np.cumsum(counts) - counts
    times = np.empty(counts.sum(), np.int32 if longest.max() < 1 << 31 else np.int64)
    while pieces:
        paths, sizes, earlier, time = pieces.pop()
        begins_in_piece = np.cumsum(sizes) - sizes
        places = np.arange(len(time)) + np.repeat(offset[paths] + earlier - begins_in_piece, sizes)
        times[places] = time
    samples = {}
    for n in np.flatnonzero(counts[: tree.outside]).tolist():
        rows = slice(offset[n], offset[n] + counts[n])
        samples[n] = Samples(times[rows], int(units.number[slowest[n]]))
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


#: A path, and the name of a kernel there.
KernelKey = tuple[Path, str]


class EventsAndTime(NamedTuple):
    events: int
    time_ns: int


def needs_its_kernels(columns: dict[str, Ints]) -> Bools:
    """For each path, whether it has a quarter of all time to itself, in too many kernels for its name to explain."""
    is_large: Bools = 4 * columns["self_ns"] > columns["time_ns"][ROOT]
    has_many_kernels: Bools = columns["self_events"] > 3 * columns["calls"]
    return is_large & has_many_kernels


class KernelsByPath:
    def __init__(self, events: GroupedEvents) -> None:
        self._events = events
        self._names, self._name_of_event = events.table.name.values, events.table.name.codes
        sums: tuple[Ints, ...] = (np.zeros(0, np.int64),) * 3
        for rows in windows(len(events.path)):
            pair = self._pairs(rows)
            fresh = (pair, np.ones(len(pair), np.int64), events.labelled.trace.gpu.duration[rows])
            sums = sum_equal(*map(np.concatenate, zip(sums, fresh, strict=True)))
        # The pairs of the events that are not selected sort last.
        selected = sums[0] < events.tree.outside * len(self._names)
        self._pair, self._count, self._time = (column[selected] for column in sums)

    def sums(self) -> dict[KernelKey, EventsAndTime]:
        return dict(zip(self._keys(), map(EventsAndTime, self._count.tolist(), self._time.tolist()), strict=True))

    def samples(self, units: Units) -> dict[KernelKey, Samples]:
        """Each pair of a path and a kernel is a leaf of a flat tree, which is then measured like any other."""
        leaves = Paths()
        for number in range(len(self._pair)):
            leaves.child(ROOT, str(number))
        leaf = np.empty(len(self._events.path), np.int32)
        for rows in windows(len(leaf)):
            leaf[rows] = np.searchsorted(self._pair, self._pairs(rows)) + 1
        keys, found = self._keys(), samples_per_path(self._events.labelled, leaf, Tree(leaves), units)
        return {keys[number - 1]: samples for number, samples in found.items() if number != ROOT}

    def _pairs(self, rows: slice) -> Ints:
        """A number for each event's path and name."""
        return self._events.path[rows].astype(np.int64) * len(self._names) + self._name_of_event[rows]

    def _keys(self) -> list[KernelKey]:
        pairs = (divmod(pair, len(self._names)) for pair in self._pair.tolist())
        return [(self._events.paths.parts[path], self._names[name]) for path, name in pairs]
