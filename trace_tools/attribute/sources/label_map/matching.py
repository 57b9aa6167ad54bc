"""Matches one replay with one graph: by the node ids that the trace gives, or else by the graph's structure."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.label_map.placement import SearchBudget, place
from trace_tools.attribute.sources.label_map.prepared import PreparedGraph, ReplayEvents
from trace_tools.attribute.sources.label_map.slots import Candidates
from trace_tools.attribute.sources.match import LabelEvidence, Match, at_nodes
from trace_tools.model.paths import common_depth
from trace_tools.util.arrays import Bools, Ints, ints, run_starts, take


def match_by_id(events: ReplayEvents, graph: PreparedGraph, budget: SearchBudget) -> Match | None:
    """The match by the node ids that the trace gives, or None.

    Ids repeat across processes and runs, so they count only if the whole replay agrees with the nodes. The map has no
    ids for what is inside a child graph or a conditional node, so an event with an id that the map lacks is from such a
    body.
    """
    ids, nodes = graph.ids
    if not len(ids) or (events.node_id < 0).any():
        return None
    at = np.minimum(np.searchsorted(ids, events.node_id), len(ids) - 1)
    node = np.where(ids[at] == events.node_id, nodes[at], -1)
    in_body = (node < 0) | np.isin(node, graph.opaque)
    classes = graph.classes(shapes=False)
    if in_body.any() and not len(graph.opaque):
        could_be_seconds = np.isin(events.classes(classes)[in_body], classes.of_node[graph.may_double])
        if not could_be_seconds.all() or len(events) > graph.most_events:
            return None
    expected = take(classes.of_node, node)
    if ((expected != events.classes(classes)) | (expected < 0))[~in_body].any():
        return None
    uses = np.bincount(node[~in_body], minlength=len(classes.of_node))
    if (uses > 1 + graph.may_double).any():
        return None
    partial = bool(np.count_nonzero(uses) < graph.size)
    if not in_body.any():
        return at_nodes(graph.scopes, node, LabelEvidence.ID, partial)
    if not len(graph.opaque) or np.count_nonzero(classes.of_node[nodes] >= 0) < graph.size:
        return _with_the_rest_by_structure(events, graph, node, node >= 0, budget)
    known = np.flatnonzero(node >= 0)
    return resolve(
        graph, Candidates(np.arange(len(events)), node[known], known, known), node < 0, LabelEvidence.ID, partial
    )


def _with_the_rest_by_structure(
    events: ReplayEvents, graph: PreparedGraph, node: Ints, known: Bools, budget: SearchBudget
) -> Match | None:
    """The `known` events keep their ids. The others are second halves of copies, or are in bodies of both kinds.

    A child graph's kernels are in the map, and a conditional node's are not.
    """
    budget.earn(len(events))
    for whole in (True, False):
        if match := match_by_structure(events, graph, budget, whole=whole, identified=True):
            by_id = at_nodes(graph.scopes, node, LabelEvidence.ID, match.partial)
            return match._replace(
                node=np.where(known, by_id.node, match.node),
                scope=np.where(known, by_id.scope, match.scope),
                backward=np.where(known, by_id.backward, match.backward),
                evidence=np.where(known, by_id.evidence, match.evidence),
            )
    return None


def match_by_structure(
    events: ReplayEvents, graph: PreparedGraph, budget: SearchBudget, *, whole: bool, identified: bool
) -> Match | None:
    """The match by kind, name, launch shape and the order that the graph's dependencies impose, or None.

    With `whole`, the replay must show every node. Otherwise it must show over half of them, unless a marker or an id
    has `identified` the graph.
    """
    has_body = len(graph.opaque) > 0
    fewest_if_partial = 0 if identified else graph.size // 2 + 1
    fewest_events = graph.size if whole else fewest_if_partial
    if len(events) < fewest_events or len(events) > graph.most_events and not has_body:
        return None
    classes = graph.classes(events.has_shapes)
    node_class, event_class = classes.of_node, events.classes(classes)
    known = event_class >= 0
    if not known.all() and not has_body:
        return None
    counts = np.bincount(event_class[known], minlength=len(classes.sizes))
    if np.minimum(counts, classes.sizes).sum() < fewest_events or not identified and not known.any():
        return None

    # A conditional node's body may hold any kernel. Where a class has more events than nodes, or records may be lost,
    # each event of the class may be the body's or any of those nodes'. Such classes are set aside, and the rest placed.
    surplus = counts > classes.sizes
    set_aside = (surplus | (not whole)) & has_body
    in_body = ~known | _of_classes(set_aside, event_class)
    unplaced_nodes = np.flatnonzero(_of_classes(set_aside, node_class))
    placed = np.flatnonzero(~in_body)

    slots = graph.slots(doubled=not whole or bool(surplus.any()))
    slot_class = np.where(slots.visible, node_class[slots.node], -1)
    required = slots.visible & slots.first & whole & ~np.isin(slots.node, unplaced_nodes)
    starts_later = run_starts(np.cumsum(events.starts_later, dtype=np.int64)[placed])
    candidates = place(slots, slot_class, required, event_class[placed], starts_later, budget)
    if candidates is None:
        return None
    candidates = candidates.among(placed).with_any_of_class(unplaced_nodes, node_class, event_class)
    match = resolve(graph, candidates, in_body, LabelEvidence.STRUCTURE, partial=not whole)
    return None if whole and _sizes_disagree(events, graph, match.node) else match


def _of_classes(chosen: Bools, classes: Ints) -> Bools:
    return take(chosen.astype(np.int8), classes, 0).astype(bool)


def _sizes_disagree(events: ReplayEvents, graph: PreparedGraph, node: Ints) -> bool:
    """Whether a copy was matched with a node of another size, while its own size is that of some other node.

    The replay then only seems whole: one copy gave two events, and another's record was lost.
    """
    if graph.most_events == graph.size:
        return False
    expected = take(graph.bytes, node)
    odd = (events.bytes >= 0) & (expected >= 0) & (events.bytes != expected)
    return bool(odd.any() and np.isin(events.bytes[odd], graph.bytes).any())


def resolve(
    graph: PreparedGraph, candidates: Candidates, in_body: Bools, evidence: LabelEvidence, partial: bool
) -> Match:
    """The match in which each event has the deepest scope that all its candidate nodes are in.

    Events marked `in_body` may also have come from the body of any of the graph's opaque nodes. To stay linear, no
    event's candidates are listed: with the paths sorted, the first and the last give the common ancestor of all.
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
        return at_nodes(scopes, first, evidence, partial)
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
        evidence=np.where(ambiguous, LabelEvidence.AMBIGUOUS, evidence).astype(np.int8),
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
    evidence = np.array([LabelEvidence.ID if scope >= 0 else LabelEvidence.NONE], np.int8)
    return Match(scopes, scopes.graph.name, ints([-1]), ints([scope]), backward, evidence, partial=False)
