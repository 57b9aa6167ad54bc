"""The two sides of a diff, and how much each of their steps counts, so that like is compared with like.

An engine's steps differ by kind, batch size and tokens, and no two runs have the same mix. With

    before   prefill bs=2, decode bs=4, decode bs=4, decode bs=4, decode bs=2
    after    decode bs=4, decode bs=4, prefill bs=2, prefill bs=2

a plain mean would call `after` slower. Both have at least one `prefill bs=2` and two `decode bs=4`. So on both sides
the prefills together count for a third and those decodes for two thirds, and `decode bs=2` is left out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.compare.noise import Observed, assumed_scatter
from trace_tools.analyse.compare.ranks import Job
from trace_tools.analyse.elapsed.account import Floats
from trace_tools.analyse.elapsed.pooling import whole_cycles
from trace_tools.analyse.measure import Measured
from trace_tools.attribute.steps import unit_noun
from trace_tools.util.arrays import Bools, Ints, groups, ints
from trace_tools.util.errors import InputError


class Run:
    """One side: the steps that count, of all its ranks, one recording after another. `numbers` are the ranks."""

    def __init__(self, files: Sequence[Measured], numbers: Sequence[int]) -> None:
        if not any(file.activity.span[1] for file in files):
            raise InputError(files[0].file, "it has no GPU events to compare", "Profile with ProfilerActivity.CUDA")
        units = Counter(file.unit for file in files if file.steps)
        if not units:
            remedy = "Profile more steps, after a warm-up step, or choose another range with --step-label"
            cause = f"it has no whole {unit_noun(files[0].unit)} with GPU work to compare"
            raise InputError(files[0].file, cause, remedy)
        self.unit = units.most_common(1)[0][0]
        kept = [place for place, file in enumerate(files) if file.steps and file.unit == self.unit]
        self.warnings: Counter[str] = sum((file.warnings for file in files), Counter())
        self.warnings["unlike_steps"] += units.total() - len(kept)
        self.files, numbers = [files[place] for place in kept], [numbers[place] for place in kept]
        self.ranks = sorted(set(numbers))
        job = Job(self.files, numbers) if len(self.ranks) > 1 else None
        #: For several ranks whose collectives could be paired.
        self.waits = job.step_waits() if job else None

        steps = [file.step_times for file in self.files]
        counts = [file.steps for file in self.files]
        #: Where each recording's steps begin. The rest has a row per step.
        self.offsets = np.cumsum([0, *counts])
        self.rank = np.repeat(numbers, counts)
        self.kinds, self.titles = ([text for each in steps for text in getattr(each, f)] for f in ("kinds", "titles"))
        self.batch, self.tokens, self.elapsed, self.devices, self.longest_gap = (
            np.concatenate([getattr(each, field) for each in steps])
            for field in ("batch", "tokens", "elapsed", "devices", "longest_gap")
        )
        self.parts = np.concatenate([each.parts for each in steps])
        #: A step that holds unmarked passes too is like no other.
        self.is_usable = ~np.isin(self.rank, job.ranks_with_unmarked_steps() if job else [])
        self.from_engine = all(each.from_engine for each in steps)
        cycles = whole_cycles(steps[0])
        #: How many steps of each kind a cycle has. Empty if they form none.
        self.cycle = Counter(steps[0].kinds[row] for row in (cycles[0] if len(cycles) else ()))

    def of_each_file(self, values: Floats) -> list[Floats]:
        return np.split(values, self.offsets[1:-1])

    def count(self, steps: Bools) -> int:
        """How many steps of the job these are: the most that any rank has of them."""
        return int(np.unique(self.rank[steps], return_counts=True)[1].max(initial=0))


class Weights(NamedTuple):
    """How one side's steps make its mean.

    The ranks of a job wait for each other, so the same step on each of them is one observation: a *column*.
    """

    #: A row per step: its column or -1, and what it counts for. These add up to 1.
    column: Ints
    of_step: Floats
    #: A row per column.
    stratum: Ints
    of_column: Floats

    def mean(self, values: Bools | Ints | Floats) -> float:
        """Of a figure with a row per step."""
        return float(self.of_step @ values)

    def observed(self, row: Ints, step: Ints, time: Ints | Floats, scatter: Floats) -> Observed:
        """From the times of some rows in some steps. `scatter` is what to assume, and has an entry for every row."""
        rows, columns, kept = len(scatter), len(self.stratum), self.column[step] >= 0
        cell = row[kept].astype(np.int64) * columns + self.column[step[kept]]
        sums = np.bincount(cell, time[kept], rows * columns).reshape(rows, columns)
        return Observed(sums / np.bincount(self.column + 1)[1:], self.stratum, self.of_column, scatter)

    def observed_in_each_step(self, times: Ints | Floats, waiting: float) -> Observed:
        """One row. `waiting` is the share of it that is no kernel's own work."""
        steps = np.arange(len(times))
        return self.observed(np.zeros_like(steps), steps, times, assumed_scatter(np.array([0.5]), np.array([waiting])))


def weigh_alike(before: Run, after: Run, old: Bools, new: Bools) -> tuple[Weights, Weights] | None:
    """Weights for the steps `old` and `new`, or None if no step of the one is like a step of the other."""
    runs, chosen = (before, after), (old & before.is_usable, new & after.is_usable)
    is_engine = before.from_engine and after.from_engine
    sorts = _engine_sorts(before, after) if is_engine else _other_sorts(before, after)
    counts = [
        Counter(sort for sort, is_chosen in zip(own, steps.tolist(), strict=True) if is_chosen and sort is not None)
        for own, steps in zip(sorts, chosen, strict=True)
    ]
    if not all(counts):
        return None
    # A cycle says how often each kind comes, wherever the recording happened to begin and to end.
    cycles = [run.cycle if run.cycle.keys() == own.keys() else None for run, own in zip(runs, counts, strict=True)]
    shares: list[Mapping[Hashable, int]]
    if is_engine or (counts[0].keys() == counts[1].keys() and not all(cycles)):
        shares = [dict(cycles[0] or cycles[1] or ()) if not is_engine and any(cycles) else counts[0] & counts[1]] * 2
    else:
        shares = [dict(cycle or own) for cycle, own in zip(cycles, counts, strict=True)]
    if not shares[0]:
        return None
    strata = {sort: number for number, sort in enumerate({**shares[0], **shares[1]})}
    weights = []
    for run, own, steps, share in zip(runs, sorts, chosen, shares, strict=True):
        stratum = np.where(steps, ints(strata[sort] if sort in share else -1 for sort in own), -1)
        weights.append(_weights(run, stratum, np.array([share.get(sort, 0) for sort in strata], np.float64)))
    return weights[0], weights[1]


def weigh_plainly(run: Run, steps: Bools) -> Weights:
    """For steps that are like none of the other side's, and so are only shown."""
    return _weights(run, steps - 1, np.ones(1))


def _engine_sorts(*runs: Run) -> list[list[Hashable]]:
    """An older engine does not state its tokens, and then those of the other side cannot count."""
    has_tokens = all(run.tokens.any() for run in runs)
    return [list(zip(run.titles, (run.tokens * has_tokens).tolist(), strict=True)) for run in runs]


def _other_sorts(before: Run, after: Run) -> list[list[Hashable]]:
    """Kinds are told apart by their kernels, and those may be just what has changed. So all steps are compared.

    They keep their kinds where both runs have the same ones, and within a cycle. Only a kind that one run has once and
    the other never, such as a prefill that one recording missed, is left out, as None.
    """
    if set(before.kinds) == set(after.kinds):
        return [list(before.kinds), list(after.kinds)]
    sorts: list[list[Hashable]] = []
    for run, other in ((before, after), (after, before)):
        counts, theirs = Counter(run.kinds), set(other.kinds)
        is_long = len(run.kinds) > 2 * len(run.ranks) and max(counts.values()) > len(run.ranks)
        lone = {kind for kind, count in counts.items() if is_long and count <= len(run.ranks) and kind not in theirs}
        sorts.append(list(run.kinds) if run.cycle else [None if kind in lone else "" for kind in run.kinds])
    return sorts


def _weights(run: Run, stratum: Ints, share: Floats) -> Weights:
    """The nth step of a stratum on each rank goes to one column. `stratum` is -1 for a step that is left out."""
    column = np.full(len(stratum), -1)
    strata: list[int] = []
    for number, steps in groups(stratum):
        if number >= 0:
            of_ranks = [steps[rows] for _, rows in groups(run.rank[steps])]
            # The ranks of a training job may do different work, as a pipeline's do. A column must then have them all.
            count = (max if run.from_engine else min)(map(len, of_ranks))
            for own in of_ranks:
                column[own[:count]] = len(strata) + np.arange(min(len(own), count))
            strata += [number] * count
    of_column = share[strata] / share.sum() / np.bincount(strata)[strata]
    of_step = np.append(of_column / np.bincount(column + 1)[1:], 0)[column]
    # Columns come in the order in which they ran, so that a pattern in time can be seen.
    order = np.argsort(np.unique(column, return_index=True)[1][-len(strata) :])
    return Weights(np.append(np.argsort(order), -1)[column], of_step, ints(strata)[order], of_column[order])
