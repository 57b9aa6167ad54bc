"""How far two runs differ in many times at once, and how much of that could be chance.

A *row* is one time that every step has: a label's, or the step's elapsed time. `estimate` gives each row's change with
its standard error, from how the steps of each side scatter. `proven_change` then says what is left of each change once
chance is taken off. docs/reference/diff.md describes the method and gives its measured rates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.elapsed.account import Floats
from trace_tools.util.arrays import Bools, Ints, groups

#: A step is odd in a row if it is this many usual deviations, and this share, away from the median of its like.
_FAR, _LEAST_ODD = 6, 0.1
#: Fewer odd steps than this are stalls, as when another process took the GPU. More are part of how the program runs.
RECURRING = 3
#: Odd steps are new if chance would put so many of them on one side this rarely; or less rarely, if evenly spaced.
_RARELY, _LESS_RARELY = 0.06, 0.125
#: With one step on each side, these standard deviations are assumed: of a step as a whole, as when clocks change; of
#: one kernel; and of what waits for something else, as communication, copies and idle time do.
_OF_A_STEP, _OF_A_KERNEL, _OF_A_WAIT = 0.02, 0.05, 0.3
#: A scatter that is assumed, for want of a second step, is trusted as one with so many degrees of freedom.
_ASSUMED_FREEDOM = 8
#: Beyond this many, more degrees of freedom change next to nothing.
_MOST_FREEDOM = 60
#: In standard deviations of a normal distribution: a row is proven over a limit with 95% confidence at the least.
_LEAST_Z = 1.645
#: How often equal runs may have any row proven over the limit: among the large rows, and among all the others.
_FALSE_ALARMS_IN_LARGE, _FALSE_ALARMS_IN_SMALL = 0.012, 0.003


class Observed(NamedTuple):
    """One side's steps. Steps of one *stratum* do the same work, so that what they differ by is noise."""

    #: A line per row, and a column per step.
    times: Floats
    #: For each step: its stratum, and what it counts for in the mean. The steps of a stratum count alike.
    stratum: Ints
    weight: Floats
    #: For each row, the standard deviation of a step as a share of its time, in case no stratum has two steps.
    assumed_scatter: Floats


class Reading(NamedTuple):
    """One way to measure each row's change. Where it does not apply, the error is infinite."""

    change: Floats
    error: Floats
    freedom: Floats


class Estimates(NamedTuple):
    #: Each row's mean over all steps.
    before: Floats
    after: Floats
    #: The same without stalls.
    steady_before: Floats
    steady_after: Floats
    #: Whether any two steps were alike, so that the scatter was measured.
    is_measured: Bools
    #: Welch's comparison of the steady means.
    plain: Reading
    #: Step n against step n, which sees through steps of varying size where both runs had the same data.
    paired: Reading
    #: Without any odd step, which sees a change in the usual steps through many stalls.
    usual: Reading
    #: Where only one side has odd steps again and again: all but one are the change, and no noise.
    recurring: Reading


def assumed_scatter(concentration: Floats, waiting: Floats) -> Floats:
    """From the sum of the squares of each kernel's share of a row, and the share of the row that is waiting.

    Many short kernels even each other out, which one long kernel cannot.
    """
    scatter: Floats = np.sqrt(_OF_A_STEP**2 + _OF_A_KERNEL**2 * concentration + (_OF_A_WAIT * waiting) ** 2)
    return scatter


def estimate(before: Observed, after: Observed) -> Estimates:
    sides = before, after
    odd = _odd_steps(before, after)
    counts = [own.sum(axis=1) for own in odd]
    # Of five steps one may be left out, and of ten two.
    most = [min(RECURRING - 1, max(len(side.weight) // 5, 1)) for side in sides]
    stalled = [own & (count <= limit)[:, None] for own, count, limit in zip(odd, counts, most, strict=True)]
    old, new, plain, is_measured = _compare_means(sides, [~own for own in stalled])
    usual = _compare_means(sides, [~own for own in odd])[2]
    is_recurring = np.zeros(len(old), bool)
    for row in np.flatnonzero(np.maximum(*counts) >= RECURRING).tolist():
        is_recurring[row] = _is_one_sided(odd[0][row], odd[1][row]) or _is_one_sided(odd[1][row], odd[0][row])
    return Estimates(
        before=before.times @ before.weight,
        after=after.times @ after.weight,
        steady_before=old,
        steady_after=new,
        is_measured=is_measured,
        plain=plain,
        paired=_compare_pairs(before, after, stalled),
        usual=usual._replace(error=np.where(usual.change == plain.change, np.inf, usual.error)),
        recurring=Reading(
            plain.change * (1 - 1 / np.maximum(*counts).clip(1)),
            np.where(is_recurring, usual.error, np.inf),
            usual.freedom,
        ),
    )


def joined(parts: Sequence[Estimates]) -> Estimates:
    """The rows of all the parts, one after another."""
    columns = []
    for same in zip(*parts, strict=True):
        is_reading = isinstance(same[0], Reading)
        columns.append(Reading(*map(np.concatenate, zip(*same, strict=True))) if is_reading else np.concatenate(same))
    return Estimates._make(columns)


def _odd_steps(*sides: Observed) -> list[Bools]:
    """The usual deviation is taken over both sides, since five steps alone say little of it."""
    deviations, known = [], []
    for side in sides:
        deviation, is_known = np.zeros(side.times.shape), np.zeros(len(side.weight), bool)
        for _, steps in groups(side.stratum):
            if len(steps) >= RECURRING:
                median = np.median(side.times[:, steps], axis=1, keepdims=True)
                deviation[:, steps], is_known[steps] = abs(_ratio(side.times[:, steps] - median, median)), True
        deviations.append(deviation)
        known.append(deviation[:, is_known])
    together = np.concatenate(known, axis=1)
    usual = np.quantile(together, 0.7, axis=1, keepdims=True) if together.size else 0.0
    return [deviation > np.maximum(_FAR * usual, _LEAST_ODD) for deviation in deviations]


def _is_one_sided(odd: Bools, others_odd: Bools) -> bool:
    """Whether one side has too many of the odd steps for chance, by Fisher's exact test."""
    count, total, steps = int(odd.sum()), int(odd.sum() + others_odd.sum()), len(odd)
    if count < RECURRING:
        return False
    ways = sum(math.comb(steps, n) * math.comb(len(others_odd), total - n) for n in range(count, total + 1))
    is_even = np.ptp(np.diff(np.flatnonzero(odd))) == 0
    return ways / math.comb(steps + len(others_odd), total) <= (_LESS_RARELY if is_even else _RARELY)


def _compare_means(sides: Sequence[Observed], kept: Sequence[Bools]) -> tuple[Floats, Floats, Reading, Bools]:
    """Each side's mean over its `kept` steps, their difference, and whether its error was measured.

    A stratum with one step is taken to scatter by the same share of its time as the strata with several do.
    """
    rows = len(sides[0].times)
    means = np.zeros((2, rows))
    # `doubt` sums each variance squared over its degrees of freedom, for Satterthwaite's formula.
    variance, doubt, squares, squared_means, freedom, lone = np.zeros((6, rows))
    for total, side, keeps in zip(means, sides, kept, strict=True):
        for _, steps in groups(side.stratum):
            times, counts = side.times[:, steps], keeps[:, steps] | ~keeps[:, steps].any(axis=1, keepdims=True)
            weight, count = side.weight[steps].sum(), counts.sum(axis=1)
            mean = (times * counts).sum(axis=1) / count
            scatter = ((times - mean[:, None]) ** 2 * counts).sum(axis=1)
            of_mean = weight**2 * _ratio(scatter, count * (count - 1.0))
            total += weight * mean
            variance += of_mean
            doubt += _ratio(of_mean**2, count - 1.0)
            squares += scatter
            squared_means += (count - 1) * mean**2
            freedom += (count - 1) * (mean > 0)
            lone += (count == 1) * (weight * mean) ** 2
    assumed = np.maximum(*(side.assumed_scatter for side in sides)) ** 2
    borrowed = lone * np.where(freedom > 0, _ratio(squares, squared_means), assumed)
    variance += borrowed
    doubt += borrowed**2 / np.where(freedom > 0, freedom, _ASSUMED_FREEDOM)
    degrees = np.where(doubt > 0, _ratio(variance**2, doubt), _MOST_FREEDOM)
    return means[0], means[1], Reading(means[1] - means[0], np.sqrt(variance), degrees), freedom > 0


def _compare_pairs(before: Observed, after: Observed, stalled: Sequence[Bools]) -> Reading:
    """Over as many steps as the shorter side has. The error is how far they are from all having changed alike."""
    rows, steps = len(before.times), min(len(before.weight), len(after.weight))
    if not np.array_equal(before.stratum[:steps], after.stratum[:steps]):
        return Reading(np.zeros(rows), np.full(rows, np.inf), np.ones(rows))
    # A step that is odd on both sides is just what pairing explains.
    weight = before.weight[:steps] * (stalled[0][:, :steps] == stalled[1][:, :steps])
    old, new = (side.times[:, :steps] * weight for side in (before, after))
    factor = _ratio(new.sum(axis=1), old.sum(axis=1))
    # Where one long step outweighs the rest, the factor fits it whatever it is. So steps count by their size.
    freedom = _ratio(old.sum(axis=1) ** 2, (old**2).sum(axis=1)) - 1
    variance = ((new - factor[:, None] * old) ** 2).sum(axis=1) * _ratio(freedom + 1, freedom)
    scale = _ratio(before.times @ before.weight, old.sum(axis=1))
    error = np.where(freedom > 0.9, scale * np.sqrt(abs(variance)), np.inf)
    return Reading((factor - 1) * (before.times @ before.weight), error, freedom.clip(1))


def proven_change(found: Estimates, limit: float, is_large: Bools, counts: Bools, least_error: Floats) -> Floats:
    """For each row, its steady change less its noise, towards 0. It may then have the other sign.

    The noise is some multiple of the standard error. The more rows could get over the `limit`, a share of their time
    before, by chance, the larger is the multiple. A steady row cannot, and so costs the others nothing. The rows that
    are large and the rest are reckoned apart, so that hundreds of tiny rows do not blunt the test of the large ones.
    Only the rows that `counts` are reckoned with.
    """
    change, z = found.plain.change, np.zeros(len(is_large))
    allowance = limit * found.steady_before / np.hypot(found.plain.error, least_error).clip(1e-9)
    for members, false_alarms in ((is_large, _FALSE_ALARMS_IN_LARGE), (~is_large, _FALSE_ALARMS_IN_SMALL)):
        # Pairing gives chance a second try.
        first, second = members & counts, members & counts & np.isfinite(found.paired.error)
        freedom = np.append(found.plain.freedom[first], found.paired.freedom[second])
        z[members] = _z_for(np.append(allowance[first], allowance[second]), freedom, false_alarms)
    # Among many small rows, some have three stalls on one side by chance.
    recurring = found.recurring._replace(error=np.where(is_large, found.recurring.error, np.inf))
    sign, proven = np.where(change < 0, -1, 1), np.full(len(change), -np.inf)
    for reading in (found.plain, found.paired, found.usual, recurring):
        noise = np.hypot(_student(z, reading.freedom) * reading.error, z * least_error)
        proven = np.maximum(proven, np.minimum(sign * reading.change, abs(change)) - noise)
    signed: Floats = sign * proven
    return signed


#: A measured standard error over the true one, on a grid that covers all that is likely.
_MISJUDGED = np.geomspace(1e-5, 5, 130)
_Z = np.linspace(0, 8, 161)
_LOG_TAIL = np.log([math.erfc(z / math.sqrt(2)) / 2 for z in _Z])


def _z_for(allowance: Floats, freedom: Floats, false_alarms: float) -> float:
    """The confidence, as a z-score, at which equal runs have `false_alarms` rows proven over the limit on average.

    `allowance` is each row's limit in standard errors. A row's change is normal, and its measured error has a chi
    distribution. That error may itself have come out low, so the allowance is cut by its own uncertainty.
    """
    freedom = freedom.clip(1, _MOST_FREEDOM)
    allowance = allowance / (1 + 2 / np.sqrt(2 * freedom))
    allowance, freedom = allowance[allowance < 5, None], freedom[allowance < 5, None]
    likelihood = np.exp(freedom * (np.log(_MISJUDGED) + (1 - _MISJUDGED**2) / 2))
    likelihood /= likelihood.sum(axis=1, keepdims=True)
    low, high = _LEAST_Z, 6.0
    for _ in range(10):
        middle = (low + high) / 2
        chance = np.exp(np.interp(allowance + _student(middle, freedom) * _MISJUDGED, _Z, _LOG_TAIL))
        low, high = (middle, high) if (likelihood * chance).sum() > false_alarms else (low, middle)
    return high


def _student(z: float | Floats, freedom: Floats) -> Floats:
    """The value of Student's t that is as rare as `z` is in a normal distribution, by Wallace's approximation."""
    freedom = freedom.clip(1, _MOST_FREEDOM)
    scaled = z * (8 * freedom + 3) / (8 * freedom + 1)
    t: Floats = np.sqrt(freedom * np.expm1(scaled**2 / freedom))
    return t


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """0 where `bottom` is."""
    quotient: Floats = np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom != 0)
    return quotient
