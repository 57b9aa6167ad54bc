"""The trees that `--by` offers over the same events. `GROUPINGS`, at the end, lists them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.categories import event_categories
from trace_tools.analyse.choices import By
from trace_tools.analyse.metrics.calls import calls_per_path
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.roofline.shapes import by_shape
from trace_tools.analyse.select import Selected
from trace_tools.analyse.tree import Tree
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.timeline.ops import launch_ops
from trace_tools.model.paths import ROOT, Path, Paths
from trace_tools.util.arrays import Interner, Ints, ints, sum_by, take, windows

OUTSIDE_GRAPHS, OUTSIDE_STEPS = "(outside graphs)", "(outside steps)"
NO_OP, NO_SOURCE = "(op not recorded)", "(source not recorded)"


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
    needs_details: bool = False
    #: The first part of the path of the events that the warning `origin_unknown` counts.
    unknown: str | None = None


def turned_over(
    name_events: Callable[[LabelledTrace, MeasureOptions], tuple[Sequence[str], Ints]],
    needs_details: bool = False,
    unknown: str | None = None,
) -> Grouping:
    """A tree with a name at the top, and below it the labels from the innermost outwards.

    `name_events` gives the names, and for each event the index of its own.
    """

    def group(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
        names, key = name_events(labelled, options)
        return Grouped(*_under(labelled, key.astype(np.int32), names, lambda path: path[::-1]), None)

    return Grouping(group, True, needs_details, unknown)


def _by_label(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    ((_, calls),) = calls_per_path(labelled, selected.launches, np.zeros(len(labelled.launches), np.int8))
    return Grouped(labelled.paths, labelled.path, calls)


def _kernel_names(labelled: LabelledTrace, options: MeasureOptions) -> tuple[Sequence[str], Ints]:
    names: Interner[str] = Interner()
    of_signature = names.numbers(signature.name for signature in labelled.trace.signatures)
    return list(names), of_signature.astype(np.int32)[labelled.trace.gpu.signature]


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
    of_step = names.numbers(title or f"(any {selected.unit})" for title in steps.titles or ("",) * len(steps))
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


def _origins(labelled: LabelledTrace, options: MeasureOptions) -> tuple[Sequence[str], Ints]:
    return labelled.once(_find_origins, options.by)


def _find_origins(labelled: LabelledTrace, by: By) -> tuple[Sequence[str], Ints]:
    """Each event's op or source line: from its node in a replay, else from the CPU events around its launch."""
    launches = labelled.launches
    names: Interner[str] = Interner()
    unknown = names[NO_OP if by == "op" else NO_SOURCE]
    of_launch = np.full(len(launches), unknown, np.int32)
    # The op around a replay's launch is not that of any of its kernels.
    eager = np.flatnonzero(~launches.is_replay)
    found = launch_ops(labelled.trace, launches.thread[eager], launches.time[eager])
    of_launch[eager] = ints(names[text] if (text := getattr(info, by)) else unknown for info in found)
    key = launches.per_event(of_launch)
    of_node: dict[object, Ints] = {}
    for launch, match in zip(labelled.replays.launch.tolist(), labelled.replays.match, strict=True):
        if match:
            if match.scopes not in of_node:
                origins = (node.op if by == "op" else node.source for node in match.scopes.graph.nodes)
                of_node[match.scopes] = ints([*(names[text] if text else unknown for text in origins), unknown])
            key[launches.rows(launch)] = of_node[match.scopes][match.node]
    return list(names), key


def categories_by_op(labelled: LabelledTrace, options: MeasureOptions) -> tuple[list[str], Ints]:
    names, op = labelled.once(_find_origins, "op")
    return event_categories(labelled.trace, options.category, np.where(op == names.index(NO_OP), -1, op), names)


def _by_shape(labelled: LabelledTrace, selected: Selected, options: MeasureOptions) -> Grouped:
    """Turned over like the others, but a call is one of the op, which may run several kernels."""
    names, of_event, begins_call = by_shape(labelled)
    paths, path = _under(labelled, of_event.astype(np.int32), names, lambda path: path[::-1])
    counted = begins_call if selected.events is None else begins_call & selected.events
    return Grouped(paths, path, Tree(paths).totals(sum_by(path, counted, len(paths) + 1))[:-1])


GROUPINGS: dict[By, Grouping] = {
    "label": Grouping(_by_label),
    "graph": Grouping(_by_graph),
    "step": Grouping(_by_step),
    "kernel": turned_over(_kernel_names),
    "category": turned_over(categories_by_op, needs_details=True),
    "op": turned_over(_origins, needs_details=True, unknown=NO_OP),
    "source": turned_over(_origins, needs_details=True, unknown=NO_SOURCE),
    "shape": Grouping(_by_shape, inverted=True, needs_details=True),
}
