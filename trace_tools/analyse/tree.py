"""Sums over the tree of paths."""

from __future__ import annotations

import numpy as np

from ..arrays import Ints, ints
from ..paths import Paths


class Tree:
    def __init__(self, paths: Paths) -> None:
        self.parent = ints(paths.parent)
        self.depth = ints(map(len, paths.parts))

    def __len__(self) -> int:
        return len(self.parent)

    def totals(self, own: Ints) -> Ints:
        """Each path's own value plus those of all the paths below it."""
        totals = own.astype(np.int64)
        for depth in range(int(self.depth.max()), 0, -1):
            level = np.flatnonzero(self.depth == depth)
            np.add.at(totals, self.parent[level], totals[level])
        return totals
