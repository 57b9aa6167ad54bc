"""All that a report shows, from one reading of each file: a summary for each tree, and what its pictures need."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from trace_tools.analyse.choices import By
from trace_tools.analyse.combine import combine
from trace_tools.analyse.compare.ranks import work_by_rank
from trace_tools.analyse.elapsed.account import mean
from trace_tools.analyse.elapsed.pooling import main_groups
from trace_tools.analyse.elapsed.timeline import StepTimeline, step_timelines
from trace_tools.analyse.events import event_table
from trace_tools.analyse.findings.evidence import WorkKind
from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.measure import Measured, ReplayFigures, measure
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.summary import SummaryData
from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import Path
from trace_tools.model.recordings import Recordings
from trace_tools.util.arrays import Ints

#: A grouping, and whether it is folded.
TreeKey = tuple[By, bool]
_FIRST_TREE: TreeKey = ("label", True)


class MeasuredForReport(NamedTuple):
    #: With the user's own options.
    asked: Measured
    trees: dict[TreeKey, Measured]
    #: For each kind of step, a typical one and the slowest.
    timelines: dict[str, tuple[StepTimeline, StepTimeline]]


class ReportData(NamedTuple):
    #: With the user's own options.
    asked: SummaryData
    #: The folded tree of labels, from which the figures at the top of the page come.
    summary: SummaryData
    trees: dict[TreeKey, SummaryData]
    #: A typical step and the slowest, of the kind that takes the most time, each with its rank.
    timelines: list[tuple[int, StepTimeline]]
    #: Each recording's, with its rank.
    replays: list[tuple[int, ReplayFigures]]
    #: For several ranks: the tree that they are compared in, and each of its paths' work on each rank.
    compared: TreeKey
    work: dict[Path, dict[int, int]]
    #: The wall time and the number of events of each kind of work, per step as in the headline.
    wall: Counter[WorkKind]
    events: Counter[WorkKind]
    #: The wall time per step of work that was launched before the profile began, which is in neither of those.
    earlier_ns: float


def measure_for_report(labelled: LabelledTrace, options: MeasureOptions) -> MeasuredForReport:
    asked = measure(labelled, options)
    trees: dict[TreeKey, Measured] = {}
    for by in _groupings(labelled, options):
        trees[by, True] = folded = measure(labelled, _options_of((by, True), options), asked.evidence)
        # Labels are always folded below a kernel or the like. With no instances, folding renamed nothing.
        if folded.instances and not GROUPINGS[by].inverted:
            trees[by, False] = measure(labelled, _options_of((by, False), options), asked.evidence)
    return MeasuredForReport(asked, trees, step_timelines(labelled, options, asked.step_times))


def _groupings(labelled: LabelledTrace, options: MeasureOptions) -> list[By]:
    """Besides the one that was asked for, those that tell something of this trace."""
    table = event_table(labelled, options.category)
    wanted: dict[By, bool] = {
        "label": True,
        "category": True,
        "kernel": True,
        "shape": any(table.inputs.values),
        "phase": bool(labelled.backward.any() or table.phase.equals("optimizer").any()),
        "step": len(set(labelled.steps.titles)) > 1 or bool((labelled.steps.of_launch < 0).any()),
        options.by: True,
    }
    return [by for by, is_wanted in wanted.items() if is_wanted]


def combine_for_report(found: Recordings[MeasuredForReport], options: MeasureOptions, view: ViewOptions) -> ReportData:
    asked = combine(found.map(lambda each: each.asked), options, view)
    of_files = [each.result.trees for each in found.counted]
    keys = dict.fromkeys(key for own in of_files for key in own if all((key[0], True) in other for other in of_files))
    trees = {key: combine(_of_tree(found, key), _options_of(key, options), view) for key in keys}

    compared: TreeKey = ("label" if len(trees["label", True].labels) > 1 else "category", True)
    files = _of_tree(found, compared).counted
    timed = _timed_steps(found, asked)
    return ReportData(
        asked=asked,
        summary=trees[_FIRST_TREE],
        trees=trees,
        timelines=_typical_and_slowest(found, asked),
        replays=[(each.rank, each.result.asked.replays) for each in found.counted],
        compared=compared,
        work=work_by_rank([each.result for each in files], [each.rank for each in files]) if found.several else {},
        wall=mean([(file.evidence.wall, groups) for file, groups in timed]),
        events=mean([(file.evidence.events, groups) for file, groups in timed]),
        earlier_ns=mean([(file.evidence.earlier, groups) for file, groups in timed]).total(),
    )


def _timed_steps(found: Recordings[MeasuredForReport], summary: SummaryData) -> list[tuple[Measured, Ints]]:
    """The files that the headline is a mean of, each with its groups of steps as in `pooling`."""
    left_out = summary.ranks.unmarked if summary.ranks else ()
    files = (each.result.asked for each in found.counted if each.rank not in left_out)
    chosen = ((file, main_groups(summary.steps, file.step_times)) for file in files if file.unit == summary.steps.unit)
    return [(file, groups[(file.step_times.devices[groups] > 0).all(axis=1)]) for file, groups in chosen]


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


def _options_of(key: TreeKey, options: MeasureOptions) -> MeasureOptions:
    own = options._replace(by=key[0], fold=key[1], kernels=True, roofline=True, plain_table=False)
    return own._replace(for_report=True, tree_only=key != _FIRST_TREE)


def _of_tree(found: Recordings[MeasuredForReport], key: TreeKey) -> Recordings[Measured]:
    """A file that has nothing to unfold gives its folded tree, which is the same."""
    return found.map(lambda each: each.trees.get(key) or each.trees.get((key[0], True), each.asked))
