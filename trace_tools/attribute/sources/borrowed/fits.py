"""The labels that hold for each group of replays, whichever of its locations is the right one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.borrowed.alignment import AlignmentBudget, TooCostly
from trace_tools.attribute.sources.borrowed.captures import CaptureIndex, recorded_captures
from trace_tools.attribute.sources.borrowed.common_label import LabelMerger
from trace_tools.attribute.sources.borrowed.eager import eager_sequences
from trace_tools.attribute.sources.borrowed.lend import Aligner
from trace_tools.attribute.sources.borrowed.locate import Location, in_captures, in_eager, labels_at
from trace_tools.attribute.sources.borrowed.replay_groups import ReplayGroup
from trace_tools.attribute.sources.borrowed.sequences import LaunchSequence, Vocabulary
from trace_tools.attribute.sources.storing import EventLabel
from trace_tools.model.op_info import is_bookkeeping
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import ints


class Reference:
    """All that there is to borrow from: the reference traces, and the captures in the trace that is being labelled."""

    def __init__(self, traces: Sequence[Trace], own: Trace | None, options: Options) -> None:
        self.vocabulary = Vocabulary()
        by_file = [recorded_captures(trace, self.vocabulary, options) for trace in traces]
        by_file.append(recorded_captures(own, self.vocabulary, options) if own else [])
        self.own_captures = CaptureIndex(capture.launches for capture in by_file[-1])
        self.own_capture_ends = ints(capture.end for capture in by_file[-1])
        others = [capture.launches for captures in by_file[:-1] for capture in captures]
        self.named_captures = CaptureIndex(capture for capture in others if not capture.nameless)
        self.nameless_captures = CaptureIndex(capture for capture in others if capture.nameless)
        #: For each capture, its file and its place among the captures of that file.
        self.capture_numbers = {
            capture.launches: (file, number)
            for file, captures in enumerate(by_file)
            for number, capture in enumerate(captures)
        }
        self.eager = eager_sequences(traces, self.vocabulary, options)


@dataclass(frozen=True)
class Fit:
    aligner: Aligner
    #: Cheapest first. Empty where the labels came by way of another group of replays.
    locations: list[Location]
    labels: list[EventLabel]
    #: Whether other replays show that these lack events.
    partial: bool = False

    @property
    def group(self) -> ReplayGroup:
        return self.aligner.group

    @property
    def is_exact(self) -> bool:
        return bool(self.locations) and not self.locations[0].cost

    @property
    def has_labels(self) -> bool:
        return any(x.ambiguous or not all(is_bookkeeping(entry.name) for entry in x.path) for x in self.labels)


def fit_groups(
    groups: Iterable[ReplayGroup], reference: Reference, options: Options, budget: AlignmentBudget
) -> tuple[list[Fit], list[ReplayGroup]]:
    """The fits, and the groups that were too costly to align. The longest go first: others may be parts of them."""
    merger = LabelMerger(options)
    fits, too_costly = [], []
    longer: dict[tuple[object, ...], Fit] = {}
    longer_by_id: dict[int, list[Fit]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: (-len(group), not group.launched)):
        budget.next_replay()
        wholes = longer.values() if group.node_id is None else longer_by_id[min(group.graph_ids, default=0)]
        try:
            fit = _fit(Aligner(group, merger, budget), reference, wholes)
        except TooCostly:
            too_costly.append(group)
            continue
        if fit:
            fits.append(fit)
            key = (group.content, frozenset(group.graph_ids), group.captures_before)
            if fit.locations and key not in longer:
                longer[key] = fit
                for graph_id in group.graph_ids:
                    longer_by_id[graph_id].append(fit)
    return fits, too_costly


def _fit(aligner: Aligner, reference: Reference, longer: Iterable[Fit]) -> Fit | None:
    """A short replay has two readings: a graph of its own, or a longer graph that lost records.

    Node ids tell which. Without them, a replay that has its launch and fits exactly is a graph of its own. Any other is
    labelled both ways, and keeps what they agree on: `A B`, beside whole replays `A B A B`, may be either half.
    """
    group = aligner.group
    if group.node_id is not None:
        as_part = next(filter(None, (_as_part_by_ids(aligner, whole) for whole in longer)), None)
        return as_part or _as_own_graph(aligner, reference)
    own = _as_own_graph(aligner, reference)
    if own and own.is_exact and group.launched:
        return own
    as_parts = [fit for whole in longer if (fit := _as_part_by_names(aligner, whole, reference.vocabulary))]
    if not as_parts:
        return own
    # With no launch, it was cut by the start of the trace, and is one of the graphs that others show.
    readings = [own, *as_parts] if own and group.launched else as_parts
    labels = aligner.merger.common_per_event(fit.labels for fit in readings)
    return Fit(aligner, [], labels, partial=any(fit.partial for fit in as_parts))


def _as_own_graph(aligner: Aligner, reference: Reference) -> Fit | None:
    """From the best evidence that fits exactly and has labels to give; failing any, from the next best."""
    searches: tuple[Callable[[], list[Location]], ...] = (
        lambda: in_captures(aligner, reference.named_captures),
        lambda: in_eager(aligner, reference.eager),
        lambda: in_captures(aligner, reference.own_captures, among_first=aligner.group.captures_before),
        lambda: in_captures(aligner, reference.nameless_captures),
    )
    fits = []
    for search in searches:
        if locations := sorted(search(), key=lambda location: location.cost):
            fits.append(Fit(aligner, locations, labels_at(aligner, locations)))
            if fits[-1].has_labels and fits[-1].is_exact:
                break
    return min(fits, key=lambda fit: (not fit.has_labels, not fit.is_exact), default=None)


def _as_part_by_ids(aligner: Aligner, whole: Fit) -> Fit | None:
    group, other = aligner.group, whole.group
    if group.node_id is None or other.node_id is None or not group.graph_ids <= other.graph_ids:
        return None
    partial = len(group) < len(other)
    rows = np.minimum(np.searchsorted(other.node_id, group.node_id), len(other) - 1)
    same_nodes = np.array_equal(other.node_id[rows], group.node_id) and (other.signature[rows] == group.signature).all()
    if same_nodes and (partial or not group.launched):
        return Fit(aligner, [], [whole.labels[row] for row in rows.tolist()], partial)
    return None


def _as_part_by_names(aligner: Aligner, whole: Fit, vocabulary: Vocabulary) -> Fit | None:
    """A replay that has its launch is taken to have kept over half of its records."""
    group, other = aligner.group, whole.group
    aligner.budget.spend(1)
    could_be_part = not group.launched or len(group) < len(other) < 2 * len(group)
    if not could_be_part or not group.signature_counts <= other.signature_counts:
        return None
    stream = np.arange(len(other)) * other.interleaved
    loan = aligner.loan(LaunchSequence(other.kernels, stream, whole.labels, vocabulary.labels(whole.labels)))
    return Fit(aligner, [], loan.labels, partial=len(group) < len(other)) if loan and not loan.unmatched else None
