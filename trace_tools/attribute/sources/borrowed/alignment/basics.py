"""What is aligned, what comes out, and how much work it may take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trace_tools.util.arrays import Bools, Ints

#: The cost in a table's cell that cannot be reached.
UNREACHABLE = 1 << 29

_NO_LAUNCH = -(1 << 20)
#: One turn of a Python loop takes about as long as numpy takes for this many cells.
_CELLS_PER_TURN = 1000
_CELLS_PER_TRACE, _CELLS_PER_REPLAY = 1 << 32, 1 << 30


@dataclass(frozen=True)
class KernelSequence:
    """Events or launches in order. Equal numbers stand for equal names or shapes; a shape of -1 is unknown."""

    name: Ints
    shape: Ints

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, rows: slice | Ints) -> KernelSequence:
        return KernelSequence(self.name[rows], self.shape[rows])


class Alignments(NamedTuple):
    """All the equally good ways to pair events with launches.

    For the events `A B` and the launches `A A B`, `launches` is `[[0, 1], [2]]`.
    """

    #: For each event, the launches that it may be.
    launches: list[Ints]
    #: For each event, whether it may also be none of them.
    may_be_extra: Bools
    #: How many events are left without a launch, at the least.
    unmatched: int
    #: How many more are, if grids and sizes must agree too.
    reshaped: int


class TooCostly(Exception):
    """The alignment would take more time or memory than it is allowed."""


class AlignmentBudget:
    """Counts work in cells of a table, for one trace and for the replay in hand, so that no input can hang us."""

    def __init__(self) -> None:
        self._left = _CELLS_PER_TRACE
        self.next_replay()

    def next_replay(self) -> None:
        self._left_for_replay = _CELLS_PER_REPLAY

    def spend(self, turns: int, cells_each: int = 0) -> None:
        cells = turns * (cells_each + _CELLS_PER_TURN)
        if cells > min(self._left, self._left_for_replay):
            raise TooCostly
        self._left -= cells
        self._left_for_replay -= cells


def same_shape(one: Ints, other: Ints) -> Bools:
    same: Bools = (one == other) | (one < 0) | (other < 0)
    return same


def within_band(launches: Ints, events: int, band: int) -> Ints:
    """A table with a row per event, which holds the launches that the event may be: column `k` is `row + k - band`.

    A full table of edit distance has a column per launch. But if at most `band` events go unmatched, no alignment
    strays far from the diagonal, so the work is near linear where the lengths are close. For three events, the
    launches `A B C D` and a band of 1:

        .  A  B  C
        A  B  C  D
        B  C  D  .

    One step down pairs an event with its launch. Down and left skips an event. One step right skips a launch.
    """
    padded = np.pad(launches, band, constant_values=_NO_LAUNCH)
    return sliding_window_view(padded, len(padded) - events + 1)
