"""The labels that one sequence of launches gives a replay, if the replay is that sequence less any lost records."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment import (
    AlignmentBudget,
    Alignments,
    KernelSequence,
    align_branches,
    align_in_order,
)
from trace_tools.attribute.sources.borrowed.common_label import UNKNOWN, LabelMerger, open_throughout
from trace_tools.attribute.sources.borrowed.replay_groups import ReplayGroup
from trace_tools.attribute.sources.borrowed.sequences import KERNEL, MEMCPY, MEMSET, LaunchSequence
from trace_tools.attribute.sources.storing import EventLabel
from trace_tools.util.arrays import Bools, Ints


class Loan(NamedTuple):
    #: For each event, what all the launches that it may be have in common.
    labels: list[EventLabel]
    #: As in `Alignments`.
    unmatched: int
    reshaped: int


class Aligner:
    """Aligns one group of replays with any sequence. Each method may raise `TooCostly`."""

    def __init__(self, group: ReplayGroup, merger: LabelMerger, budget: AlignmentBudget) -> None:
        self.group = group
        self.merger = merger
        self.budget = budget
        size = len(group)
        #: By how many events two runs of the same code may differ: a quarter of a small graph, a sixth of a large one.
        self.allowed_edits = min((size + 2) // 4, 3 + size // 6, (size - 1) // 2)
        self._loans: dict[bytes, Loan | None] = {}

    def loan(self, launches: LaunchSequence) -> Loan | None:
        """None if too many events have no launch."""
        self.budget.spend(4, len(launches))
        if launches.content not in self._loans:
            found = self._align(launches)
            loan = Loan(self._labels(launches, found), found.unmatched, found.reshaped) if found else None
            self._loans[launches.content] = loan
        return self._loans[launches.content]

    def may_be_reordered(self, launches: LaunchSequence) -> bool:
        """Whether the events may have started in another order than the launches were made in."""
        if self.group.node_id is not None:
            return False
        streams = self._streams(launches)[self._could_be_events(launches)]
        return bool(len(streams) and (streams != streams[0]).any())

    def _streams(self, launches: LaunchSequence) -> Ints:
        """Code may fork only when it is captured. Then any two of its launches may be on two branches."""
        forked_later = self.group.concurrent and len(np.unique(launches.stream[self._could_be_events(launches)])) == 1
        return np.arange(len(launches)) if forked_later else launches.stream

    def _could_be_events(self, launches: LaunchSequence) -> Bools:
        could: Bools = np.isin(launches.kernels.name, self.group.kernels.name) | launches.nameless
        return could

    def _align(self, launches: LaunchSequence) -> Alignments | None:
        if launches.launch_function is not None:
            return self._align_nameless(launches, launches.launch_function)
        found: Alignments | None
        if self.may_be_reordered(launches):
            self.budget.spend(len(self.group))
            found = align_branches(self.group.kernels, launches.kernels, self._streams(launches))
        else:
            found = align_in_order(self.group.kernels, launches.kernels, self.allowed_edits + 1, self.budget)
        return found if found and found.unmatched <= self.allowed_edits else None

    def _align_nameless(self, launches: LaunchSequence, function: Ints) -> Alignments | None:
        """A capture on CUDA shows only whether each launch is a kernel, a copy or a memset, so all must agree."""
        if len(self.group) != len(launches):
            return None
        events, kinds = _only_kinds(self.group.kernels), _only_kinds(launches.kernels)
        found: Alignments | None
        if self.may_be_reordered(launches):
            self.budget.spend(len(events))
            found = align_branches(events, kinds, self._streams(launches))
        elif _one_function_per_kernel(self.group.kernels.name, function):
            found = align_in_order(events, kinds, 0, self.budget)
        else:
            return None
        return found if found and not found.unmatched else None

    def _labels(self, launches: LaunchSequence, found: Alignments) -> list[EventLabel]:
        self.budget.spend(2 * len(found.launches))
        known: dict[bytes, EventLabel] = {}

        def common(rows: Ints) -> EventLabel:
            if len(rows) <= 1:
                return launches.labels[rows[0]] if len(rows) else UNKNOWN
            self.budget.spend(1, len(rows))
            if (key := rows.tobytes()) not in known:
                distinct = rows[np.sort(np.unique(launches.label_number[rows], return_index=True)[1])]
                self.budget.spend(len(distinct))
                known[key] = self.merger.common(launches.labels[row] for row in distinct.tolist())
            return known[key]

        choices = zip(found.launches, found.may_be_extra, strict=True)
        labels = [UNKNOWN if may_be_extra else common(rows) for rows, may_be_extra in choices]
        if found.may_be_extra.any() and not self.may_be_reordered(launches):
            # An event with no launch of its own still ran between two that have one.
            for before, after in itertools.pairwise(np.flatnonzero(~found.may_be_extra).tolist()):
                if after > before + 1:
                    neighbours = launches.labels[found.launches[before][0] : found.launches[after][-1] + 1]
                    self.budget.spend(len(neighbours))
                    labels[before + 1 : after] = [open_throughout(neighbours)] * (after - before - 1)
        return labels


def _only_kinds(kernels: KernelSequence) -> KernelSequence:
    kind = np.where(np.isin(kernels.name, (MEMCPY, MEMSET)), kernels.name, KERNEL)
    return KernelSequence(kind, np.full(len(kernels), -1))


def _one_function_per_kernel(name: Ints, function: Ints) -> bool:
    """A kernel is launched by the same function each time. That is all that a nameless launch says about it."""
    is_kernel = ~np.isin(name, (MEMCPY, MEMSET))
    kernels = name[is_kernel].tolist()
    return len(set(zip(kernels, function[is_kernel].tolist(), strict=True))) == len(set(kernels))
