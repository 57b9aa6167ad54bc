"""What every label source gives, which is the scope of each event of a replay, and how scopes become paths."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options, hidden_names
from trace_tools.model.labelmap import Graph
from trace_tools.model.paths import Path, Paths, common_depth
from trace_tools.util.arrays import Bools, Ints, ints


class LabelEvidence(enum.IntEnum):
    """What an event's label rests on. In lower case, these names are the keys of a summary's `sources`."""

    ID = 0
    STRUCTURE = 1
    ANNOTATION = 2
    BORROWED = 3
    RANGE = 4
    AMBIGUOUS = 5
    NONE = 6
    #: No label, but a place in a block that repeats.
    INFERRED = 7


class Scopes:
    """A graph's scopes as the options show them. Indexes are the graph's own; -1 is outside every scope."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph = graph
        hidden = hidden_names(options)
        #: The nearest shown ancestor of each scope, and the names from the outermost scope down to it.
        self.parent: list[int] = []
        self.path: list[Path] = [*[()] * len(graph.scopes), ()]
        shown = [*range(len(graph.scopes)), -1]
        for index, scope in enumerate(graph.scopes):
            parent = shown[-1 if scope.parent is None else scope.parent]
            self.parent.append(parent)
            if hidden(scope.name):
                shown[index] = parent
            else:
                self.path[index] = (*self.path[parent], scope.name)
        phases = [scope.phase for scope in graph.scopes]
        backward = [(n.phase or n.scope is not None and phases[n.scope]) == "backward" for n in graph.nodes]
        at_launch = options.backward == "launch"
        scopes = (n.launch_scope if at_launch and b else n.scope for n, b in zip(graph.nodes, backward, strict=True))
        self.node_scope: Ints = ints(shown[-1 if scope is None else scope] for scope in scopes).astype(np.int32)
        self.node_backward: Bools = np.array(backward, bool)

    def ancestor(self, scope: int, depth: int) -> int:
        while len(self.path[scope]) > depth:
            scope = self.parent[scope]
        return scope

    @functools.cached_property
    def sorted_paths(self) -> list[Path]:
        """In this order, the common ancestor of any set of paths is that of its first and its last."""
        return sorted(set(self.path))

    @functools.cached_property
    def node_rank(self) -> Ints:
        """The place of each node's path in `sorted_paths`."""
        rank = {path: index for index, path in enumerate(self.sorted_paths)}
        return ints(rank[path] for path in self.path)[self.node_scope]


class Match(NamedTuple):
    """How the events of a replay, in start order, sit in a graph. Equal replays share one."""

    scopes: Scopes
    #: The graph's name; None if several graphs fit and their names differ.
    name: str | None
    #: Each event's node, or -1 where that is not proven.
    node: Ints
    scope: Ints
    backward: Bools
    evidence: Ints
    partial: bool
    #: The codes of warnings to count once per replay.
    warnings: tuple[str, ...] = ()

    # A match is the key of what is cached about it. Its arrays cannot be hashed, so it goes by identity.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def at_nodes(scopes: Scopes, node: Ints, evidence: LabelEvidence, partial: bool) -> Match:
    """The match in which every event's node is known."""
    of_event = np.full(len(node), evidence, np.int8)
    scope, backward = scopes.node_scope[node], scopes.node_backward[node]
    return Match(scopes, scopes.graph.name, node.astype(np.int32), scope, backward, of_event, partial)


def agree(matches: Sequence[Match]) -> Match:
    """What several matches of one replay, each in another graph, have in common.

    An event that is `model/mlp` in one graph and `model/attention` in another is `model`, and ambiguous.
    """
    merged = matches[0]
    for other in matches[1:]:
        pairs, pair_of = np.unique(np.stack((merged.scope, other.scope)), axis=1, return_inverse=True)
        ours, theirs = merged.scopes, other.scopes
        shared = [(a, ours.path[a], theirs.path[b]) for a, b in pairs.T.tolist()]
        scope = ints(ours.ancestor(a, common_depth(one, two)) for a, one, two in shared)[pair_of.ravel()]
        differs = np.array([one != two for _, one, two in shared])[pair_of.ravel()]
        differs |= (merged.backward != other.backward) | (other.evidence == LabelEvidence.AMBIGUOUS)
        name = merged.name if merged.name == other.name else None
        doubt = ("ambiguous_graph",) if name is None or differs.any() else ()
        merged = merged._replace(
            name=name,
            node=merged.node if ours.graph.nodes == theirs.graph.nodes else np.full_like(merged.node, -1),
            scope=scope,
            backward=merged.backward & other.backward,
            evidence=np.where(differs, LabelEvidence.AMBIGUOUS, merged.evidence).astype(np.int8),
            partial=merged.partial or other.partial,
            warnings=tuple(dict.fromkeys(merged.warnings + other.warnings + doubt)),
        )
    return merged


def repeated_scopes(scopes: Scopes, around: tuple[str, ...]) -> set[int]:
    """The `outer` scopes that are also among the ranges `around` a replay, and so must not appear again.

    If capture and replay both happen inside `label("engine")`, the path is `engine/mlp`, not `engine/engine/mlp`.
    """
    repeated = set()
    used = {-1: 0}  # how many of the ranges a scope and its ancestors have used up
    for index, scope in enumerate(scopes.graph.scopes):
        parent = scopes.parent[index]
        if scope.outer and parent in used:
            used[index] = used[parent]
            if scope.name in around[used[parent] :]:
                used[index] = around.index(scope.name, used[parent]) + 1
                repeated.add(index)
    return repeated


def scope_paths(scopes: Scopes, prefix: int, paths: Paths) -> Ints:
    """The path of each scope in a replay under the path `prefix`, and last, for index -1, `prefix` itself."""
    repeated = repeated_scopes(scopes, paths.parts[prefix])
    numbers = [prefix] * (len(scopes.parent) + 1)
    for index, (parent, path) in enumerate(zip(scopes.parent, scopes.path, strict=False)):
        numbers[index] = paths.child(numbers[parent], path[-1]) if path and index not in repeated else numbers[parent]
    return np.array(numbers, np.int32)
