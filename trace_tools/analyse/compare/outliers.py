"""Which of several like things stands out: an instance of a folded label, or a rank."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

#: In median absolute deviations of the others: about four standard deviations.
_FAR = 6


def stands_out(values: Sequence[int], margin: float) -> tuple[int, int] | None:
    """The index of the largest value and the median of the others, if it is beyond both `margin` and their scatter."""
    if len(values) < 2:
        return None
    index = values.index(max(values))
    others = [*values[:index], *values[index + 1 :]]
    usual = statistics.median(others)
    scatter = statistics.median(abs(value - usual) for value in others)
    return (index, round(usual)) if values[index] - usual > max(margin * abs(usual), _FAR * scatter) else None
