"""The `borrowed` source: labels from a reference trace, which is an eager run of the same step or a profiled capture.

A reference has a range around every launch, and a replay runs the same kernels in the same order. So the two are laid
side by side, and each event takes the label of its launch. Say that the replay lost two records:

    reference   load   embed   norm    gemm    norm    gemm    head   adam
    its labels  data   embed   layer0  layer0  layer1  layer1  head   optimizer
    replay             embed        norm            gemm       head

`norm` may be either layer's, and so may `gemm`. Both are ambiguous, and get what the two layers have in common. `embed`
and `head` have one launch each. docs/internals/borrowing.md follows such a case through all the stages:

1. `sequences` turns the reference into sequences of launches with labels.
2. `locate` finds the stretches of those that a replay fits. Each is a *location*.
3. `lend` works out the labels that one location gives, by means of `alignment`.
4. `fits` keeps what all of a replay's locations agree on. It then drops fits that may be chance.
5. `order` rules out locations by when, and inside which ranges, each replay was launched.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from trace_tools.attribute.sources.borrowed.alignment import AlignmentBudget
from trace_tools.attribute.sources.borrowed.fits import (
    Fit,
    Reference,
    count_lone_short_replays,
    fit_groups,
    proves_same_code,
    safer_labels_for_lone_replays,
    with_partial_marked,
    without_overclaimed_captures,
)
from trace_tools.attribute.sources.borrowed.lend import group_replays
from trace_tools.attribute.sources.borrowed.order import (
    Locations,
    RangesAround,
    locations_by_order,
    narrowed_labels,
    ranges_around,
    without_ranges_around,
)
from trace_tools.attribute.sources.borrowed.sequences import has_capture
from trace_tools.attribute.sources.contract import LabelSource, TraceToLabel, Verdicts
from trace_tools.attribute.sources.stored import EventLabel, store
from trace_tools.attribute.timeline.implicit import ImplicitLabels, have_only_ops, with_ops_as_modules
from trace_tools.model.trace import Trace


class BorrowedSource(LabelSource[Trace]):
    def take_from_trace(self, trace: Trace) -> Trace | None:
        """A trace that carries label maps gives just those."""
        return trace if all(graph.pinned for graph in trace.graphs) else None

    def implicit_labels(self, loaded: Sequence[Trace]) -> ImplicitLabels:
        if not loaded:
            return ImplicitLabels.NONE
        return ImplicitLabels.OPS if have_only_ops(loaded) else ImplicitLabels.MODULES

    def label(self, subject: TraceToLabel, loaded: Sequence[Trace], replays: Sequence[int]) -> Verdicts:
        verdicts = Verdicts(failures=dict.fromkeys(replays if loaded else (), "borrow_mismatch"))
        verdicts.warnings["damaged_lender"] = sum(map(_is_damaged, loaded))
        # Where the trace says when each node was added, its captures have already given all that they have.
        holds_capture = bool(replays) and has_capture(subject.trace) and not subject.trace.notes_node_origins
        if holds_capture or replays and loaded:
            traces = list(map(with_ops_as_modules, loaded)) if have_only_ops(loaded) else loaded
            reference = Reference(traces, subject.trace if holds_capture else None, subject.options)
            _borrow(subject, reference, replays, verdicts)
        return verdicts


def _is_damaged(trace: Trace) -> bool:
    return bool(trace.warnings["truncated"] or trace.warnings["unreadable_event"])


def _lost_records(trace: Trace) -> bool:
    return _is_damaged(trace) or bool(trace.warnings["impossible_event"] or trace.warnings["overlong_event"])


def _borrow(subject: TraceToLabel, reference: Reference, replays: Sequence[int], verdicts: Verdicts) -> None:
    groups = group_replays(subject, replays, reference.vocabulary, reference.own_capture_ends)
    fits, too_costly = fit_groups(groups, reference, subject.options, AlignmentBudget())
    verdicts.failures |= {launch: "borrow_limit" for group in too_costly for launch in group.replays}

    fits = with_partial_marked(without_overclaimed_captures(fits), _lost_records(subject.trace))
    if len(fits) < len(groups) and not any(map(proves_same_code, fits)):
        return
    verdicts.warnings["borrow_unconfirmed"] += count_lone_short_replays(fits)
    for index, labels in safer_labels_for_lone_replays(fits).items():
        if fits[index].group.launched:
            verdicts.warnings["borrow_unconfirmed"] += 1
        else:  # it is known to lack records
            fits[index] = fits[index]._replace(locations=[], labels=labels)

    by_order = locations_by_order(subject, fits, reference.capture_numbers)
    fitted = [launch for fit in fits for launch in fit.group.replays]
    verdicts.names_considered = reference.vocabulary.range_names()
    around = ranges_around(subject, fitted, verdicts.names_considered)
    for fit in fits:
        for labels, launches in _final_labels(fit, by_order, around):
            in_start_order = [labels[row] for row in fit.group.row_of_event.tolist()]
            verdicts.matches |= store(subject, launches, in_start_order, "borrowed", fit.partial)
        if not fit.has_labels:
            verdicts.warnings["nothing_to_borrow"] += len(fit.group.replays)


def _final_labels(
    fit: Fit, by_order: dict[int, Locations], around: dict[int, RangesAround]
) -> list[tuple[list[EventLabel], list[int]]]:
    """Each distinct outcome for the group's replays, with the replays that have it."""
    cases = defaultdict(list)
    for launch in fit.group.replays:
        cases[by_order.get(launch), around[launch]].append(launch)
    outcomes: dict[tuple[EventLabel, ...], list[int]] = defaultdict(list)
    for (locations, ranges), launches in cases.items():
        labels = narrowed_labels(fit, locations or fit.locations, ranges.path)
        outcomes[tuple(without_ranges_around(labels, ranges))] += launches
    return [(list(labels), launches) for labels, launches in outcomes.items()]
