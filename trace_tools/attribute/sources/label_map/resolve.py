"""From the nodes that each event may have come from to the label that it is proven to have."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.label_map.placement import Candidates
from trace_tools.attribute.sources.label_map.prepared import PreparedGraph
from trace_tools.attribute.sources.match import Match, Source, at_nodes
from trace_tools.model.paths import common_depth
from trace_tools.util.arrays import Bools, Ints, ints


def resolve(graph: PreparedGraph, candidates: Candidates, in_body: Bools, source: Source, partial: bool) -> Match:
    """Events marked `in_body` may also have come from the body of any of the graph's opaque nodes.

    No event's candidates are listed. With the paths sorted, the first and the last give their common ancestor.
    """
    scopes = graph.scopes
    has_body = bool(in_body.any())

    def extremes(values: Ints) -> tuple[Ints, Ints]:
        low, high = candidates.extremes(values, len(in_body))
        if has_body:
            low[in_body] = np.minimum(low[in_body], values[graph.opaque].min())
            high[in_body] = np.maximum(high[in_body], values[graph.opaque].max())
        return low, high

    first, last = extremes(np.arange(len(scopes.node_scope)))
    if (first == last).all() and not has_body:
        return at_nodes(scopes, first, source, partial)
    low, high = extremes(scopes.node_rank)
    always_backward, ever_backward = extremes(scopes.node_backward.astype(np.int64))
    scope = scopes.node_scope[first]
    doubtful = np.flatnonzero(low != high)
    cases, case_of = np.unique(np.stack((scope[doubtful], low[doubtful], high[doubtful])), axis=1, return_inverse=True)
    paths = scopes.sorted_paths
    ancestors = ints(scopes.ancestor(own, common_depth(paths[a], paths[b])) for own, a, b in cases.T.tolist())
    scope[doubtful] = ancestors[case_of.ravel()]
    ambiguous = (low != high) | (always_backward != ever_backward)
    return Match(
        scopes,
        scopes.graph.name,
        node=np.where((first == last) & ~in_body, first, -1).astype(np.int32),
        scope=scope,
        backward=always_backward.astype(bool),
        source=np.where(ambiguous, Source.AMBIGUOUS, source).astype(np.int8),
        partial=partial,
        warnings=("search_limit",) if ambiguous.any() and not candidates.exact else (),
    )


def around_all_nodes(graph: PreparedGraph) -> Match:
    """The match for one event that stands for a whole replay. It has the labels that hold all of the graph's work."""
    scopes = graph.scopes
    working = np.array([node.kind != "other" or node.opaque for node in graph.graph.nodes])
    rank = scopes.node_rank[working]
    depth = common_depth(scopes.sorted_paths[rank.min()], scopes.sorted_paths[rank.max()])
    scope = scopes.ancestor(int(scopes.node_scope[working][0]), depth)
    backward = scopes.node_backward[working].all(keepdims=True)
    source = np.array([Source.ID if scope >= 0 else Source.NONE], np.int8)
    return Match(scopes, scopes.graph.name, ints([-1]), ints([scope]), backward, source, partial=False)
