"""Whether two series of step times differ by more than their steps differ among themselves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.util.arrays import Ints

_STANDARD_ERRORS = 3
#: Steps may well be unrelated, so pairing must be far more telling: chance reaches this once in 100 with three steps.
_PAIRED_STANDARD_ERRORS = 10
_TRIM = 0.3
_FEWEST = 3


class Shift(NamedTuple):
    """How far the time moved, and how far noise alone may move it. `noise` is None with one step on each side."""

    size: float
    noise: float | None

    def beyond(self, least: float) -> bool:
        return abs(self.size) > max(least, self.noise or 0)


def shifts(before: Ints, after: Ints) -> Iterator[Shift]:
    """The shift of the mean, and then of measures that see through two common kinds of scatter."""
    yield _between_means(before, after, 0)
    # A few preempted steps widen the noise enough to hide a change in all the others.
    if min(len(before), len(after)) >= _FEWEST:
        yield _between_means(before, after, _TRIM)
    # Two runs over the same data have the same long and short steps, which is no noise.
    if len(before) == len(after) >= _FEWEST and before.all() and after.all():
        ratio, mean = after / before, float(before.mean())
        error = float(ratio.std(ddof=1)) / len(ratio) ** 0.5
        yield Shift((float(ratio.mean()) - 1) * mean, _PAIRED_STANDARD_ERRORS * error * mean)


def _between_means(before: Ints, after: Ints, trim: float) -> Shift:
    """Welch's comparison of means or, with a share to `trim` from each end, Yuen's."""
    (old, old_error), (new, new_error) = _mean(before, trim), _mean(after, trim)
    if old_error is None and new_error is None:
        return Shift(new - old, None)
    if old_error is None or new_error is None:
        # A single step is taken to be as noisy as one step of the other side.
        variance = (old_error or new_error or 0) * (1 + max(len(before), len(after)))
    else:
        variance = old_error + new_error
    return Shift(new - old, _STANDARD_ERRORS * variance**0.5)


def _mean(times: Ints, trim: float) -> tuple[float, float | None]:
    """The trimmed mean, and the square of its standard error."""
    if len(times) == 1:
        return float(times[0]), None
    cut = min(int(trim * len(times)), max(len(times) - _FEWEST, 0) // 2)
    kept = np.sort(times)[cut : len(times) - cut]
    winsorized = np.minimum(np.maximum(times, kept[0]), kept[-1])
    deviation = winsorized - winsorized.sum() / len(times)
    return float(kept.sum()) / len(kept), float((deviation * deviation).sum()) / (len(kept) * (len(kept) - 1))
