"""Whether two series of step times differ by more than their steps differ among themselves."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from trace_tools.analyse.samples import divide
from trace_tools.util.arrays import Ints

Verdict = Literal["slower", "faster", "same", "added", "removed"]

#: Noise may move a mean by this many of its standard errors.
_STANDARD_ERRORS = 3
#: Steps may well be unrelated, so pairing must be far more telling: chance reaches this once in 100 with three steps.
_PAIRED_STANDARD_ERRORS = 10
#: The share of the steps that a trimmed mean leaves out at each end.
_TRIM = 0.3
#: Trimming and pairing need so many steps on each side.
_FEWEST = 3


class Series(NamedTuple):
    """A time in each of `steps` steps. Only the steps that have it are listed; in the others it is 0."""

    step: Ints
    time: Ints
    steps: int

    @staticmethod
    def whole(time: Ints) -> Series:
        return Series(np.arange(len(time)), time, len(time))

    @property
    def mean(self) -> int:
        return divide(int(self.time.sum()), self.steps)


class Shift(NamedTuple):
    """How far the time moved, and how far noise alone may move it. `noise` is None with one step on each side."""

    size: float
    noise: float | None

    @property
    def noise_ns(self) -> int | None:
        return None if self.noise is None else round(self.noise)

    def beyond(self, least: float) -> bool:
        return abs(self.size) > max(least, self.noise or 0)


def judge(before: Series | None, after: Series | None, threshold: float) -> tuple[Verdict, int | None]:
    """The verdict and the noise. A change of up to `threshold`, a share of the time before, is no change."""
    if before is None or after is None:
        return "added" if before is None else "removed", None
    least = threshold * int(before.time.sum()) / before.steps
    of_mean = _between_means(before, after, 0)
    if abs(of_mean.size) > least:
        for shift in itertools.chain([of_mean], _shifts_through_scatter(before, after)):
            if shift.beyond(least) and shift.size * of_mean.size > 0:
                return "slower" if of_mean.size > 0 else "faster", shift.noise_ns
    return "same", of_mean.noise_ns


def _shifts_through_scatter(before: Series, after: Series) -> Iterator[Shift]:
    """Measures that see through two common kinds of scatter, which can hide a shift of the mean."""
    # A few preempted steps widen the noise enough to hide a change in all the others.
    if min(before.steps, after.steps) >= _FEWEST:
        yield _between_means(before, after, _TRIM)
    # Two runs over the same data have the same long and short steps, which is no noise.
    in_every_step = all(np.count_nonzero(series.time) == series.steps for series in (before, after))
    if before.steps == after.steps >= _FEWEST and in_every_step:
        ratio, mean = after.time / before.time, float(before.time.mean())
        error = float(ratio.std(ddof=1)) / len(ratio) ** 0.5
        yield Shift((float(ratio.mean()) - 1) * mean, _PAIRED_STANDARD_ERRORS * error * mean)


def _between_means(before: Series, after: Series, trim: float) -> Shift:
    """Welch's comparison of means or, with a share to `trim` from each end, Yuen's."""
    (old, old_error), (new, new_error) = _mean(before, trim), _mean(after, trim)
    if old_error is None and new_error is None:
        return Shift(new - old, None)
    if old_error is None or new_error is None:
        # A single step is taken to be as noisy as one step of the other side.
        variance = (old_error or new_error or 0) * (1 + max(before.steps, after.steps))
    else:
        variance = old_error + new_error
    return Shift(new - old, _STANDARD_ERRORS * variance**0.5)


def _mean(series: Series, trim: float) -> tuple[float, float | None]:
    """The trimmed mean, and the square of its standard error."""
    count = series.steps
    if count == 1:
        return float(series.time[0]), None
    # All the zeros are one value with a large weight, so that the work does not grow with the steps that lack a label.
    value, weight = np.append(0.0, np.sort(series.time)), np.ones(len(series.time) + 1)
    weight[0] = count - len(series.time)
    cut = min(int(trim * count), max(count - _FEWEST, 0) // 2)
    kept, kept_weight = count - 2 * cut, weight
    if cut:
        kept_weight = np.diff(np.clip(np.cumsum(weight), cut, count - cut), prepend=cut)
        value = np.clip(value, *value[np.flatnonzero(kept_weight)[[0, -1]]])
    deviation = value - value @ weight / count
    return float(value @ kept_weight) / kept, float(deviation * deviation @ weight) / (kept * (kept - 1))
