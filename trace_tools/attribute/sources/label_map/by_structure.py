"""The `structure` source: events are assigned to nodes by kind, name, launch shape and the order that deps impose."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.label_map.placement import SearchBudget, place
from trace_tools.attribute.sources.label_map.prepared import PreparedGraph, ReplayEvents
from trace_tools.attribute.sources.label_map.resolve import resolve
from trace_tools.attribute.sources.match import Match, Source
from trace_tools.util.arrays import Bools, Ints, run_starts, take


def match_by_structure(
    events: ReplayEvents, graph: PreparedGraph, budget: SearchBudget, *, whole: bool, identified: bool
) -> Match | None:
    """With `whole`, the replay must show every node. Otherwise, unless the graph is `identified`, over half of them."""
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
    match = resolve(graph, candidates, in_body, Source.STRUCTURE, partial=not whole)
    return None if whole and _sizes_disagree(events, graph, match.node) else match


def _of_classes(chosen: Bools, classes: Ints) -> Bools:
    return take(chosen.astype(np.int8), classes, 0).astype(bool)


def _sizes_disagree(events: ReplayEvents, graph: PreparedGraph, node: Ints) -> bool:
    """Whether a copy has another node's size: then one copy gave two events and a lost one hides behind the count."""
    if graph.most_events == graph.size:
        return False
    expected = take(graph.bytes, node)
    odd = (events.bytes >= 0) & (expected >= 0) & (events.bytes != expected)
    return bool(odd.any() and np.isin(events.bytes[odd], graph.bytes).any())
