"""The account of a step: who owns each moment of it.

While a device is busy, the owner is the label of what runs, by wall time. While it waits for the CPU, the owner is the
CPU's path. The rest of its idle time is owned by its reason. A file gives `Owners`, with the amounts of each step, and
any steps of any files give an `Account` of their mean.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trace_tools.analyse.results import CpuRow
from trace_tools.model.paths import Path
from trace_tools.util.arrays import Ints, narrow

#: Stands for the events that ran in a step's time, and that the user's filter left out.
NOT_SELECTED: Path = ("(not selected)",)
#: The Python between two ops takes well under this, even with the profiler on. A longer stretch at one path is a pause.
PAUSE_NS = 300_000

Floats = NDArray[np.float64]
K = TypeVar("K", bound=Hashable)


class Tally(Generic[K]):
    """An amount for each step and owner, stored sparsely as the columns `line`, `owner` and `amount`.

    `line_of_step` has a row for each row of `StepTimes`. Steps that are only ever averaged together may share a line,
    which then holds their mean. `owner` indexes `owners`. An amount is a mean over the step's devices.
    """

    def __init__(self, owners: Sequence[K], line_of_step: Ints, parts: Iterable[tuple[Ints, Ints, Floats]]) -> None:
        """Each of `parts` has the same three columns, in which a line and an owner may come many times."""
        self.owners, self.line_of_step = owners, line_of_step
        summed = [sum_pairs(*part) for part in parts] or [(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))]
        line, owner, amount = map(np.concatenate, zip(*summed, strict=True))
        del summed
        # Where each step has a line of its own, few pairs come twice, and those do no harm.
        has_shared_lines = line_of_step.max(initial=0) + 1 < len(line_of_step)
        if has_shared_lines:
            line, owner, amount = sum_pairs(line, owner, amount)
        self.line: Ints = line
        self.owner: Ints = owner
        self.amount: Floats = amount

    def renamed(self, owners: Sequence[K]) -> Tally[K]:
        return Tally(owners, self.line_of_step, [(self.line, self.owner, self.amount)])

    def weighted(self, weight: Floats) -> Floats:
        """A row per owner: the sum of its amounts, each times the `weight` of its step."""
        of_line = np.bincount(self.line_of_step, weight, len(self.line_of_step))
        return np.bincount(self.owner, self.amount * of_line[self.line], len(self.owners)).astype(np.float64)

    def total(self, steps: Ints) -> dict[K, float]:
        """Each owner's sum over these rows of `StepTimes`."""
        times = np.bincount(self.line_of_step[steps.ravel()], minlength=len(self.line_of_step))
        sums = np.bincount(self.owner, self.amount * times[self.line], len(self.owners))
        return {self.owners[owner]: float(sums[owner]) for owner in np.flatnonzero(sums).tolist()}


def sum_pairs(first: Ints, second: Ints, amount: Floats) -> tuple[Ints, Ints, Floats]:
    """Adds up the amounts of the rows that agree in both other columns."""
    least, width = int(first.min()) if len(first) else 0, int(second.max(initial=0)) + 1
    keys = np.subtract(first, least, dtype=np.int64)
    keys *= width
    keys += second
    if keys.max(initial=0) < 2 * len(keys):  # then a cell for every pair is faster and smaller than sorting
        sums = np.bincount(keys, amount)
        keys = np.flatnonzero(sums)
        sums = sums[keys]
    else:
        keys, place = np.unique(keys, return_inverse=True)
        sums = np.bincount(place, amount, len(keys))
    return narrow(keys // width + least), narrow(keys % width), sums.astype(np.float64, copy=False)


class Owners(NamedTuple):
    """The fields of `Account`, step by step. In `labels`, the steps of one kind and batch size share a line."""

    labels: Tally[Path]
    cpu: Tally[Path]
    idle: Tally[str]
    cpu_pauses: Tally[Path]
    sync_calls: Tally[Path]
    sync_blocked: Tally[Path]
    sync_idle: Tally[Path]
    launching: frozenset[Path]


class Account(NamedTuple):
    """Means per step, or per cycle, in nanoseconds. The first three fields add up to its elapsed time."""

    #: The wall time of the events at exactly each path, in the tree that `--by` and `--fold` ask for.
    labels: Counter[Path]
    #: The time in which the GPU waited while the CPU was at exactly each path.
    cpu: Counter[Path]
    #: The rest of the idle time, by the fields of `IdleReasons` other than `launch_ns` and `sync_ns`.
    idle: Counter[str]
    #: The part of `cpu` in which the CPU stayed at one path for longer than `PAUSE_NS`.
    cpu_pauses: Counter[Path]
    #: By the CPU's path to a synchronising call: how often it was made, how long the CPU waited in it while the GPU
    #: worked, and the idle time that began in it. That last is a part of `cpu`.
    sync_calls: Counter[Path]
    sync_blocked: Counter[Path]
    sync_idle: Counter[Path]
    #: The paths of `cpu`, and their ancestors, under which work was launched.
    launching: frozenset[Path]

    @property
    def elapsed(self) -> float:
        return self.labels.total() + self.cpu.total() + self.idle.total()


def mean(tallies: Sequence[tuple[Tally[K], Ints]]) -> Counter[K]:
    """Each file's tally comes with its groups of steps, as in `pooling`. Gives the mean over all groups."""
    sums: Counter[K] = Counter()
    for tally, groups in tallies:
        sums.update(tally.total(groups))
    count = sum(len(groups) for _, groups in tallies)
    return Counter({owner: amount / count for owner, amount in sums.items()})


def mean_account(files: Sequence[tuple[Owners, Ints]]) -> Account:
    means = {name: mean([(getattr(own, name), groups) for own, groups in files]) for name in Account._fields[:-1]}
    return Account(**means, launching=frozenset().union(*(own.launching for own, _ in files)))


def at_or_below(amounts: Counter[Path]) -> Counter[Path]:
    """From the amount at exactly each path, that of each path with all below it. The empty path has the whole."""
    totals: Counter[Path] = Counter()
    for path, amount in amounts.items():
        for depth in range(len(path) + 1):
            totals[path[:depth]] += amount
    return totals


def cpu_rows(tallies: Sequence[tuple[Tally[Path], Ints]], whole: int) -> tuple[CpuRow, ...]:
    """The largest first. They are rounded so that they add up to exactly `whole`."""
    ranked = sorted(mean(tallies).items(), key=lambda pair: (-pair[1], pair[0]))
    times = np.diff(np.rint(np.cumsum([time for _, time in ranked])), prepend=0).astype(np.int64)
    times[:1] += whole - times.sum()
    return tuple(CpuRow(path, time) for (path, _), time in zip(ranked, times.tolist(), strict=True) if time > 0)
