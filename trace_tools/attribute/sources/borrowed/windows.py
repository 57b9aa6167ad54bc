"""How far beyond the stretch that fits best a replay's true launches may lie, if it lost records."""

from __future__ import annotations

import numpy as np

from trace_tools.util.arrays import Ints

from .align import Budget
from .reference import Run


def with_repeats(run: Run, start: int, stop: int, budget: Budget) -> tuple[int, int]:
    """With the repetitions that go on past either end: a replay that lost one of equal layers fits any of them."""
    size, names, labels = stop - start, run.work.name, run.label_number
    budget.spend(40, size // 8)
    before = _repeats_before(names, labels, start, size, budget)
    return start - before, stop + _repeats_before(names[::-1], labels[::-1], len(run) - stop, size, budget)


def with_margins(run: Run, start: int, stop: int) -> tuple[int, int]:
    """With as much again on either side, but only up to where the step begins to repeat."""
    size, names, labels = stop - start, run.work.name, run.label_number
    own = set(zip(names[start:stop].tolist(), labels[start:stop].tolist(), strict=True))
    before = _unlike(own, names[:start][::-1][:size], labels[:start][::-1][:size])
    return start - before, stop + _unlike(own, names[stop:][:size], labels[stop:][:size])


def _unlike(known: set[tuple[int, int]], names: Ints, labels: Ints) -> int:
    """How many launches come before the first one that has a known name and label."""
    pairs = enumerate(zip(names.tolist(), labels.tolist(), strict=True))
    return next((index for index, pair in pairs if pair in known), len(names))


def _repeats_before(names: Ints, labels: Ints, start: int, size: int, budget: Budget) -> int:
    """How far back from `start` the beginning of a stretch of `size` repeats, under other labels."""
    periods = np.arange(1, min(size - 1, start) + 1)
    for offset in range(16):
        inside = np.minimum(offset, periods - 1)
        periods = periods[names[start - periods + inside] == names[start + inside]]
    reach = 0
    while len(periods):
        budget.spend(1, size)
        period, periods = int(periods[0]), periods[1:]
        block, earlier = slice(start, start + period), slice(start - period, start)
        if np.array_equal(names[block], names[earlier]):
            periods = periods[(periods % period != 0) | (periods > reach)] if reach else periods
            if not np.array_equal(labels[block], labels[earlier]):
                breaks = np.flatnonzero(names[:start] != names[period : start + period])
                length = start - 1 - int(breaks[-1]) if len(breaks) else start
                reach = max(reach, length - length % period)
    return reach
