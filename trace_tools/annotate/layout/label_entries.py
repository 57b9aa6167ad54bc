"""One tree of every entry into a label: the ranges around launches, each replay, and each scope of each replay."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.compose import repeated_scopes, scope_paths
from trace_tools.attribute.sources.match import Match, Scopes
from trace_tools.model.paths import ROOT, Paths
from trace_tools.util.arrays import Ints, ints, take


class Title(NamedTuple):
    """What the spans of a label, or of a graph's replays, have in common."""

    name: str
    path: int
    meta: dict[str, Any] | None
    is_replay: bool = False
    partial: bool = False


@dataclass(frozen=True)
class Nodes:
    parent: Ints
    depth: Ints
    #: Indexes `titles`.
    title: Ints
    titles: list[Title]
    #: Replay N is the node `first_replay + N`.
    first_replay: int
    #: The innermost node of each GPU event, or -1.
    of_event: Ints


class _Titles:
    def __init__(self) -> None:
        self.table: list[Title] = []
        self._numbers: dict[tuple[object, ...], int] = {}

    def number(self, name: str, path: int, meta: dict[str, Any] | None, *replay: bool) -> int:
        number = self._numbers.setdefault((name, path, id(meta), replay), len(self.table))
        if number == len(self.table):
            self.table.append(Title(name, path, meta, *replay))
        return number


def find_nodes(labelled: LabelledTrace) -> Nodes:
    launches, replays, paths = labelled.launches, labelled.replays, labelled.paths
    entries, entry = labelled.surroundings.entries, labelled.surroundings.entry
    titles = _Titles()
    first_replay = len(entries.parent)
    prefix = take(ints(entries.path), entry[replays.launch], ROOT).tolist()

    title = [titles.number(r.name, path, r.meta) for r, path in zip(entries.range, entries.path, strict=True)]
    alike: dict[tuple[Match, int], list[int]] = defaultdict(list)
    columns = zip(replays.match, replays.graph.tolist(), prefix, replays.partial.tolist(), strict=True)
    for number, (match, graph, path, partial) in enumerate(columns):
        meta = match.scopes.graph.meta if match and match.name is not None else None
        title.append(titles.number(replays.names[graph], path, meta, True, partial))
        if match:
            alike[match, path].append(number)
    parts = [(np.append(ints(entries.parent), entry[replays.launch]), ints(title))]
    depths = [ints(len(paths.parts[path]) - 1 for path in entries.path), ints(len(paths.parts[p]) for p in prefix)]

    innermost = entry.astype(np.int32)
    innermost[replays.launch] = first_replay + np.arange(len(replays))
    of_event = launches.per_event(innermost)
    count = len(title)
    trees: dict[tuple[Scopes, int], _ScopeTree] = {}
    for (match, path), numbers in alike.items():
        if (tree := trees.get((match.scopes, path))) is None:
            tree = trees[match.scopes, path] = _scope_tree(match.scopes, path, paths, titles)
        replay = first_replay + ints(numbers)[:, None]
        first = count + len(tree.parent) * np.arange(len(numbers))[:, None]
        parent = np.where(tree.parent < 0, replay, first + tree.parent).astype(np.int32)
        parts.append((parent.ravel(), np.tile(tree.title, len(numbers))))
        depths.append(np.tile(tree.depth, len(numbers)))
        own = tree.of_scope[match.scope]
        rows = launches.first[replays.launch[numbers]][:, None] + np.arange(len(own))
        of_event[rows] = np.where(own < 0, replay, first + own)
        count += parent.size
    parent, title_of = (np.concatenate(column, dtype=np.int32) for column in zip(*parts, strict=True))
    return Nodes(parent, np.concatenate(depths, dtype=np.int16), title_of, titles.table, first_replay, of_event)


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
            title.append(titles.number(scope.name, path[index], scope.meta))
            of_scope[index] = len(parent) - 1
    return _ScopeTree(ints(parent), np.array(depth, np.int16), np.array(title, np.int32), ints(of_scope))
