"""The figures of the summary that are sums over a whole trace."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..arrays import sum_by, windows
from ..attribute import Labelled
from ..attribute.match import Source
from ..paths import ROOT, Path
from .gaps import gaps
from .overlap import busy_and_exposed
from .tree import Tree


@dataclass(frozen=True)
class LabelRow:
    """The events at or below one path. docs/formats.md defines each field."""

    path: Path
    events: int
    self_events: int
    time_ns: int
    self_ns: int
    backward_ns: int
    busy_ns: int
    exposed_ns: int
    gap_ns: int


@dataclass(frozen=True)
class GraphRow:
    name: str
    replays: int
    partial_replays: int


def label_rows(labelled: Labelled) -> list[LabelRow]:
    """A row for the root, and for every path with an event at or below it."""
    tree, path, duration = Tree(labelled.paths), labelled.path, labelled.trace.gpu.duration
    events, time, backward, gap = np.zeros((4, len(tree)), np.int64)
    for rows in windows(len(path)):
        events += np.bincount(path[rows], minlength=len(tree))
        time += sum_by(path[rows], duration[rows], len(tree))
        chosen = labelled.backward[rows]
        backward += sum_by(path[rows][chosen], duration[rows][chosen], len(tree))
    for enders, lengths in gaps(labelled):
        gap += sum_by(path[enders], lengths, len(tree))
    busy, exposed = busy_and_exposed(labelled.trace, path, tree)
    columns = (
        tree.totals(events),
        events,
        tree.totals(time),
        time,
        tree.totals(backward),
        busy,
        exposed,
        tree.totals(gap),
    )
    figures = np.stack(columns, axis=1).tolist()
    return [LabelRow(labelled.paths.parts[n], *row) for n, row in enumerate(figures) if row[0] or n == ROOT]


def graph_rows(labelled: Labelled) -> list[GraphRow]:
    replays = labelled.replays
    counts = np.bincount(replays.graph, minlength=len(replays.names)).tolist()
    partial = np.bincount(replays.graph[replays.partial], minlength=len(replays.names)).tolist()
    return [GraphRow(*row) for row in zip(replays.names, counts, partial, strict=True)]


def source_counts(labelled: Labelled) -> dict[str, int]:
    return {source.name.lower(): int(np.count_nonzero(labelled.source == source.value)) for source in Source}
