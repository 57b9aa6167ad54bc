"""For each slot, the run of events of its class that it can take. Narrowing never drops one that an assignment uses."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence

import numpy as np

from trace_tools.attribute.sources.label_map.placement.candidates import Candidates
from trace_tools.attribute.sources.label_map.placement.slots import Slots
from trace_tools.util.arrays import Bools, Ints, run_starts, take

#: Narrowing may go on gaining for many rounds. What so many leave open is for the search.
_ROUNDS = 3


class SlotWindows:
    """`events` lists the events by class, then by start. A slot's window is `events[low]` to `events[high]`."""

    def __init__(self, slots: Slots, slot_class: Ints, required: Bools, event_class: Ints, starts_later: Bools) -> None:
        self.slots = slots
        self.slot_class = slot_class
        self.event_class = event_class
        self.events: Ints = np.argsort(event_class, kind="stable")
        #: Events that start together may have run in any order. These are the first and last of each event's tie.
        self.tie_first, self.tie_last = _runs(starts_later)
        #: The slots that take an event in every assignment.
        self.sure: Bools = required.copy()
        self.low: Ints = np.zeros(len(slots), np.int64)
        self.high: Ints = np.full(len(slots), -1, np.int64)

    def narrow_by_rank(self) -> bool:
        """A slot with `a` ancestors in a class that lost `n` events has at least `a - n` of that class before it.

        The third of five `gemm` nodes in a row takes the third `gemm` event; with one lost, the second or the third.
        False if no assignment is left, as for the other methods that narrow.
        """
        visible = self.slots.visible
        sizes = np.bincount(self.slot_class[visible])
        counts = np.bincount(self.event_class, minlength=len(sizes))
        if len(counts) > len(sizes) or (counts > sizes).any():
            return False
        size, count, offset = (take(a, self.slot_class, 0) for a in (sizes, counts, np.cumsum(counts) - counts))
        ancestors, descendants = self.slots.relatives(self.slot_class)
        self.sure |= visible & (size == count)
        low = offset + np.maximum(ancestors - (size - count), 0)
        high = offset + np.minimum(size - 1 - descendants, count - 1)
        possible = visible & (low <= high)
        # Equal kernels that start together are interchangeable, so a window holds all of them or none.
        first, last = _runs(run_starts(self.event_class[self.events]) | run_starts(self.tie_first[self.events]))
        self.low[possible], self.high[possible] = first[low[possible]], last[high[possible]]
        return not (self.sure & ~possible).any()

    def is_one_to_one(self) -> bool:
        """Whether no event is lost, and each slot has only one that it can take."""
        visible = self.slots.visible
        whole = bool(self.slots.chains) and np.count_nonzero(visible) == len(self.events)
        return whole and bool((self.low == self.high)[visible].all())

    def respects_deps(self) -> bool:
        """Whether in that one assignment no event starts before one that it depends on."""
        source, target = self.slots.edges
        began = self.tie_first[self.events[self.low]]
        return bool((began[source] <= began[target]).all())

    def narrow_by_deps(self) -> bool:
        """A slot's event is after the earliest that its sure ancestors can take, and likewise before descendants'."""
        count, end = len(self.slots), len(self.events) - 1
        first, last = self.tie_first[self.events], self.tie_last[self.events]
        for _ in range(_ROUNDS):
            sure = self.sure.tolist()
            self.low = _push(range(count), self.slots.deps, self.low, self.high, sure, first, last)
            # The same pass over the graph and the events, both reversed, lowers each `high`.
            mirrored = (end - self.high, end - self.low, sure, (end - last)[::-1], (end - first)[::-1])
            self.high = end - _push(range(count - 1, -1, -1), self.slots.dependents, *mirrored)
            takers, only = self.takers()
            if (self.sure & (self.low > self.high)).any() or not takers.all():
                return False
            # An event that only one slot can take settles that slot, which may narrow others in turn.
            at = np.flatnonzero(takers == 1)
            settled = only[at]
            if len(np.unique(settled)) < len(settled):
                return False
            if (self.sure[settled] & (self.low[settled] == self.high[settled])).all():
                break
            self.sure[settled], self.low[settled], self.high[settled] = True, at, at
        return bool(self.takers()[0].all())

    def takers(self) -> tuple[Ints, Ints]:
        """For each of `events`, how many slots can take it, and the sum of those slots: the slot, where it is one."""
        slots = np.flatnonzero(self.low <= self.high)
        steps = np.zeros((2, len(self.events) + 1), np.int64)
        for row, weight in zip(steps, (np.ones_like(slots), slots), strict=True):
            np.add.at(row, self.low[slots], weight)
            np.subtract.at(row, self.high[slots] + 1, weight)
        count, total = np.cumsum(steps, axis=1)[:, :-1]
        return count, total

    def candidates(self, exact: bool) -> Candidates:
        some = self.low <= self.high
        return Candidates(self.events, self.slots.node[some], self.low[some], self.high[some], exact)


def _runs(starts: Bools) -> tuple[Ints, Ints]:
    """The first and the last row of the run that each row is in."""
    first = np.flatnonzero(starts)
    run = np.cumsum(starts) - 1
    return first[run], np.append(first[1:], len(starts))[run] - 1


def _push(
    order: Iterable[int],
    deps: Sequence[Sequence[int]],
    low: Ints,
    high: Ints,
    sure: list[bool],
    first: Ints,
    last: Ints,
) -> Ints:
    """Raises each slot's `low` past the events that its sure ancestors need.

    `order` has ancestors first. `first` and `last` give, for each of `SlotWindows.events`, the ends of its tie in start
    order, which is how events of different classes compare.
    """
    lows, highs, firsts, lasts = low.tolist(), high.tolist(), first.tolist(), last.tolist()
    reached = [-1] * len(lows)  # the earliest place in start order by which a slot and its ancestors can all be done
    for slot in order:
        before = -1
        for dep in deps[slot]:
            if reached[dep] > before:
                before = reached[dep]
        at, end = lows[slot], highs[slot]
        if at <= end:
            if lasts[at] <= before:
                at = lows[slot] = bisect_right(lasts, before, at, end + 1)
            if sure[slot] and at <= end:
                before = firsts[at] if firsts[at] > before else before + 1
        reached[slot] = before
    return np.array(lows, np.int64)
