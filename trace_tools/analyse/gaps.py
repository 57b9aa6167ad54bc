"""Time inside a replay in which none of its events ran."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..arrays import WINDOW, Ints
from ..attribute import Labelled


def gaps(labelled: Labelled) -> Iterator[tuple[Ints, Ints]]:
    """In pieces: the rows of the events that end a gap, and the length of that gap."""
    gpu, launches = labelled.trace.gpu, labelled.launches
    replays = np.sort(labelled.replays.launch)
    piece = np.cumsum(launches.count[replays]) // WINDOW
    for chosen in np.split(replays, np.flatnonzero(np.diff(piece)) + 1) if len(replays) else ():
        count = launches.count[chosen]
        first = np.cumsum(count) - count
        rows = np.repeat(launches.first[chosen] - first, count) + np.arange(count.sum())
        start = gpu.start[rows]
        end = start + gpu.duration[rows]
        # Laying the replays end to end lets one running maximum serve them all.
        span = np.maximum.reduceat(end, first) - start[first]
        shift = np.repeat(np.cumsum(span) - span - start[first], count)
        gap = (start + shift)[1:] - np.maximum.accumulate(end + shift)[:-1]
        yield rows[1:][gap > 0], gap[gap > 0]
