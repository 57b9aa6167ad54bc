"""Which of several like things stands out: an instance of a folded label, or a rank."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from trace_tools.analyse.results import Outlier
from trace_tools.analyse.samples import divide
from trace_tools.model.paths import Path

#: In median absolute deviations of the others: about four standard deviations.
_FAR = 6
#: An instance of a folded label stands out only if it is this much slower than its siblings.
_INSTANCE_MARGIN = 0.10


def stands_out(values: Sequence[int], margin: float) -> tuple[int, int] | None:
    """The index of the largest value and the median of the others, if it is beyond both `margin` and their scatter."""
    if len(values) < 2:
        return None
    index = values.index(max(values))
    others = [*values[:index], *values[index + 1 :]]
    usual = _median(others)
    scatter = _median([abs(value - usual) for value in others])
    return (index, round(usual)) if values[index] - usual > max(margin * abs(usual), _FAR * scatter) else None


def _median(values: Sequence[float]) -> float:
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def odd_one_out(instances: Mapping[Path, tuple[int, int]]) -> Outlier | None:
    """Of the instances of one label, each with its time and its calls, the one that is slow per call."""
    paths = sorted(instances)
    per_call = [divide(instances[path][0], max(instances[path][1], 1)) for path in paths]
    # Of two, neither can be called the odd one.
    found = stands_out(per_call, _INSTANCE_MARGIN) if len(paths) > 2 else None
    return Outlier(paths[found[0]], per_call[found[0]], found[1]) if found else None
