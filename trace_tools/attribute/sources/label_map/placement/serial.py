"""A serial graph whose replay lost records: the events are a subsequence of the slots, which needs no search."""

from __future__ import annotations

from bisect import bisect_right

import numpy as np

from trace_tools.attribute.sources.label_map.placement.narrow import SlotWindows
from trace_tools.util.arrays import Ints, groups, ints


def subsequence_windows(windows: SlotWindows) -> bool:
    """An event can take any slot of its class between those that it gets when all are packed left and packed right.

    slots          e a b a b h
    packed left    e a b     h
    packed right   e     a b h
    """
    count = len(windows.slots)
    earliest = _pack_left(windows.slot_class, windows.event_class, windows.tie_first)
    mirrored = _pack_left(windows.slot_class[::-1], windows.event_class[::-1], windows.tie_last[::-1])
    if earliest is None or mirrored is None:
        return False
    latest = (count - 1 - mirrored)[::-1]
    base = windows.event_class[windows.events] * count
    keys = windows.slot_class * count + np.arange(count)
    windows.low = np.searchsorted(base + latest[windows.events], keys, "left")
    windows.high = np.searchsorted(base + earliest[windows.events], keys, "right") - 1
    return True


def _pack_left(slot_class: Ints, event_class: Ints, tie: Ints) -> Ints | None:
    """The first slot that each event can take, given the events that start before it."""
    slots_of = {number: slots.tolist() for number, slots in groups(slot_class)}
    earliest = []
    before = reached = current = -1
    used: dict[int, int] = {}
    for number, group in zip(event_class.tolist(), tie.tolist(), strict=True):
        if group != current:
            current, before, used = group, reached, {}
        slots = slots_of[number]
        first = bisect_right(slots, before)
        used[number] = at = used.get(number, first - 1) + 1
        if at >= len(slots):
            return None
        earliest.append(slots[first])
        reached = max(reached, slots[at])
    return ints(earliest)
