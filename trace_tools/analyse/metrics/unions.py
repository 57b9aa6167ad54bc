"""Per path, the length of the union of its intervals, and of the part that no other path's interval covers.

    a/x   [0.......6]
    a/y         [4.....8]
    b                 [7...10]

             a/x   a/y    a     b    all
    busy      6     4     8     3    10
    exposed   4     1     7     2    10

From 4 to 6, `a/x` and `a/y` hide each other, but nothing hides `a`.
"""

from __future__ import annotations

import numpy as np

from trace_tools.analyse.tree import Tree
from trace_tools.util.arrays import Ints, run_starts, sum_by


class Unions:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # Amounts that count for a path and all its ancestors. The spare row at -1 takes those that count for none.
        self._busy_upwards, self._exposed_upwards = np.zeros((2, len(tree) + 1), np.int64)
        # Amounts that count for one path only.
        self._busy, self._exposed = np.zeros((2, len(tree)), np.int64)

    def add(self, start: Ints, end: Ints, reach: Ints, path: Ints) -> None:
        """Intervals by start, which overlap none that were added before. `reach` is the running maximum of `end`."""
        path = path.astype(np.intp)
        shared_until = np.minimum(end[1:], reach[:-1])
        # An interval that begins while two others run makes its whole cluster of overlapping intervals the hard case.
        third = np.flatnonzero(start[2:] < np.maximum.accumulate(shared_until)[:-1]) + 2
        if len(third):
            cluster = np.cumsum(np.append(False, start[1:] >= reach[:-1]))
            is_crowded = np.zeros(cluster[-1] + 1, bool)
            is_crowded[cluster[third]] = True
            crowded = is_crowded[cluster]
            self._add_any(start[crowded], end[crowded], path[crowded])
            start, end, reach, path = (column[~crowded] for column in (start, end, reach, path))
        self._add_pairs(start, end, reach, path)

    def finish(self) -> tuple[Ints, Ints]:
        totals = self._tree.totals
        return totals(self._busy_upwards[:-1]) + self._busy, totals(self._exposed_upwards[:-1]) + self._exposed

    def _add_pairs(self, start: Ints, end: Ints, reach: Ints, path: Ints) -> None:
        """At most two intervals overlap at a time, as when each kernel starts just before the last one ends."""
        for amounts in (self._busy_upwards, self._exposed_upwards):
            np.add.at(amounts, path, end - start)
        later = np.flatnonzero(start[1:] < reach[:-1]) + 1
        if not len(later):
            return
        earlier = np.maximum.accumulate(np.where(end == reach, np.arange(len(end)), 0))[later - 1]
        shared = np.minimum(end[later], end[earlier]) - start[later]
        ancestor = self._tree.common_ancestors(path[earlier], path[later])
        # From their common ancestor up, the shared time counts once. Below it, it is exposed for neither.
        np.add.at(self._busy_upwards, ancestor, -shared)
        for paths, amount in ((path[earlier], -shared), (path[later], -shared), (ancestor, shared)):
            np.add.at(self._exposed_upwards, paths, amount)

    def _add_any(self, start: Ints, end: Ints, path: Ints) -> None:
        """Any number may overlap. All starts and ends are sorted, and nothing changes between two of these times."""
        tree, count = self._tree, len(start)
        times = np.concatenate((start, end))
        order = np.argsort(times, kind="stable")
        times = times[order]
        rank = np.empty(2 * count, np.int64)
        rank[order] = np.arange(2 * count)
        starts = order < count
        event, sign = np.where(starts, order, order - count), np.where(starts, 1, -1)
        running = np.cumsum(sign)[:-1]
        length = np.where(running > 0, np.diff(times), 0)

        # One level of the tree at a time, from the deepest. `key` is each event's ancestor on that level.
        keys = np.flatnonzero(np.bincount(path, minlength=len(tree)))
        key_of_path = np.zeros(len(tree), np.intp)
        key_of_path[keys] = np.arange(len(keys))
        key = key_of_path[path]
        for depth in range(int(tree.depth[keys].max()), -1, -1):
            if len(keys) == 1:
                for amounts in (self._busy_upwards, self._exposed_upwards):
                    amounts[keys] += length.sum()
                return
            on_level = tree.depth[keys] == depth

            by_key = np.argsort(key.astype(np.int16) if len(keys) < 1 << 15 else key, kind="stable")
            offset = key[by_key] * (2 * count)  # keeps one key's running maximum out of the next key's
            opens, closes = rank[:count][by_key] + offset, rank[count:][by_key] + offset
            opens[1:] = np.maximum(opens[1:], np.maximum.accumulate(closes)[:-1])
            fresh = times[closes - offset] - times[np.minimum(opens, closes) - offset]
            self._busy[keys[on_level]] += np.add.reduceat(fresh, np.flatnonzero(run_starts(offset)))[on_level]

            # The running events all have one key exactly when their keys' variance is zero.
            ordered = key[event]
            signed = sign * ordered
            total, squares = np.cumsum(signed)[:-1], np.cumsum(signed * ordered)[:-1]
            sole = np.flatnonzero((squares * running == total * total) & (length > 0))
            self._exposed[keys[on_level]] += sum_by(total[sole] // running[sole], length[sole], len(keys))[on_level]

            keys, merged = np.unique(np.where(on_level, tree.parent[keys], keys), return_inverse=True)
            key = merged[key]
