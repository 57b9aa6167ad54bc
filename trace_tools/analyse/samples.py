"""How a time spreads over steps or replays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.results import Spread
from trace_tools.util.arrays import Ints


class Samples(NamedTuple):
    """The times in the units in which a path ran, and the number of the first unit with the longest."""

    times: Ints
    slowest: int


def spread(parts: Sequence[tuple[int | None, Samples]], count: int = 0) -> Spread | None:
    """Over the samples of each (rank, samples), and as many zeros as bring them up to `count`.

    The zeros are never written out: where each step has a label of its own, nearly all values are zeros.
    """
    if not parts:
        return None
    times = np.concatenate([samples.times for _, samples in parts], dtype=np.int64)
    times.sort()
    count = max(count, len(times))
    zeros = count - len(times)

    def nth(place: int) -> int:
        return int(times[place - zeros]) if place >= zeros else 0

    rank, worst = parts[0] if len(parts) == 1 else max(parts, key=lambda part: int(part[1].times.max()))
    total = int(times.sum())
    deviation = times - total / count
    squares = float(deviation @ deviation) + zeros * (total / count) ** 2
    return Spread(
        count=count,
        mean_ns=divide(total, count),
        median_ns=divide(nth((count - 1) // 2) + nth(count // 2), 2),
        p95_ns=nth(-(-95 * count // 100) - 1),
        min_ns=nth(0),
        max_ns=nth(count - 1),
        stdev_ns=round((squares / max(count - 1, 1)) ** 0.5),
        slowest=worst.slowest,
        slowest_rank=rank,
    )


def divide(total: int, count: int) -> int:
    """To the nearest integer, with halves rounded up."""
    return (2 * total + count) // (2 * count)
