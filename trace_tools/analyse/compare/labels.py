"""The labels and kernels of the two sides of a diff, under common names, and their time in each step."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.compare.noise import RECURRING, Estimates, Observed, assumed_scatter, estimate, joined
from trace_tools.analyse.compare.sides import Run, Weights
from trace_tools.analyse.compare.step_kernels import StepKernels
from trace_tools.analyse.elapsed.account import Floats, at_or_below, sum_pairs
from trace_tools.model.blocks import pattern_of, proven
from trace_tools.model.paths import Path
from trace_tools.util.arrays import Bools, Ints, groups, ints, run_starts, sum_by
from trace_tools.util.text import natural

#: An event has stalled if it takes this many times as long as the longest of its kernel and label usually does.
_STALLED = 1.5
#: Rows are judged in batches, each with a table of at most about this many times.
_MOST_CELLS = 1 << 20


class SiteMeans(NamedTuple):
    """Per step, of one kernel at one path or of several such."""

    events: float
    time: float
    own_time: float


class Sites:
    """All the sites of one side, and the rows of its `StepKernels`, with steps counted over the whole run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.tables: list[StepKernels] = [file.step_kernels for file in run.files if file.step_kernels]
        self._offsets = np.cumsum([0, *(len(table.paths) for table in self.tables)])
        self.paths = [path for table in self.tables for path in table.paths]
        self.names = [name for table in self.tables for name in table.names]
        self.communicates: Bools = self._joined("communicates")
        self.site = np.concatenate(
            [table.site + first for table, first in zip(self.tables, self._offsets, strict=False)]
        )
        self.step = np.concatenate([table.step + first for table, first in zip(self.tables, run.offsets, strict=False)])
        self.own_time: Ints = self._joined("own_time")
        self._events, self._time = self._joined("events"), self._joined("time")
        #: Each step's own time without communication.
        self.work = sum_by(self.step, self.own_time * ~self.communicates[self.site], len(run.rank))

    def _joined(self, field: str) -> np.ndarray:
        return np.concatenate([getattr(table, field) for table in self.tables])

    def rename(self, new_path: Callable[[Path], Path]) -> None:
        renamed = {path: new_path(path) for path in set(self.paths)}
        self.paths = [renamed[path] for path in self.paths]

    def means(self, weights: Weights, work_only: bool = False) -> dict[Path, dict[str, SiteMeans]]:
        """Of the kernels at exactly each path, in the steps that count."""
        weight = weights.of_step[self.step] * ~(self.communicates[self.site] & work_only)
        sums = [
            np.bincount(self.site, each * weight, len(self.paths)) for each in (self._events, self._time, self.own_time)
        ]
        means: dict[Path, dict[str, SiteMeans]] = defaultdict(dict)
        for path, name, *figures in zip(self.paths, self.names, *(each.tolist() for each in sums), strict=True):
            if figures[0]:
                means[path][name] = added([SiteMeans(*figures), means[path].get(name, SiteMeans(0, 0, 0))])
        return dict(means)

    def wall_times(self, weights: Weights) -> Floats:
        """Each site's mean wall time."""
        of_files = zip(self.tables, self.run.of_each_file(weights.of_step), strict=True)
        return np.concatenate([table.wall.weighted(own) for table, own in of_files])

    def assumed_scatter(self, paths: Sequence[Path]) -> Floats:
        """Of a step's time at or below each path."""
        own, computes = np.bincount(self.site, self.own_time, len(self.paths)), self._joined("computes")
        # The squares are summed over all steps and ranks, which must not seem to even each other out.
        squares = self._joined("squares") * computes * len(self.run.rank)
        totals = []
        for column in (own, squares, own * ~computes):
            at_path: Counter[Path] = Counter()
            for path, amount in zip(self.paths, column.tolist(), strict=True):
                at_path[path] += amount
            below = at_or_below(at_path)
            totals.append(np.array([below[path] for path in paths], np.float64))
        time, squared, transfers = totals
        return assumed_scatter(squared / np.maximum(time, 1) ** 2, transfers / np.maximum(time, 1))

    def without_stalls(self, weights: Weights) -> Ints:
        """The own times, less the excess of any event that stalled. The other events of that step still count."""
        stratum = np.append(weights.stratum, -1)[weights.column[self.step]]
        group, longest = self.site * (int(stratum.max()) + 2) + stratum, self._joined("longest")
        order = np.lexsort((longest, group))
        first = np.flatnonzero(run_starts(group[order]))
        steps = np.diff(first, append=len(order))
        usual = np.repeat(longest[order][first + steps // 2], steps)
        has_stalled = longest[order] > _STALLED * usual
        is_rare = np.repeat(np.add.reduceat(has_stalled, first, dtype=np.int64) < RECURRING, steps)
        times = self.own_time.copy()
        times[order] -= (longest[order] - usual) * (has_stalled & is_rare)
        return times

    def at_or_below(self, paths: Sequence[Path], times: Ints) -> tuple[Ints, Ints, Floats]:
        """Three columns, sorted by the first: a row of `paths`, a step, and the `times` at or below that path."""
        number = {path: row for row, path in enumerate(paths)}

        def nearest(path: Path) -> int:
            return next((number[path[:n]] for n in range(len(path), -1, -1) if path[:n] in number), -1)

        row = ints(map(nearest, self.paths))[self.site]
        parent, depth = ints(nearest(path[:-1]) if path else -1 for path in paths), ints(map(len, paths))
        pending: dict[int, list[tuple[Ints, Ints, Floats]]] = defaultdict(list)

        def hand_on(row: Ints, step: Ints, time: Floats) -> None:
            for level, cells in groups(np.where(row >= 0, depth[row], -1)):
                pending[level].append((row[cells], step[cells], time[cells]))

        hand_on(row, self.step, times.astype(np.float64))
        levels = []
        for level in range(int(depth.max()), -1, -1):
            if level in pending:
                levels.append(sum_pairs(*map(np.concatenate, zip(*pending.pop(level), strict=True))))
                hand_on(parent[levels[-1][0]], *levels[-1][1:])
        return sum_pairs(*map(np.concatenate, zip(*levels, strict=True)))


def added(parts: Iterable[SiteMeans]) -> SiteMeans:
    return SiteMeans(*map(sum, zip(*parts, strict=True)))


def totals(means: Mapping[Path, Mapping[str, SiteMeans]]) -> dict[Path, SiteMeans]:
    """At or below each path."""
    parts: dict[Path, list[SiteMeans]] = defaultdict(list)
    for path, kernels in means.items():
        own = added(kernels.values())
        for depth in range(len(path) + 1):
            parts[path[:depth]].append(own)
    return {path: added(own) for path, own in parts.items()}


def estimate_labels(sides: Sequence[Sites], weights: Sequence[Weights], paths: Sequence[Path]) -> Estimates:
    """A row for each of `paths`, which both sides have."""
    cells = [side.at_or_below(paths, side.without_stalls(own)) for side, own in zip(sides, weights, strict=True)]
    scatters = [side.assumed_scatter(paths) for side in sides]
    size = max(_MOST_CELLS // max(len(own.stratum) for own in weights), 1)

    def observed(side: int, first: int) -> Observed:
        row, step, time = cells[side]
        part = slice(*np.searchsorted(row, [first, first + size]))
        return weights[side].observed(row[part] - first, step[part], time[part], scatters[side][first : first + size])

    found = joined([estimate(observed(0, first), observed(1, first)) for first in range(0, len(paths), size)])
    means = (totals(side.means(own)) for side, own in zip(sides, weights, strict=True))
    before, after = (np.array([own[path].own_time if path in own else 0.0 for path in paths]) for own in means)
    return found._replace(before=before, after=after)


def drop_unlike_blocks(sides: Sequence[Sites], weights: Sequence[Weights]) -> bool:
    """Each trace's blocks are inferred by themselves. A pattern stays only if it covers the same events in both.

    Says whether any does.
    """
    events = []
    for side, own in zip(sides, weights, strict=True):
        of_patterns: dict[str | None, Counter[Path]] = defaultdict(Counter)
        for path, kernels in side.means(own).items():
            of_patterns[_pattern(path)][path] += round(1000 * added(kernels.values()).events)
        events.append(of_patterns)
    alike = {pattern for pattern, own in events[0].items() if events[1].get(pattern) == own}
    for side in sides:
        side.rename(lambda path: path if _pattern(path) in alike else proven(path))
    return any(alike)


def _pattern(path: Path) -> str | None:
    return next(filter(None, map(pattern_of, path)), None)


def new_names(
    before: Mapping[Path, Mapping[str, SiteMeans]], after: Mapping[Path, Mapping[str, SiteMeans]]
) -> dict[Path, Path]:
    """For each path of `before`, what `after` calls it.

    A label that went is taken for one that came if they run the same kernels equally often. Among several such, as the
    layers of a model are, one with the same last part is preferred, then one with the same parent, then the first.
    """
    old, new = _fingerprints(before), _fingerprints(after)
    came: dict[object, list[Path]] = defaultdict(list)
    for path in sorted(new.keys() - old.keys(), key=_in_order):
        came[new[path]].append(path)
    names: dict[Path, Path] = {(): ()}
    for path in sorted(old.keys() - {()}, key=_in_order):
        name, candidates = (*names[path[:-1]], path[-1]), came.get(old[path], [])
        if name not in new and candidates and proven(path) == path:
            name = min(candidates, key=lambda each: (each[-1] != path[-1], each[:-1] != names[path[:-1]]))
        elif name not in new and old[path] == old[path[:-1]] and names[path[:-1]][-1:] == path[-1:] != path[-2:-1]:
            name = names[path[:-1]]  # its parent was only a range around it, and has taken its new name already
        if name in new and name in came[new[name]]:
            came[new[name]].remove(name)
        names[path] = name
    return names


def _in_order(path: Path) -> tuple[int, list[object]]:
    return len(path), [natural(part) for part in path]


def _fingerprints(means: Mapping[Path, Mapping[str, SiteMeans]]) -> dict[Path, object]:
    """Which kernels run at or below each path, and how often per step."""
    events: dict[Path, Counter[str]] = defaultdict(Counter)
    for path, kernels in means.items():
        own = {plain_name(name): round(10 * kernel.events) for name, kernel in kernels.items()}
        for depth in range(len(path) + 1):
            events[path[:depth]].update(own)
    return {path: frozenset(counts.items()) for path, counts in events.items()}


def plain_name(kernel: str) -> str:
    """The profiler calls a memset `Memset (Device)`, but `Memset (Unknown)` in a replay."""
    return "Memset" if kernel.startswith("Memset (") else kernel
