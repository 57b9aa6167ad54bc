"""Trees that are held as a column of parents, with -1 for a row that has none."""

from __future__ import annotations

import numpy as np

from trace_tools.util.arrays import Bools, Ints


def with_ancestors(rows: Ints, parent: Ints) -> Bools:
    """For each row of the tree, whether it is one of `rows` or above one. A -1 among `rows` is passed over."""
    marked = np.zeros(len(parent) + 1, bool)
    marked[rows] = marked[-1] = True  # the spare row at -1 ends every climb
    fresh = np.flatnonzero(marked[:-1])
    while len(fresh):
        fresh = parent[fresh][~marked[parent[fresh]]]
        marked[fresh] = True
    return marked[:-1]
