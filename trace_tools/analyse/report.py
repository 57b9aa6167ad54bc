"""All that a report shows, from one reading of each file: a summary for each tree, and what its pictures need."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from trace_tools.analyse.choices import By
from trace_tools.analyse.combine import combine
from trace_tools.analyse.compare.ranks import work_by_rank
from trace_tools.analyse.elapsed.timeline import StepTimeline, step_timelines
from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.measure import Measured, ReplayFigures, measure
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.summary import SummaryData
from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import Path
from trace_tools.model.recordings import Recordings

#: A grouping, and whether it is folded.
TreeKey = tuple[By, bool]


class MeasuredForReport(NamedTuple):
    #: With the user's own options.
    asked: Measured
    trees: dict[TreeKey, Measured]
    #: For each kind of step, a typical one and the slowest.
    timelines: dict[str, tuple[StepTimeline, StepTimeline]]


class ReportData(NamedTuple):
    #: With the user's own options.
    asked: SummaryData
    #: The tree of labels that the page opens with, from which the figures at its top come.
    summary: SummaryData
    trees: dict[TreeKey, SummaryData]
    #: A typical step and the slowest, of the kind that takes the most time, each with its rank.
    timelines: list[tuple[int, StepTimeline]]
    #: Each recording's, with its rank.
    replays: list[tuple[int, ReplayFigures]]
    #: For several ranks: the tree that they are compared in, and each of its paths' work on each rank.
    compared: TreeKey
    work: dict[Path, dict[int, int]]


def measure_for_report(labelled: LabelledTrace, options: MeasureOptions) -> MeasuredForReport:
    asked = measure(labelled, options)
    trees: dict[TreeKey, Measured] = {}
    for (by, fold), own in _tree_options(options).items():
        # With no instances, folding renamed nothing, and the two trees are the same.
        is_the_same = not fold and not trees[by, True].instances
        trees[by, fold] = trees[by, True] if is_the_same else measure(labelled, own)
    return MeasuredForReport(asked, trees, step_timelines(labelled, options, asked.step_times))


def combine_for_report(found: Recordings[MeasuredForReport], options: MeasureOptions, view: ViewOptions) -> ReportData:
    asked = combine(found.map(lambda each: each.asked), options, view)
    trees: dict[TreeKey, SummaryData] = {}
    for (by, fold), own in _tree_options(options).items():
        if fold or any(each.result.trees[by, True].instances for each in found.counted):
            trees[by, fold] = combine(_of_tree(found, (by, fold)), own, view)

    compared: TreeKey = ("label" if len(trees["label", True].labels) > 1 else "category", True)
    files = _of_tree(found, compared).counted
    return ReportData(
        asked=asked,
        summary=trees.get(("label", options.fold), trees["label", True]),
        trees=trees,
        timelines=_typical_and_slowest(found, asked),
        replays=[(each.rank, each.result.asked.replays) for each in found.counted],
        compared=compared,
        work=work_by_rank([each.result for each in files], [each.rank for each in files]) if found.several else {},
    )


def _typical_and_slowest(found: Recordings[MeasuredForReport], summary: SummaryData) -> list[tuple[int, StepTimeline]]:
    """Of several recordings, the median of their typical steps."""
    wanted = next((kind.kind for kind in summary.steps.kinds if kind.elapsed), None)
    pairs = [
        (each.rank, pair)
        for each in found.counted
        for kind, pair in each.result.timelines.items()
        if wanted in (None, kind or "unknown")
    ]
    if not pairs:
        return []
    typical = sorted(((rank, step) for rank, (step, _) in pairs), key=lambda each: each[1].elapsed)
    slowest = max(((rank, step) for rank, (_, step) in pairs), key=lambda each: each[1].elapsed)
    return list(dict.fromkeys([typical[(len(typical) - 1) // 2], slowest]))


def _tree_options(options: MeasureOptions) -> dict[TreeKey, MeasureOptions]:
    """Labels can be unfolded where they lead, and are always folded below a kernel or the like."""
    groupings: tuple[By, ...] = ("label", "category", "kernel", "shape", options.by)
    usual = replace(options, kernels=True, roofline=True, for_report=True, plain_table=False)
    return {
        (by, fold): replace(usual, by=by, fold=fold)
        for by in groupings
        for fold in ((True,) if GROUPINGS[by].inverted else (True, False))
    }


def _of_tree(found: Recordings[MeasuredForReport], key: TreeKey) -> Recordings[Measured]:
    return found.map(lambda each: each.trees[key])
