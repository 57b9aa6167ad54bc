"""Chooses the steps of two traces that can be set against each other.

An engine's steps differ by kind and batch size, and no two runs have the same mix. With

    before   prefill bs=2, decode bs=4, decode bs=4, decode bs=4, decode bs=2
    after    decode bs=4, decode bs=4, prefill bs=2, prefill bs=2

a plain mean would call `after` slower. Here each side keeps one `prefill bs=2` and two `decode bs=4`, in that order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.util.arrays import Ints


class Pairing(NamedTuple):
    """Rows of each side's steps. If they are equally many, the nth of one is like the nth of the other."""

    before: Ints
    after: Ints
    #: False where the sides have no sort of step in common, so that all steps are kept although they are unlike.
    alike: bool = True


def pair_steps(before: Sequence[str], after: Sequence[str]) -> Pairing:
    """Each step is given by its title, which begins with its kind. Steps that no engine describes have ""."""
    everything = np.arange(len(before)), np.arange(len(after))
    if len({*before, *after}) <= 1 or not any(before) or not any(after):
        return Pairing(*everything)
    if by_title := _equally_many(before, after):
        return by_title
    by_kind = _equally_many(*([title.partition(" ")[0] for title in side] for side in (before, after)))
    return (by_kind or Pairing(*everything))._replace(alike=False)


def _equally_many(before: Sequence[str], after: Sequence[str]) -> Pairing | None:
    rows: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, sorts in enumerate((before, after)):
        for row, sort in enumerate(sorts):
            rows[sort][side].append(row)
    shared = [both for both in rows.values() if all(both)]
    if len(shared) == 1:
        return Pairing(np.array(shared[0][0]), np.array(shared[0][1]))
    kept = [[_spaced(side, min(map(len, both))) for side in both] for both in shared]
    return Pairing(np.concatenate([old for old, _ in kept]), np.concatenate([new for _, new in kept])) if kept else None


def _spaced(rows: list[int], count: int) -> Ints:
    """Evenly over the run, as steps grow longer with their sequences."""
    return np.array(rows)[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
