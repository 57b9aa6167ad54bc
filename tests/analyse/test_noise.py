"""The statistics behind a diff's verdicts, on seeded times of which the truth is known."""

import os
import statistics

import numpy as np
import pytest

from trace_tools.analyse.compare.noise import Observed, _student, estimate
from trace_tools.analyse.compare.verdicts import LARGE, JudgedRows, Subject

ROUNDS = int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 100))


def observed(times, stratum=None, weight=None):
    times = np.atleast_2d(times).astype(float)
    steps = times.shape[1]
    stratum, weight = np.array(stratum or [0] * steps), np.array(weight or [1 / steps] * steps)
    return Observed(times, stratum, weight, np.full(len(times), 0.05))


def test_the_plain_reading_is_welchs():
    before, after = [96, 104, 99, 101, 103], [108, 118, 111, 115]
    change, error, freedom = (column[0] for column in estimate(observed(before), observed(after)).plain)
    old, new = (statistics.variance(side) / len(side) for side in (before, after))
    assert (change, error) == pytest.approx((113 - 100.6, (old + new) ** 0.5))
    assert freedom == pytest.approx((old + new) ** 2 / (old**2 / 4 + new**2 / 3))


def test_what_strata_differ_by_is_no_noise():
    before = observed([1000, 100, 100, 1000], [0, 1, 1, 0], [0.125, 0.375, 0.375, 0.125])
    after = observed([100, 1100, 100, 100], [1, 0, 1, 1], [0.25] * 4)
    found = estimate(before, after)
    assert (found.before[0], found.after[0], found.plain.error[0]) == (325, 350, 0)


@pytest.mark.parametrize(
    "tail, freedom, t", [(0.05, 4, 2.132), (0.01, 2, 6.965), (0.001, 8, 4.501), (0.001, 30, 3.385)]
)
def test_students_t_against_its_table(tail, freedom, t):
    assert _student(statistics.NormalDist().inv_cdf(1 - tail), np.array([freedom]))[0] == pytest.approx(t, rel=0.1)


def status(rng, scatter, steps, slower=1.0):
    """Of a step of 8 large rows that scatter as given, and 200 tiny ones that scatter by 30%."""
    share, sigma = np.repeat([0.115, 0.0004], [8, 200])[:, None], np.repeat([scatter, 0.3], [8, 200])[:, None]
    before, after = 1e7 * share * np.exp(sigma * rng.normal(size=(2, 208, steps)) + rng.normal(0, 0.01, (2, 1, steps)))
    after[0] *= slower
    found = estimate(*(observed(np.vstack([side.sum(axis=0), side])) for side in (before, after)))
    verdicts = JudgedRows(found, found.before > LARGE * 1e7, 1e7, 0.02)
    rows, _ = verdicts.check(0.05, np.ones(209, bool), [Subject()] * 209, steps)
    return 1 if any(row.verdict == "failed" for row in rows) else 3 if rows else 0


@pytest.mark.parametrize("scatter, steps", [(0.02, 5), (0.1, 3), (0.1, 10)])
def test_equal_runs_rarely_fail_however_noisy(scatter, steps):
    rng = np.random.default_rng(0)
    assert sum(status(rng, scatter, steps) == 1 for _ in range(ROUNDS)) <= 0.02 * ROUNDS + 1


def test_tiny_noisy_rows_do_not_blunt_the_test_of_a_large_one():
    rng = np.random.default_rng(0)
    assert sum(status(rng, 0.02, 5, slower=1.15) == 1 for _ in range(ROUNDS)) >= 0.95 * ROUNDS
