"""Pairs the beginnings of slices with their ends. On each track they nest like brackets."""

from __future__ import annotations

import numpy as np

from trace_tools.read.tables import Columns
from trace_tools.util.arrays import Bools, Ints, run_starts


class SlicePairer:
    def __init__(self) -> None:
        #: The edges that the next block may complete.
        self._held: Columns = {}
        self.ends_without_beginning = 0

    def add(self, edges: Columns, *, last: bool = False) -> Columns:
        """The slices that are now whole, in the order in which they began: their first edge with its `duration`.

        An edge has a `track`, a `time`, `begins` (1 or 0) and any other columns, and they are in the file's order.
        """
        if self._held and len(self._held["time"]):
            edges = {name: np.concatenate((self._held[name], column)) for name, column in edges.items()}
        begins, time = edges["begins"] > 0, edges["time"]
        end_of = _match(edges["track"], begins)
        held = begins & (end_of < 0)
        self.ends_without_beginning += int(np.count_nonzero(~begins) - np.count_nonzero(end_of >= 0))
        if held.any() and not last:
            # Of two slices with equal times the first is the outer one, so none may overtake one that began with it.
            held |= begins & np.isin(time, time[held])
            held[end_of[held & (end_of >= 0)]] = True
        self._held = {name: column[held] for name, column in edges.items()}
        whole = np.flatnonzero(begins & ~held)
        return {name: column[whole] for name, column in edges.items()} | {"duration": time[end_of[whole]] - time[whole]}

    def finish(self) -> tuple[Columns, Columns]:
        """The last whole slices, and the beginnings that never ended."""
        return self.add({name: column[:0] for name, column in self._held.items()}, last=True), self._held


def _match(track: Ints, begins: Bools) -> Ints:
    """For each beginning, the row of its end, or -1."""
    end_of = np.full(len(track), -1)
    # Most writers put an end right after its beginning.
    adjacent = np.flatnonzero(begins[:-1] & ~begins[1:] & (track[:-1] == track[1:]))
    end_of[adjacent] = adjacent + 1
    rows = np.delete(np.arange(len(track)), np.append(adjacent, adjacent + 1))
    # Count +1 for a beginning and -1 for an end. In "( ( ) )" that gives the depths 1 2 1 0, and with each end's
    # depth raised by one, 1 2 2 1. Among the edges of one track and depth, an end then follows its own beginning.
    rows = rows[np.argsort(track[rows], kind="stable")]
    depth = np.cumsum(np.where(begins[rows], 1, -1)) + ~begins[rows]
    order = np.lexsort((depth, track[rows]))
    rows, depth = rows[order], depth[order]
    together = ~(run_starts(track[rows]) | run_starts(depth))[1:]
    paired = np.flatnonzero(together & begins[rows[:-1]] & ~begins[rows[1:]])
    end_of[rows[paired]] = rows[paired + 1]
    return end_of
