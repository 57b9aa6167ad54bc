"""The kernels at exactly each path."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.analyse.metrics.batches import sum_equal
from trace_tools.analyse.metrics.per_step import samples_per_path
from trace_tools.analyse.samples import Samples
from trace_tools.analyse.select import Units
from trace_tools.analyse.tree import Tree
from trace_tools.model.paths import ROOT, Path, Paths
from trace_tools.util.arrays import Bools, Ints, windows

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
