"""Other trees over the same events: by graph, kernel, op or source line."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..attribute import LabelledTrace
from ..attribute.timeline.ops import launch_ops
from ..model.paths import ROOT, Path, Paths
from ..util.arrays import Bools, Interner, Ints, ints, windows
from .metrics.calls import calls_per_path
from .options import By

OUTSIDE_GRAPHS = "(outside graphs)"
UNKNOWN = {"op": "(op not recorded)", "source": "(source not recorded)"}


@dataclass(frozen=True)
class Grouping:
    paths: Paths
    #: A row per event.
    path: Ints
    #: A row per path. None where each event is a call.
    calls: Ints | None


def regroup(labelled: LabelledTrace, by: By, chosen: Bools) -> Grouping:
    """`chosen` has a row per launch."""
    if by == "label":
        ((_, calls),) = calls_per_path(labelled, chosen, np.zeros(len(chosen), np.int8))
        return Grouping(labelled.paths, labelled.path, calls)
    if by == "graph":
        return _by_graph(labelled, chosen)
    names: Interner[str] = Interner()
    if by == "kernel":
        of_signature = names.numbers(signature.name for signature in labelled.trace.signatures)
        key = of_signature.astype(np.int32)[labelled.trace.gpu.signature]
    else:
        key = _origins(labelled, by, names)
    return Grouping(*_under(labelled, key, list(names), lambda path: path[::-1]), None)


def _under(labelled: LabelledTrace, key: Ints, names: list[str], arrange: Callable[[Path], Path]) -> tuple[Paths, Ints]:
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


def _by_graph(labelled: LabelledTrace, chosen: Bools) -> Grouping:
    names = [OUTSIDE_GRAPHS, *labelled.replays.names]
    group = np.zeros(len(chosen), np.int32)
    group[labelled.replays.launch] = labelled.replays.graph + 1
    paths, path = _under(labelled, labelled.launches.per_event(group), names, lambda path: path)
    counts: dict[int, int] = {}
    launched = np.bincount(group[chosen], minlength=len(names))
    for number, calls in calls_per_path(labelled, chosen, group):
        calls[ROOT] = launched[number]
        for old in np.flatnonzero(calls).tolist():
            counts[paths.number((names[number], *labelled.paths.parts[old]))] = int(calls[old])
    return Grouping(paths, path, ints(counts.get(number, 0) for number in range(len(paths))))


def _origins(labelled: LabelledTrace, by: By, names: Interner[str]) -> Ints:
    """Each event's op or source line: from its node in a replay, else from the CPU events around its launch."""
    launches = labelled.launches
    unknown = names[UNKNOWN[by]]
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
    return key
