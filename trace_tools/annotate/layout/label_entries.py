"""One tree of every entry into a label: the ranges around launches, each replay, and each scope of each replay.

A label that is entered twice has two entries, and so two spans. Two replays of one graph inside the range `serve`:

    0 serve
    ├ 1 decode (replay 0) ─ 3 attention, 4 mlp
    └ 2 decode (replay 1) ─ 5 attention, 6 mlp
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trace_tools.annotate.scene import Scene, chained, renumbered
from trace_tools.annotate.shown import ShownProcess
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.compose import repeated_scopes, scope_paths
from trace_tools.attribute.sources.match import Match, Scopes
from trace_tools.model.paths import ROOT, Paths, join
from trace_tools.util.arrays import Ints, ints, take


class SpanTitle(NamedTuple):
    """What the spans of a label, or of a graph's replays, have in common."""

    name: str
    args: dict[str, object]
    meta: dict[str, Any] | None = None
    #: Whether forward and backward work share one span.
    undivided: bool = False


@dataclass(frozen=True)
class EntryTree:
    # A row per entry.
    parent: Ints
    depth: Ints
    #: Indexes `titles`.
    title: Ints
    titles: list[SpanTitle]
    #: The entries that are replays, in rising order, and the number that each has in its process.
    replays: Ints
    replay_number: Ints
    #: For each GPU event, its innermost entry, or -1.
    of_event: Ints
    #: The same for each band. A band's spans are entries outside the tree.
    bands: dict[str, Ints]


def find_entries(scene: Scene) -> EntryTree:
    trees = [_entries_of(process) for process in scene.processes]
    sizes = [len(tree.parent) for tree in trees]

    def band(name: str) -> Ints:
        return renumbered([tree.bands.get(name, np.full(len(tree.of_event), -1, np.int8)) for tree in trees], sizes)

    return EntryTree(
        parent=renumbered([tree.parent for tree in trees], sizes),
        depth=chained([tree.depth for tree in trees]),
        title=renumbered([tree.title for tree in trees], [len(tree.titles) for tree in trees]),
        titles=[title for tree in trees for title in tree.titles],
        replays=renumbered([tree.replays for tree in trees], sizes),
        replay_number=chained([tree.replay_number for tree in trees]),
        of_event=renumbered([tree.of_event for tree in trees], sizes),
        bands={name: band(name) for name in dict.fromkeys(name for tree in trees for name in tree.bands)},
    )


class _Titles:
    def __init__(self, paths: Paths) -> None:
        self.table: list[SpanTitle] = []
        self._paths = paths
        self._numbers: dict[tuple[object, ...], int] = {}

    def of_label(self, name: str, path: int, meta: dict[str, Any] | None) -> int:
        number = self._numbers.setdefault((name, path, id(meta)), len(self.table))
        if number == len(self.table):
            self.table.append(SpanTitle(name, {"path": join(self._paths.parts[path])}, meta))
        return number

    def of_replay(self, graph: str, partial: bool, meta: dict[str, Any] | None) -> int:
        number = self._numbers.setdefault((graph, None, id(meta), partial), len(self.table))
        if number == len(self.table):
            self.table.append(SpanTitle(graph, {"graph": graph} | ({"partial": True} if partial else {}), meta, True))
        return number


class _Rows:
    """The columns of the tree while it grows."""

    def __init__(self) -> None:
        self.count = 0
        self._parts: list[tuple[Ints, Ints, Ints]] = []

    def add(self, parent: Ints, depth: Ints, title: Ints) -> int:
        """Returns the first of the new entries."""
        self._parts.append((parent.astype(np.int32), depth.astype(np.int16), title.astype(np.int32)))
        self.count += len(parent)
        return self.count - len(parent)

    def columns(self) -> tuple[Ints, Ints, Ints]:
        parent, depth, title = map(np.concatenate, zip(*self._parts, strict=True))
        return parent, depth, title


def _entries_of(process: ShownProcess) -> EntryTree:
    labelled = process.labelled
    launches, replays, paths = labelled.launches, labelled.replays, labelled.paths
    ranges, range_of_launch = labelled.launch_ranges.entries, labelled.launch_ranges.entry
    titles, rows = _Titles(paths), _Rows()

    title = [titles.of_label(each.name, path, each.meta) for each, path in zip(ranges.range, ranges.path, strict=True)]
    rows.add(ints(ranges.parent), ints(len(paths.parts[path]) - 1 for path in ranges.path), ints(title))

    around = range_of_launch[replays.launch]
    prefixes = take(ints(ranges.path), around, ROOT).tolist()
    title = []
    for match, graph, partial in zip(replays.match, replays.graph.tolist(), replays.partial.tolist(), strict=True):
        meta = match.scopes.graph.meta if match and match.name is not None else None
        title.append(titles.of_replay(replays.names[graph], partial, meta))
    numbers = np.arange(len(replays))
    replay_entries = rows.add(around, ints(len(paths.parts[path]) for path in prefixes), ints(title)) + numbers

    innermost = range_of_launch.astype(np.int32)
    innermost[replays.launch] = replay_entries
    of_event = launches.per_event(innermost)
    _add_scopes(labelled, prefixes, replay_entries, titles, rows, of_event)

    bands = {}
    for name, band in process.bands.items():
        outside = np.full(len(band.title), -1)
        first = rows.add(outside, outside, band.title + len(titles.table))
        titles.table += [SpanTitle(text, args, None, True) for text, args in band.titles]
        bands[name] = np.where(band.of_event < 0, -1, band.of_event.astype(np.int32) + first)
    return EntryTree(*rows.columns(), titles.table, replay_entries, numbers, of_event, bands)


def _add_scopes(
    labelled: LabelledTrace, prefixes: list[int], replay_entries: Ints, titles: _Titles, rows: _Rows, of_event: Ints
) -> None:
    """Gives each replay a copy of its graph's tree of scopes, and moves its events in `of_event` down into that."""
    replays = labelled.replays
    alike: dict[tuple[Match, int], list[int]] = defaultdict(list)
    for number, (match, prefix) in enumerate(zip(replays.match, prefixes, strict=True)):
        if match:
            alike[match, prefix].append(number)
    trees: dict[tuple[Scopes, int], _ScopeTree] = {}
    for (match, prefix), numbers in alike.items():
        if (tree := trees.get((match.scopes, prefix))) is None:
            tree = trees[match.scopes, prefix] = _scope_tree(match.scopes, prefix, labelled.paths, titles)
        # Below, a row is a replay, and a column is a scope or an event of it.
        replay = replay_entries[numbers][:, None]
        first = rows.count + len(tree.parent) * np.arange(len(numbers))[:, None]
        parent = np.where(tree.parent < 0, replay, first + tree.parent)
        rows.add(parent.ravel(), np.tile(tree.depth, len(numbers)), np.tile(tree.title, len(numbers)))
        scope = tree.of_scope[match.scope]
        events = labelled.launches.first[replays.launch[numbers]][:, None] + np.arange(len(scope))
        of_event[events] = np.where(scope < 0, replay, first + scope)


class _ScopeTree(NamedTuple):
    """The scopes that a replay shows, numbered anew. -1 is the replay itself."""

    parent: Ints
    depth: Ints
    title: Ints
    of_scope: Ints


def _scope_tree(scopes: Scopes, prefix: int, paths: Paths, titles: _Titles) -> _ScopeTree:
    repeated = repeated_scopes(scopes, paths.parts[prefix])
    path = scope_paths(scopes, prefix, paths).tolist()
    of_scope = [-1] * len(path)
    parent, depth, title = [], [], []
    for index, scope in enumerate(scopes.graph.scopes):
        of_scope[index] = of_scope[scopes.parent[index]]
        if scopes.path[index] and index not in repeated:
            parent.append(of_scope[index])
            depth.append(len(paths.parts[path[index]]))
            title.append(titles.of_label(scope.name, path[index], scope.meta))
            of_scope[index] = len(parent) - 1
    return _ScopeTree(ints(parent), np.array(depth, np.int16), np.array(title, np.int32), ints(of_scope))
