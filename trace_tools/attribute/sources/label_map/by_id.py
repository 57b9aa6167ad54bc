"""The `id` source: the trace names each event's node."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trace_tools.attribute.sources.label_map.by_structure import match_by_structure
from trace_tools.attribute.sources.label_map.placement import Candidates, SearchBudget
from trace_tools.attribute.sources.label_map.prepared import PreparedGraph, ReplayEvents
from trace_tools.attribute.sources.label_map.resolve import resolve
from trace_tools.attribute.sources.match import Match, Source, at_nodes
from trace_tools.util.arrays import Bools, Ints, take


def match_by_id(events: ReplayEvents, graph: PreparedGraph, budget: SearchBudget) -> Match | None:
    """Ids repeat across processes and runs, so they count only if the whole replay agrees with the nodes.

    The map has no ids for what is inside a child graph or a conditional node. An event with an id that the map lacks
    is from such a body.
    """
    ids, nodes = graph.ids
    if not len(ids) or (events.node_id < 0).any():
        return None
    at = np.minimum(np.searchsorted(ids, events.node_id), len(ids) - 1)
    node = np.where(ids[at] == events.node_id, nodes[at], -1)
    in_body = (node < 0) | np.isin(node, graph.opaque)
    if in_body.any() and not len(graph.opaque):
        return None
    classes = graph.classes(shapes=False)
    expected = take(classes.of_node, node)
    if ((expected != events.classes(classes)) | (expected < 0))[~in_body].any():
        return None
    uses = np.bincount(node[~in_body], minlength=len(classes.of_node))
    if (uses > 1 + graph.may_double).any():
        return None
    partial = bool(np.count_nonzero(uses) < graph.size)
    if not in_body.any():
        return at_nodes(graph.scopes, node, Source.ID, partial)
    if np.count_nonzero(classes.of_node[nodes] >= 0) < graph.size:
        return _with_bodies_by_structure(events, graph, node, node >= 0, budget)
    known = np.flatnonzero(node >= 0)
    return resolve(graph, Candidates(np.arange(len(events)), node[known], known, known), node < 0, Source.ID, partial)


def _with_bodies_by_structure(
    events: ReplayEvents, graph: PreparedGraph, node: Ints, known: Bools, budget: SearchBudget
) -> Match | None:
    """For a graph with both kinds of body. A child graph's kernels are in the map, and a conditional node's are not."""
    budget.earn(len(events))
    for whole in (True, False):
        if match := match_by_structure(events, graph, budget, whole=whole, identified=True):
            by_id = at_nodes(graph.scopes, node, Source.ID, match.partial)
            return replace(
                match,
                node=np.where(known, by_id.node, match.node),
                scope=np.where(known, by_id.scope, match.scope),
                backward=np.where(known, by_id.backward, match.backward),
                source=np.where(known, by_id.source, match.source),
            )
    return None
