"""From estimates to verdicts, and from those to the outcome of `--fail-above`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trace_tools.analyse.compare.noise import Estimates, proven_change
from trace_tools.analyse.compare.results import GateResult, GateRow, Outcome, TimeChange, Verdict
from trace_tools.model.paths import Path
from trace_tools.util.arrays import Bools

#: A row is large from this share of the step on. Only a large row can keep a check from passing by being unclear.
LARGE = 0.05
#: However steady each run is, two runs differ by about this share of a step in any row, as memory is placed otherwise.
_BETWEEN_RUNS = 0.0002
#: So a tiny row fails no check. For its verdict, it is taken to differ by no more than this share of its own time.
_OF_A_TINY_ROW = 0.05
#: The benchmark's rates hold from so many steps on.
_ENOUGH_STEPS = 5


class Subject(NamedTuple):
    """What a row is the time of."""

    path: Path = ()
    rank: int | None = None
    kind: str | None = None


class JudgedRows:
    """Rows that are judged together. `step_ns` is the time of a step, and `threshold` the share that is no change."""

    def __init__(self, found: Estimates, is_large: Bools, step_ns: float, threshold: float) -> None:
        self._found, self._is_large, self._step_ns = found, is_large, step_ns
        steady = found.plain.change
        every_row = np.ones(len(steady), bool)
        least_error = np.minimum(_BETWEEN_RUNS * step_ns, _OF_A_TINY_ROW * found.before)
        self._proven = proven_change(found, threshold, is_large, every_row, least_error)
        self._is_real = np.sign(steady) * self._proven > threshold * found.steady_before
        self._threshold = threshold

    def of_row(self, row: int) -> dict[str, Any]:
        """The verdict, the noise, and the two times that were judged: with stalls, unless those hide the change."""
        found = self._found
        steady, with_stalls = found.plain.change[row], found.after[row] - found.before[row]
        noise = abs(steady - self._proven[row])
        if self._is_real[row] or abs(steady) > abs(with_stalls) + 1:
            before, after = found.steady_before[row], found.steady_after[row]
        else:
            before, after, noise = found.before[row], found.after[row], noise + abs(with_stalls - steady)
        verdict: Verdict = "unclear" if abs(after - before) > self._threshold * before + 0.5 else "same"
        if self._is_real[row]:
            verdict = "slower" if steady > 0 else "faster"
        judged = {"judged_before_ns": round(before), "judged_after_ns": round(after)}
        return {"verdict": verdict, "noise_ns": round(noise), **judged}

    def time_change(self, row: int) -> TimeChange:
        return TimeChange(round(self._found.before[row]), round(self._found.after[row]), **self.of_row(row))

    def check(self, limit: float, checked: Bools, subjects: Sequence[Subject], steps: int) -> tuple[list[GateRow], int]:
        """The `checked` rows that fail or are unclear, and about how many steps a side would settle the unclear ones.

        Call it before `of_row`: a row that fails is proven to be slower. The first row is the whole step. A stall in
        one row of one step says nothing of the program, but one that takes the whole step over the limit might.
        """
        found = self._found
        # Whoever checks only a small label wants to hear of changes that are small beside the step.
        least_error = _BETWEEN_RUNS * min(self._step_ns, float(found.before[checked].max(initial=0)))
        proven = proven_change(found, limit, self._is_large, checked, np.full(len(checked), least_error))
        steady, with_stalls = found.plain.change, found.after - found.before
        fails = checked & (steady > 0) & (proven > limit * found.steady_before)
        # With no second step, a small row's change cannot be told from one stall.
        fails &= found.is_measured | self._is_large
        is_over = with_stalls > limit * found.before + 0.5
        is_unclear = (steady > limit * found.steady_before + 0.5) | (is_over & is_over[0])
        is_unclear &= checked & self._is_large & ~fails
        self._is_real |= fails
        self._proven = np.where(fails | is_unclear, proven, self._proven)

        rows, needed = [], 0
        for row in np.flatnonzero(fails | is_unclear).tolist():
            judged, subject = self.of_row(row), subjects[row]
            before, after = judged["judged_before_ns"], judged["judged_after_ns"]
            outcome: Any = "failed" if fails[row] else "unclear"
            rows.append(GateRow(outcome, subject.path, before, after, judged["noise_ns"], subject.rank, subject.kind))
            if is_unclear[row]:
                # The noise must fall below the excess. One that is next to nothing is settled by half the limit.
                room = max(after - before - limit * before, max(limit / 2, 0.005) * before, 1)
                noise = max(3 * min(found.plain.error[row], found.paired.error[row]), with_stalls[row] - steady[row])
                needed = max(needed, math.ceil(steps * (noise / room) ** 2), 2 * steps, _ENOUGH_STEPS)
        return rows, needed


def gate_result(rows: Sequence[GateRow], steps_needed: int, obstacles: Sequence[str]) -> GateResult:
    """The rows that failed come first, each group by the size of its change."""
    rows = sorted(rows, key=lambda row: (row.verdict != "failed", row.before_ns - row.after_ns))
    outcome: Outcome = rows[0].verdict if rows else "unclear" if obstacles else "passed"
    return GateResult(outcome, tuple(rows), tuple(obstacles), steps_needed or None)
