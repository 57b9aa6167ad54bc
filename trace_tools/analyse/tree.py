"""Sums over the tree of paths."""

from __future__ import annotations

import numpy as np

from trace_tools.model.paths import Paths
from trace_tools.util.arrays import Ints, groups, ints


class Tree:
    """The paths, and after them a second root, `outside`, for the events that the user did not select."""

    def __init__(self, paths: Paths) -> None:
        self.outside = len(paths)
        self.parent = ints([*paths.parent, -1])
        self.depth = ints([*map(len, paths.parts), 0])
        self._deepest_first = [level for depth, level in groups(self.depth) if depth][::-1]

    def __len__(self) -> int:
        return len(self.parent)

    def totals(self, own: Ints) -> Ints:
        """Each path's own value plus those of all the paths below it."""
        totals = own.astype(np.int64)
        for level in self._deepest_first:
            np.add.at(totals, self.parent[level], totals[level])
        return totals

    def least(self, own: Ints) -> Ints:
        """The least value at or below each path."""
        least = own.copy()
        for level in self._deepest_first:
            np.minimum.at(least, self.parent[level], least[level])
        return least

    def common_ancestors(self, one: Ints, other: Ints) -> Ints:
        """The deepest for each pair, or -1 for paths under different roots."""
        one, other = one.astype(np.intp), other.astype(np.intp)
        apart = np.flatnonzero(one != other)
        while len(apart):
            # A parent's number is lower than its children's, so the higher of two is no ancestor of the lower.
            a, b = one[apart], other[apart]
            one[apart], other[apart] = a, b = np.minimum(a, b), self.parent[np.maximum(a, b)]
            apart = apart[a != b]
        return one
