"""Which nodes can each event of a replay have come from?

A node has a *slot* for each event that it may give, and equal kernels are of one *class*. An *assignment* gives every
event a slot of its class, no slot twice, every required slot an event, and no slot an event that starts before that of
one of its ancestors. Take this graph, with two branches that begin with the same kernel:

    0 split -+- 1 gemm --- 2 relu
             +- 3 gemm

If the events start as `split gemm gemm relu`, there are two assignments, and each `gemm` is node 1 or node 3. If they
start as `split gemm relu gemm`, there is one: the first `gemm` must be node 1, as `relu` waits for that.

The answer is the union of all assignments or, where that would take too long, a superset of it. So the true node is
always among an event's candidates. Cheap methods come first, and most replays need only the first.
"""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.label_map.placement.candidates import Candidates
from trace_tools.attribute.sources.label_map.placement.narrow import SlotWindows
from trace_tools.attribute.sources.label_map.placement.search import Exhausted, SearchBudget, all_pairs
from trace_tools.attribute.sources.label_map.placement.serial import subsequence_windows
from trace_tools.attribute.sources.label_map.placement.slots import Slots
from trace_tools.util.arrays import Bools, Ints

__all__ = ["SearchBudget", "Candidates", "Slots", "place"]


def place(
    slots: Slots, slot_class: Ints, required: Bools, event_class: Ints, starts_later: Bools, budget: SearchBudget
) -> Candidates | None:
    """None if there is no assignment. Events are in start order, and `starts_later` is false for one that ties."""
    windows = SlotWindows(slots, slot_class, required, event_class, starts_later)
    if not windows.narrow_by_rank():
        return None
    if windows.is_one_to_one():  # a whole replay, in which deps order all equal kernels
        return windows.candidates(exact=True) if windows.respects_deps() else None
    is_serial = slots.chains and len(slots.chains.members) == 1
    if is_serial and not required.any():
        return windows.candidates(exact=True) if subsequence_windows(windows) else None
    if not windows.narrow_by_deps():
        return None
    try:
        pairs = all_pairs(windows, budget)
    except Exhausted:
        return windows.candidates(exact=False)
    if pairs is None:
        return None
    event, slot = pairs
    return Candidates(np.arange(len(event_class)), slots.node[slot], event, event)
