"""The labels that hold for each group of replays, whichever of its locations is the right one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.borrowed.alignment import AlignmentBudget, TooCostly
from trace_tools.attribute.sources.borrowed.lend import Aligner, LabelMerger, ReplayGroup
from trace_tools.attribute.sources.borrowed.locate import Location, in_captures, in_eager, labels_at
from trace_tools.attribute.sources.borrowed.sequences import (
    CaptureIndex,
    LaunchSequence,
    Vocabulary,
    eager_sequences,
    recorded_captures,
)
from trace_tools.attribute.sources.stored import EventLabel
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


class Fit(NamedTuple):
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
    """The fit of a group as a whole graph. It comes from the first search that gives an exact fit with labels.

    If none does, a fit with labels is preferred to one that is exact.
    """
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
    """The fit of a group as what is left of the longer group `whole` after records were lost, going by kernel names.

    A replay whose launch is in the trace is taken to have kept over half of its records.
    """
    group, other = aligner.group, whole.group
    aligner.budget.spend(1)
    could_be_part = not group.launched or len(group) < len(other) < 2 * len(group)
    if not could_be_part or not group.signature_counts <= other.signature_counts:
        return None
    stream = np.arange(len(other)) * other.interleaved
    loan = aligner.loan(LaunchSequence(other.kernels, stream, whole.labels, vocabulary.labels(whole.labels)))
    return Fit(aligner, [], loan.labels, partial=len(group) < len(other)) if loan and not loan.unmatched else None


# The rest looks at the fits of all groups together, to tell which may be chance and which replays lack records.


#: So few events, or so few kinds of them, can agree with other code by chance.
_FEW_EVENTS = 8
_FEW_NAMES = 4


def without_overclaimed_captures(fits: Sequence[Fit]) -> list[Fit]:
    """Drops the fits to captures that more graphs claim than there are such captures.

    A capture on CUDA names no kernel, so it fits any graph of its length. If two different graphs fit one capture, at
    least one fit is wrong, and nothing tells which.
    """
    claimed = {
        fit.group: frozenset(location.sequence for location in fit.locations)
        for fit in fits
        if fit.locations and fit.locations[0].sequence.nameless
    }
    claimants: dict[frozenset[LaunchSequence], set[bytes]] = defaultdict(set)
    for group, captures in claimed.items():
        claimants[captures].add(np.sort(group.kernels.name).tobytes())
    contested = {group for group, captures in claimed.items() if len(claimants[captures]) > len(captures)}

    def depends_on_a_dropped_group(fit: Fit) -> bool:
        """Whether its labels were taken from a longer group that may be among the dropped ones."""
        return not fit.locations and any(fit.group.name_counts <= group.name_counts for group in contested)

    return [fit for fit in fits if fit.group not in contested and not depends_on_a_dropped_group(fit)]


def proves_same_code(fit: Fit) -> bool:
    """Whether the fit shows by itself that the reference ran the same code. A two-kernel graph fits many a model."""
    size, exact = len(fit.group), [location for location in fit.locations if not location.cost]
    if any(location.sequence.captured and not location.sequence.nameless for location in exact):
        return True
    has_many_names = len(fit.group.name_counts) >= _FEW_NAMES
    if any(not location.reshaped for location in exact):
        return has_many_names or any(2 * size > len(location.sequence) for location in fit.locations)
    return has_many_names and size >= _FEW_EVENTS


def with_partial_marked(fits: Sequence[Fit], trace_lost_records: bool) -> list[Fit]:
    """Marks the replays that are shorter than their capture because they lost records.

    A capture may also have a launch that never shows in a replay, so being shorter proves nothing. Records are lost at
    random: replays are whole if more of them agree with each other than show anything else for the same capture.
    An only replay is whole too, unless the trace began while it ran or is known to have lost records.
    """
    seen: dict[LaunchSequence, Counter[bytes]] = defaultdict(Counter)
    for fit in fits:
        for location in fit.locations:
            seen[location.sequence][fit.group.content] += len(fit.group.replays)

    def lacks_agreement(fit: Fit, capture: LaunchSequence) -> bool:
        agreeing = seen[capture][fit.group.content]
        if rivals := [count for content, count in seen[capture].items() if content != fit.group.content]:
            return agreeing <= max(rivals)
        return agreeing == 1 and (trace_lost_records or not fit.group.launched)

    def lost_records(fit: Fit) -> bool:
        return _is_shorter_than_its_capture(fit) and all(lacks_agreement(fit, one.sequence) for one in fit.locations)

    return [fit._replace(partial=True) if lost_records(fit) else fit for fit in fits]


def count_lone_short_replays(fits: Sequence[Fit]) -> int:
    """The number of replays that are shorter than their capture and count as whole, with no second to confirm it."""
    seen = _replays_by_content(fits)
    return sum(_is_shorter_than_its_capture(fit) and not fit.partial and seen[fit.group.content] == 1 for fit in fits)


def _is_shorter_than_its_capture(fit: Fit) -> bool:
    sequences = [location.sequence for location in fit.locations]
    return bool(sequences) and all(one.captured and len(one) > len(fit.group) for one in sequences)


def _replays_by_content(fits: Sequence[Fit]) -> Counter[bytes]:
    seen: Counter[bytes] = Counter()
    for fit in fits:
        seen[fit.group.content] += len(fit.group.replays)
    return seen


def safer_labels_for_lone_replays(fits: Sequence[Fit]) -> dict[int, list[EventLabel]]:
    """For a replay that was seen only once and may fit by chance, the labels that hold even if it lost many records.

    A replay that equals a stretch of an eager step is taken to be that stretch. But `embed B C` is also what is left of
    `embed B C B C` after losing the first `C` and the second `B`. That is a real risk only if no second replay agrees
    with it, and no other graph accounts for the rest of the step. It must also be short or monotonous, or else fit in
    one place while most of its events could be other launches too, as when it stops among equal layers.

    The result is keyed by the index into `fits`.
    """
    seen, shared = _replays_by_content(fits), _shared_by_several_graphs(fits)
    found = {}
    for index, fit in enumerate(fits):
        is_short_or_monotonous = len(fit.group) < _FEW_EVENTS or len(fit.group.name_counts) < _FEW_NAMES
        steps = dict.fromkeys(one.sequence for one in fit.locations if not one.sequence.captured)
        is_unconfirmed = steps and seen[fit.group.content] == 1 and shared.isdisjoint(steps)
        if is_unconfirmed and (is_short_or_monotonous or len(fit.locations) == 1):
            labels = _anywhere_in(fit, list(steps))
            if sum(map(_says_less, labels, fit.labels)) > (0 if is_short_or_monotonous else len(labels) // 2):
                found[index] = labels
    return found


def _shared_by_several_graphs(fits: Sequence[Fit]) -> set[LaunchSequence]:
    """The sequences in which one graph is sure to end before another begins."""
    # For each sequence: the earliest that a graph has surely stopped, and the latest that one has surely not started.
    bounds: dict[LaunchSequence, tuple[int, int]] = {}
    for fit in fits:
        if fit.locations:
            sequence = fit.locations[0].sequence
            own = [location for location in fit.locations if location.sequence is sequence]
            stop, start = max(location.stop for location in own), min(location.start for location in own)
            first_stop, last_start = bounds.get(sequence, (stop, start))
            bounds[sequence] = min(first_stop, stop), max(last_start, start)
    return {sequence for sequence, (first_stop, last_start) in bounds.items() if first_stop <= last_start}


def _says_less(label: EventLabel, other: EventLabel) -> bool:
    return label.ambiguous and (not other.ambiguous or len(label.path) < len(other.path))


def _anywhere_in(fit: Fit, steps: list[LaunchSequence]) -> list[EventLabel]:
    fit.aligner.budget.next_replay()
    try:
        loans = [loan.labels for step in steps if (loan := fit.aligner.loan(step))]
    except TooCostly:
        return fit.labels
    return fit.aligner.merger.common_per_event([fit.labels, *loans])
