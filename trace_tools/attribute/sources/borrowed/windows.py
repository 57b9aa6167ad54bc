"""How far beyond the stretch that fits best a replay's true launches may lie, if it lost records."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment import AlignmentBudget
from trace_tools.attribute.sources.borrowed.sequences import LaunchSequence
from trace_tools.util.arrays import Ints

#: So many names are compared for all periods at once, which rules out nearly all of them cheaply.
_FIRST_LOOK = 16


def with_repeats(sequence: LaunchSequence, start: int, stop: int, budget: AlignmentBudget) -> tuple[int, int]:
    """With the repetitions that go on past either end.

    The events `embed L L` equal the start of `embed L L L head`. But they may as well have lost the first layer or the
    second as the third, so their window is `embed L L L`.
    """
    size, names, labels = stop - start, sequence.kernels.name, sequence.label_number
    budget.spend(40, size // 8)
    before = _repeats_before(names, labels, start, size, budget)
    after = _repeats_before(names[::-1], labels[::-1], len(sequence) - stop, size, budget)
    return start - before, stop + after


def with_margins(sequence: LaunchSequence, start: int, stop: int) -> tuple[int, int]:
    """With as much again on either side, but not into the step before or after, which has the same labels again."""
    size, names, labels = stop - start, sequence.kernels.name, sequence.label_number
    own = set(zip(names[start:stop].tolist(), labels[start:stop].tolist(), strict=True))
    before = _until_one_of(own, names[:start][::-1][:size], labels[:start][::-1][:size])
    return start - before, stop + _until_one_of(own, names[stop:][:size], labels[stop:][:size])


def _until_one_of(known: set[tuple[int, int]], names: Ints, labels: Ints) -> int:
    """How many launches come before the first one that has a known name and label."""
    pairs = enumerate(zip(names.tolist(), labels.tolist(), strict=True))
    return next((index for index, pair in pairs if pair in known), len(names))


def _repeats_before(names: Ints, labels: Ints, start: int, size: int, budget: AlignmentBudget) -> int:
    """How many launches before `start` repeat the beginning of a stretch of `size`, under other labels.

    Under the same labels they are the step before, not more layers.
    """
    periods = np.arange(1, min(size - 1, start) + 1)
    for offset in range(_FIRST_LOOK):
        inside = np.minimum(offset, periods - 1)
        periods = periods[names[start - periods + inside] == names[start + inside]]
    reach = 0
    while len(periods):
        budget.spend(1, size)
        period, periods = int(periods[0]), periods[1:]
        block, earlier = slice(start, start + period), slice(start - period, start)
        if not np.array_equal(names[block], names[earlier]):
            continue
        if reach:  # two layers repeat wherever one does, and no further
            periods = periods[(periods % period != 0) | (periods > reach)]
        if not np.array_equal(labels[block], labels[earlier]):
            breaks = np.flatnonzero(names[:start] != names[period : start + period])
            repeating = start - 1 - int(breaks[-1]) if len(breaks) else start
            reach = max(reach, repeating - repeating % period)
    return reach
