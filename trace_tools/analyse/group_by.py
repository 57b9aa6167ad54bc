"""The trees that `--by` offers over the same events. `GROUPINGS`, at the end, lists them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trace_tools.analyse.choices import By
from trace_tools.analyse.events import Coded, EventTable, event_table
from trace_tools.analyse.metrics.calls import calls_per_path
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.roofline.shapes import by_shape
from trace_tools.analyse.select import Selected
from trace_tools.analyse.tree import Tree, fold
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.paths import ROOT, Path, Paths
from trace_tools.util.arrays import Interner, Ints, ints, sum_by, take, windows

OUTSIDE_GRAPHS, OUTSIDE_STEPS = "(outside graphs)", "(outside steps)"
NO_OP, NO_SOURCE = "(op not recorded)", "(source not recorded)"
#: How many labels a report has below a kernel, a category or the like. Each of those has a chain of its own from every
#: label that it runs under, so whole chains would make these trees far larger than that of the labels.
_LABELS_IN_A_REPORT = 3

#: A folded path, and one of the paths that it stands for.
InstanceKey = tuple[Path, Path]


class Grouped(NamedTuple):
    paths: Paths
    #: A row per event.
    path: Ints
    #: A row per path. None where each event is a call.
    calls: Ints | None


class Grouping(NamedTuple):
    group: Callable[[LabelledTrace, Selected, MeasureOptions], Grouped]
    #: Whether paths run from a kernel, an op or the like outwards through its labels.
    inverted: bool = False
    #: The first part of the path of the events that the warning `origin_unknown` counts.
    unknown: str | None = None


def group_events(
    labelled: LabelledTrace, selected: Selected, options: MeasureOptions
) -> tuple[Grouped, dict[InstanceKey, tuple[int, int]]]:
    """Gives each event its path in the tree that `--by` and `--fold` ask for, or `Tree.outside` if it is not selected.

    The second result has the time and the calls of each path that folding merged into another.
    """
    grouped = GROUPINGS[options.by].group(labelled, selected, options)
    if selected.events is not None:
        grouped = grouped._replace(path=np.where(selected.events, grouped.path, np.int32(len(grouped.paths))))
    return _folded(labelled, grouped, keep_first=options.by != "label") if options.fold else (grouped, {})


def _folded(
    labelled: LabelledTrace, grouped: Grouped, keep_first: bool
) -> tuple[Grouped, dict[InstanceKey, tuple[int, int]]]:
    old, tree = grouped.paths, Tree(grouped.paths)
    paths, becomes = fold(old, keep_first, keep=labelled.blocks.position_parts)
    if paths.parts == old.parts:
        return grouped, {}
    times = tree.totals(sum_by(grouped.path, labelled.trace.gpu.duration, len(tree)))
    events = tree.totals(sum_by(grouped.path, np.ones(len(grouped.path), bool), len(tree)))
    calls = events if grouped.calls is None else grouped.calls
    instances = {
        (paths.parts[becomes[n]], old.parts[n]): (int(times[n]), int(calls[n]))
        for n in np.flatnonzero(events[:-1]).tolist()
        if paths.parts[becomes[n]] != old.parts[n]
    }
    path = np.append(becomes, len(paths)).astype(np.int32)[grouped.path]
    merged = None if grouped.calls is None else sum_by(becomes, grouped.calls, len(paths))
    return Grouped(paths, path, merged), instances


def _outwards(options: MeasureOptions) -> Callable[[Path], Path]:
    """Turns a path of labels round, for an inverted tree."""
    return lambda path: path[::-1][: _LABELS_IN_A_REPORT if options.for_report else None]


def _inverted(column: Callable[[EventTable], Coded[Any]], unknown: str | None = None) -> Grouping:
    """A tree with a column's values at the top, and below each the labels from the innermost outwards."""

    def group(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
        found = column(event_table(labelled, options.category))
        names = [value or unknown or "" for value in found.values]
        return Grouped(
            *_under(labelled, found.codes.astype(np.int32), names, _outwards(options)),
            None,
        )

    return Grouping(group, True, unknown)


def _by_label(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    ((_, calls),) = calls_per_path(labelled, selected.launches, np.zeros(len(labelled.launches), np.int8))
    return Grouped(labelled.paths, labelled.path, calls)


def _under(
    labelled: LabelledTrace, key: Ints, names: Sequence[str], arrange: Callable[[Path], Path]
) -> tuple[Paths, Ints]:
    """Puts each event's path under the name that `key` gives it. The result takes `key`'s place."""
    paths, old = Paths(), labelled.paths.parts
    known: dict[int, int] = {}
    for rows in windows(len(key)):
        pairs, pair_of = np.unique(key[rows].astype(np.int64) * len(old) + labelled.path[rows], return_inverse=True)
        for pair in pairs.tolist():
            if pair not in known:
                known[pair] = paths.number((names[pair // len(old)], *arrange(old[pair % len(old)])))
        key[rows] = ints(map(known.__getitem__, pairs.tolist()))[pair_of]
    return paths, key


def _by_graph(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    graph = np.zeros(len(labelled.launches), np.int32)
    graph[labelled.replays.launch] = labelled.replays.graph + 1
    names = [OUTSIDE_GRAPHS, *labelled.replays.names]
    return _kept_apart(labelled, selected, graph, names, np.bincount(graph[selected.launches], minlength=len(names)))


def _by_step(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    steps = selected.all_steps
    names: Interner[str] = Interner()
    outside = names[OUTSIDE_STEPS]
    of_step = names.numbers(
        title or f"(any {unit_noun(selected.unit)})" for title in steps.titles or ("",) * len(steps)
    )
    counts = np.bincount(of_step[steps.holding(selected.launches)], minlength=len(names))
    return _kept_apart(labelled, selected, take(of_step, steps.of_launch, outside), list(names), counts)


def _kept_apart(labelled: LabelledTrace, selected: Selected, group: Ints, names: list[str], counts: Ints) -> Grouped:
    """A tree of labels under each of `names`. `group` is each launch's, and `counts` are the calls of each."""
    paths, path = _under(labelled, labelled.launches.per_event(group.astype(np.int32)), names, lambda path: path)
    calls: dict[int, int] = {}
    for number, in_group in calls_per_path(labelled, selected.launches, group):
        in_group[ROOT] = counts[number]
        for old in np.flatnonzero(in_group).tolist():
            calls[paths.number((names[number], *labelled.paths.parts[old]))] = int(in_group[old])
    return Grouped(paths, path, ints(calls.get(number, 0) for number in range(len(paths))))


def _by_phase(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    """One replay may hold several phases, so the calls here are events."""
    phase = event_table(labelled, options.category).phase
    return Grouped(*_under(labelled, phase.codes.astype(np.int32), phase.values, lambda path: path), None)


def _by_shape(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    """Inverted like the others, but a call is one of the op, which may run several kernels."""
    names, of_event, begins_call = by_shape(labelled)
    paths, path = _under(labelled, of_event.astype(np.int32), names, _outwards(options))
    counted = begins_call if selected.events is None else begins_call & selected.events
    return Grouped(paths, path, Tree(paths).totals(sum_by(path, counted, len(paths) + 1))[:-1])


GROUPINGS: dict[By, Grouping] = {
    "label": Grouping(_by_label),
    "graph": Grouping(_by_graph),
    "step": Grouping(_by_step),
    "phase": Grouping(_by_phase),
    "kernel": _inverted(lambda table: table.name),
    "category": _inverted(lambda table: table.category),
    "op": _inverted(lambda table: table.op, unknown=NO_OP),
    "source": _inverted(lambda table: table.line, unknown=NO_SOURCE),
    "shape": Grouping(_by_shape, inverted=True),
}
