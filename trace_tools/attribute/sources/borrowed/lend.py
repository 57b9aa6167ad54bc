"""The labels that one sequence of launches gives a replay, if the replay is that sequence less any lost records."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options, hidden_names
from trace_tools.attribute.sources.borrowed.alignment import (
    AlignmentBudget,
    Alignments,
    KernelSequence,
    align_branches,
    align_in_order,
)
from trace_tools.attribute.sources.borrowed.sequences import KERNEL, MEMCPY, MEMSET, LaunchSequence, Vocabulary
from trace_tools.attribute.sources.contract import TraceToLabel
from trace_tools.attribute.sources.launch_labels import names
from trace_tools.attribute.sources.stored import CallOfLaunch, EntryPath, EventLabel
from trace_tools.model.op_info import OpInfo
from trace_tools.model.paths import common_depth
from trace_tools.model.trace import stream_of_lane
from trace_tools.util.arrays import Bools, Ints, run_starts


class ReplayGroup:
    """Replays that show the same events in the same order, and are therefore aligned only once.

    The events are in the order of their node ids, which is that of their launches, or else in start order.
    """

    def __init__(
        self,
        kernels: KernelSequence,
        signature: Ints,
        row_of_event: Ints,
        node_id: Ints | None,
        interleaved: bool,
        concurrent: bool,
        launched: bool,
        captures_before: int,
    ) -> None:
        self.kernels, self.signature, self.node_id = kernels, signature, node_id
        #: For a replay's events in start order, their rows here. A copy that gave two events has one row.
        self.row_of_event = row_of_event
        #: Whether the events ran on several streams and have no ids, so that their order proves less.
        self.interleaved = interleaved
        #: Whether some of those on different streams even ran at the same time, which shows parallel branches.
        self.concurrent = concurrent
        #: False if the launch is not in the trace. The trace then began during the replay, which may lack its start.
        self.launched = launched
        #: How many of the trace's own captures had ended by the launch.
        self.captures_before = captures_before
        self.replays: list[int] = []
        self.graph_ids: set[int] = set()

    def __len__(self) -> int:
        return len(self.kernels)

    @functools.cached_property
    def name_counts(self) -> Counter[int]:
        return Counter(self.kernels.name.tolist())

    @functools.cached_property
    def signature_counts(self) -> Counter[int]:
        return Counter(self.signature.tolist())

    @functools.cached_property
    def content(self) -> bytes:
        """Equal for groups that show the same work. Parallel branches start in another order in each replay."""
        return (np.sort(self.signature) if self.interleaved else self.signature).tobytes()


def group_replays(
    subject: TraceToLabel, replays: Sequence[int], vocabulary: Vocabulary, capture_ends: Ints
) -> list[ReplayGroup]:
    trace, gpu, launches = subject.trace, subject.trace.gpu, subject.launches
    kernels = vocabulary.kernels(trace.signatures)
    streams = stream_of_lane(trace)
    captures_before = np.searchsorted(capture_ends, launches.time[list(replays)], "right").tolist()
    found: dict[tuple[object, ...], ReplayGroup] = {}
    for launch, captures in zip(replays, captures_before, strict=True):
        rows = launches.rows(launch)
        signature, node_id, stream = gpu.signature[rows], gpu.node_id[rows], streams[gpu.lane[rows]]
        has_ids, launched = bool(node_id.min() >= 0), bool(launches.call[launch] >= 0)
        interleaved = not has_ids and bool((stream != stream[0]).any())
        concurrent = interleaved and _overlap(stream, gpu.start[rows], gpu.duration[rows])
        traits = (interleaved, concurrent, launched, captures)
        key = (signature.tobytes(), node_id.tobytes(), traits)
        if key not in found:
            order = row_of_event = np.arange(len(signature))
            if has_ids:
                order, row_of_event = _in_launch_order(node_id, kernels.name[signature])
            ids = node_id[order] if has_ids else None
            found[key] = ReplayGroup(kernels[signature[order]], signature[order], row_of_event, ids, *traits)
        found[key].replays.append(launch)
        found[key].graph_ids |= {int(gpu.graph_id[rows.start])} - {0}
    return list(found.values())


def _overlap(stream: Ints, start: Ints, duration: Ints) -> bool:
    """Whether any event began while the one before it, on another stream, was still running."""
    return bool((run_starts(stream)[1:] & (np.diff(start) < duration[:-1])).any())


def _in_launch_order(node_id: Ints, name: Ints) -> tuple[Ints, Ints]:
    """The events in the order of their node ids, without the second event of any copy, and each one's index there."""
    order = np.argsort(node_id, kind="stable")
    kept = run_starts(node_id[order]) | run_starts(name[order]) | ~np.isin(name[order], (MEMCPY, MEMSET))
    return order[kept], (np.cumsum(kept) - 1)[np.argsort(order)]


UNKNOWN = EventLabel(ambiguous=True)


class LabelMerger:
    """Works out what is left of a label when an event may be any of several launches.

    `layer0/mlp` and `layer1/mlp` have nothing in common, and the result is ambiguous. A difference that is not shown
    does not count: with `--hide 'layer*'`, both are plainly `mlp`.
    """

    def __init__(self, options: Options) -> None:
        self._is_hidden = hidden_names(options)
        self._at_launch = options.backward == "launch"

    def common(self, labels: Iterable[EventLabel]) -> EventLabel:
        return functools.reduce(self._merge, labels)

    def common_per_event(self, readings: Iterable[Sequence[EventLabel]]) -> list[EventLabel]:
        """What several labellings of one replay agree on. Each has a label for every event."""
        return [self.common(labels) for labels in zip(*readings, strict=True)]

    def _merge(self, one: EventLabel, other: EventLabel) -> EventLabel:
        if one is other:
            return one
        path, differs = self._common_path(one.path, other.path)
        launch_path, launch_differs = self._common_path(one.launch_path, other.launch_path)
        backward = one.backward and other.backward
        if self._at_launch:
            path, differs = path if backward else launch_path, launch_differs
        op = one.op
        if op != other.op:
            op = OpInfo._make(ours if ours == theirs else None for ours, theirs in zip(op, other.op, strict=True))
        ambiguous = differs or one.ambiguous or other.ambiguous or one.backward != other.backward
        return EventLabel(path, launch_path, backward, op, ambiguous, _common_call(one.call, other.call))

    def _common_path(self, one: EntryPath, other: EntryPath) -> tuple[EntryPath, bool]:
        """The deepest common ancestor, and whether anything that is shown was lost."""
        if names(one) == names(other):
            return one, False
        one, other = (tuple(entry for entry in path if not self._is_hidden(entry.name)) for path in (one, other))
        depth = common_depth(names(one), names(other))
        return one[:depth], depth < max(len(one), len(other))


def _common_call(one: CallOfLaunch | None, other: CallOfLaunch | None) -> CallOfLaunch | None:
    """Of two calls of one op with equal arguments, either describes the event."""
    return one if one and other and one.ops.describe(one.row) == other.ops.describe(other.row) else None


def open_throughout(neighbours: Sequence[EventLabel]) -> EventLabel:
    """The label of an event that the reference lacks: the ranges that stayed open all through its neighbours."""
    path = neighbours[0].path
    for label in neighbours:
        for other in (label.path, label.launch_path):
            pairs = enumerate(zip(path, other, strict=False))
            path = path[: next((depth for depth, (ours, theirs) in pairs if ours != theirs), len(other))]
    return EventLabel(path, path, all(label.backward for label in neighbours), ambiguous=True)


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
        """The labels that `launches` give the group's events. None if too many events have no launch among them."""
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
        """The stream of each launch, as far as it says in which order the events must have started.

        Some code uses side streams only while it is captured. If the replay shows parallel branches and the reference
        has one stream, any two launches may be on two branches.
        """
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
        """Aligns with a capture that names no kernel. It shows only kinds (kernel, copy, memset), so all must agree."""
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
    """Whether each kernel was always launched by the same function, as it is in a right alignment."""
    is_kernel = ~np.isin(name, (MEMCPY, MEMSET))
    kernels = name[is_kernel].tolist()
    return len(set(zip(kernels, function[is_kernel].tolist(), strict=True))) == len(set(kernels))
