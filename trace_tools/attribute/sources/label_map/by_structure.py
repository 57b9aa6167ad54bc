"""The `structure` source: events are assigned to nodes by kind, name, launch shape and the order that deps impose."""

from __future__ import annotations

import numpy as np

from trace_tools.util.arrays import Ints, run_starts, take

from ..match import Match, Source
from .placement import Budget, place
from .prepared import Candidate, Shown
from .resolve import resolve


def match_by_structure(
    shown: Shown, candidate: Candidate, budget: Budget, *, whole: bool, identified: bool
) -> Match | None:
    """With `whole`, the replay must show every node. Otherwise, unless the graph is `identified`, over half of them."""
    has_body = len(candidate.opaque) > 0
    least = candidate.size if whole else 0 if identified else candidate.size // 2 + 1
    if len(shown) < least or len(shown) > candidate.most and not has_body:
        return None
    classes = candidate.classes(shown.has_shapes)
    event_class = shown.classes(classes)
    known = event_class >= 0
    if not known.all() and not has_body:
        return None
    counts = np.bincount(event_class[known], minlength=len(classes.sizes))
    if np.minimum(counts, classes.sizes).sum() < least or not identified and not known.any():
        return None

    node_class = classes.of_node
    in_body = ~known
    extra = np.zeros(0, np.int64)
    if has_body:
        # A body may hold any kernel. Where a class has more events than nodes, each of them may be the body's.
        crowded = (counts > classes.sizes) | (not whole)
        in_body |= take(crowded.astype(np.int8), event_class, 0).astype(bool)
        extra = np.flatnonzero(take(crowded.astype(np.int8), node_class, 0))
    placed = np.flatnonzero(~in_body)
    slots = candidate.slots(doubled=not whole or bool((counts > classes.sizes).any()))
    slot_class = np.where(slots.visible, node_class[slots.node], -1)
    required = slots.visible & slots.first & whole & ~np.isin(slots.node, extra)
    later = run_starts(np.cumsum(shown.later, dtype=np.int64)[placed])
    candidates = place(slots, slot_class, required, event_class[placed], later, budget)
    if candidates is None:
        return None
    candidates = candidates.among(placed).with_any_of_class(extra, node_class, event_class)
    match = resolve(candidate, candidates, in_body, Source.STRUCTURE, partial=not whole)
    return None if whole and _sizes_disagree(shown, candidate, match.node) else match


def _sizes_disagree(shown: Shown, candidate: Candidate, node: Ints) -> bool:
    """Whether a copy has another node's size: then one copy gave two events and a lost one hides behind the count."""
    if candidate.most == candidate.size:
        return False
    expected = take(candidate.bytes, node)
    odd = (shown.bytes >= 0) & (expected >= 0) & (shown.bytes != expected)
    return bool(odd.any() and np.isin(shown.bytes[odd], candidate.bytes).any())
