"""Which nodes can each event of a replay have come from?

An assignment gives every event a slot of its class, no slot twice, every required slot an event, and no slot an event
that starts before that of one of its ancestors. The answer here is the union of all assignments or, where that would
take too long, a superset of it. So the true node is always among an event's candidates.
"""

from __future__ import annotations

import numpy as np

from trace_tools.util.arrays import Bools, Ints

from .candidates import Candidates
from .narrow import SlotWindows
from .search import Exhausted, SearchBudget, all_pairs
from .serial import subsequence_windows
from .slots import Slots

__all__ = ["SearchBudget", "Candidates", "Slots", "place"]


def place(
    slots: Slots, slot_class: Ints, required: Bools, event_class: Ints, starts_later: Bools, budget: SearchBudget
) -> Candidates | None:
    """None if there is no assignment. Events are in start order, and `starts_later` is false for one that ties."""
    windows = SlotWindows(slots, slot_class, required, event_class, starts_later)
    if not windows.narrow_by_rank():
        return None
    if windows.is_one_to_one():
        return windows.candidates(exact=True) if windows.respects_deps() else None
    if slots.chains and len(slots.chains.members) == 1 and not required.any():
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
