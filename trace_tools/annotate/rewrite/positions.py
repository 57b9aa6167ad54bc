"""Finds the GPU events again while a file is scanned a second time."""

from __future__ import annotations

import numpy as np

from trace_tools.util.arrays import Ints, ints


class GpuPositions:
    def __init__(self, position: Ints, pair_ends: dict[int, int]) -> None:
        """`position` is each GPU event's place among all the events of the file."""
        rows = np.arange(len(position), dtype=np.int32)
        if pair_ends:
            paired = rows[np.isin(position, list(pair_ends))]
            position = np.append(position, ints(pair_ends[begin] for begin in position[paired].tolist()))
            rows = np.append(rows, paired)
        order = np.argsort(position, kind="stable")
        self._position, self._rows = position[order].astype(np.int64), rows[order]
        self._seen = 0

    def seek(self, position: int) -> None:
        self._seen = position

    def advance(self, count: int) -> tuple[list[int], Ints]:
        """The indexes of the GPU events among the next `count` events, and their rows. Both ends of a pair count."""
        first, self._seen = self._seen, self._seen + count
        low, high = self._position.searchsorted((first, self._seen))
        return (self._position[low:high] - first).tolist(), self._rows[low:high]
