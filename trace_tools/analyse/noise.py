"""Whether two series of step times differ by more than their steps differ among themselves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Ints

_STANDARD_ERRORS = 3


class Shift(NamedTuple):
    """How far the mean moved, and how far noise alone may move it. `noise` is None with one step on each side."""

    size: float
    noise: float | None

    def beyond(self, least: float) -> bool:
        return abs(self.size) > max(least, self.noise or 0)


def shift(before: Ints, after: Ints, trim: float = 0) -> Shift:
    """Welch's comparison of means or, with a share to `trim` from each end, Yuen's."""
    (old, old_error), (new, new_error) = _mean(before, trim), _mean(after, trim)
    if old_error is None and new_error is None:
        return Shift(new - old, None)
    # A single step is taken to be as noisy as one step of the other side.
    if old_error is None or new_error is None:
        variance = (old_error or new_error or 0) * (1 + max(len(before), len(after)))
    else:
        variance = old_error + new_error
    return Shift(new - old, _STANDARD_ERRORS * variance**0.5)


def _mean(times: Ints, trim: float) -> tuple[float, float | None]:
    """The trimmed mean, and the square of its standard error."""
    cut = int(trim * len(times))
    kept = np.sort(times)[cut : len(times) - cut]
    if len(kept) < 2:
        return float(kept[0]), None
    winsorized = np.clip(times, kept[0], kept[-1])
    deviation = winsorized - winsorized.sum() / len(times)
    return float(kept.sum()) / len(kept), float((deviation * deviation).sum()) / (len(kept) * (len(kept) - 1))
