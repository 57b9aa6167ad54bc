"""The patterns of a trace, as users see them: a letter each, and a name for each position."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.inferred.cut import EXTRA
from trace_tools.model.blocks import Position, pattern_letter
from trace_tools.model.kernel_names import brief_name
from trace_tools.util.arrays import Ints

#: Two templates are one pattern if this share of their positions agree in category, and half of that in name.
_LEAST_LIKENESS = 0.8
#: A new template is compared with this many patterns, the most used ones.
_COMPARED = 16


class Pattern(NamedTuple):
    letter: str
    positions: list[Position]
    #: The path part of each position, as in `#07 Marlin`.
    parts: list[str]


class Patterns:
    """Engines choose other kernels for the same layer at each batch size. Such variants share a pattern."""

    def __init__(self) -> None:
        self.all: list[Pattern] = []
        self._of_kind: dict[str, list[Pattern]] = {}

    def add(self, positions: list[Position], step_kind: str, beside: set[str]) -> tuple[Pattern, Ints]:
        """The pattern for a template, and each position's number in it. It is none of the letters `beside`."""
        known = self._of_kind.setdefault(step_kind, [])
        for pattern in known[:_COMPARED]:
            if pattern.letter not in beside and (numbers := _as_variant(positions, pattern.positions)) is not None:
                return pattern, numbers
        digits = max(2, len(str(len(positions))))
        parts = [f"#{number:0{digits}} {brief_name(each.kernel)}" for number, each in enumerate(positions, 1)]
        known.append(Pattern(pattern_letter(len(self.all)), positions, parts))
        self.all.append(known[-1])
        return known[-1], np.arange(len(positions))


def _as_variant(new: list[Position], known: list[Position]) -> Ints | None:
    longer = max(len(new), len(known))
    if min(len(new), len(known)) < _LEAST_LIKENESS * longer:
        return None
    same_name = list(_equal_pairs([each.kernel for each in new], [each.kernel for each in known]))
    if len(same_name) < _LEAST_LIKENESS / 2 * longer:
        return None
    numbers = np.full(len(new), EXTRA)
    # Between two positions that agree in name, those that agree in category are paired.
    for (a, b), (c, d) in zip([(-1, -1), *same_name], [*same_name, (len(new), len(known))], strict=True):
        numbers[c : c + 1] = d
        categories = ([each.category for each in side] for side in (new[a + 1 : c], known[b + 1 : d]))
        for ours, theirs in _equal_pairs(*categories):
            numbers[a + 1 + ours] = b + 1 + theirs
    return numbers if np.count_nonzero(numbers != EXTRA) >= _LEAST_LIKENESS * longer else None


def _equal_pairs(ours: list[str], theirs: list[str]) -> Iterator[tuple[int, int]]:
    for a, b, size in difflib.SequenceMatcher(None, ours, theirs).get_matching_blocks():
        yield from zip(range(a, a + size), range(b, b + size), strict=True)
