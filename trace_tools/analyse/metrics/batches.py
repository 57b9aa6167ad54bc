"""Work on whole launches, a bounded number of events at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.timeline.launches import Launches
from trace_tools.util import arrays
from trace_tools.util.arrays import Ints, run_starts


class LaunchBatch(NamedTuple):
    #: Which of the launches that were asked for.
    part: slice
    #: The rows of their events, launch by launch, and where each launch's begin among these and how many it has.
    rows: Ints
    first: Ints
    sizes: Ints


def batches(launches: Launches, chosen: Ints, windows: int = 1) -> Iterator[LaunchBatch]:
    """Each has about `windows` times `arrays.WINDOW` events."""
    piece = np.cumsum(launches.count[chosen], dtype=np.int64) // (arrays.WINDOW * windows)
    cuts = [*np.flatnonzero(run_starts(piece)).tolist(), len(chosen)]
    del piece
    for part in map(slice, cuts, cuts[1:]):
        count = launches.count[chosen[part]].astype(np.int64)
        first = np.cumsum(count) - count
        yield LaunchBatch(
            part, np.repeat(launches.first[chosen[part]] - first, count) + np.arange(count.sum()), first, count
        )


def sum_equal(keys: Ints, *values: Ints) -> tuple[Ints, ...]:
    """The distinct keys in order, and each column of `values` summed per key."""
    order = np.argsort(keys, kind="stable")
    first = np.flatnonzero(run_starts(keys[order]))
    return keys[order[first]], *(np.add.reduceat(column[order], first, dtype=np.int64) for column in values)
