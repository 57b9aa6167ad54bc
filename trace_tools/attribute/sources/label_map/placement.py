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

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import getitem

import numpy as np

from trace_tools.attribute.sources.label_map.slots import Candidates, Slots
from trace_tools.util.arrays import Bools, Ints, groups, ints, run_starts, take


def place(
    slots: Slots, slot_class: Ints, required: Bools, event_class: Ints, starts_later: Bools, budget: SearchBudget
) -> Candidates | None:
    """The nodes that each event may have come from, or None if there is no assignment.

    Events are in start order, and `starts_later` is false for one that starts together with the one before.
    """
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


# For each slot, the run of events of its class that it can take. Narrowing never drops one that an assignment uses.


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


# A serial graph whose replay lost records: the events are a subsequence of the slots, which needs no search.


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


# Tries every assignment, within a budget. Assignments that have used up the same slots are followed as one.
#
# The events are taken in start order. A *state* says how far down each chain of slots the events so far have got. With
# two branches of equal kernels, `(2, 0)`, `(1, 1)` and `(0, 2)` are the states after two events, however they came
# about. A forward pass notes every move from state to state. A backward pass keeps the moves that lead to a full
# assignment.


_MAX_STATES = 5_000

#: How many slots of each chain are used up, and the slots taken so far by events that start together.
_State = tuple[tuple[int, ...], frozenset[int]]
_NONE: frozenset[int] = frozenset()


class Exhausted(Exception):
    """The search would take too long. The windows then stand as they are."""


class SearchBudget:
    """Steps of search that a trace may still take. It grows with the events, which keeps all matching linear."""

    def __init__(self) -> None:
        self.steps = 1_000_000

    def earn(self, events: int) -> None:
        self.steps = max(self.steps, 0) + 20 * events


def all_pairs(windows: SlotWindows, budget: SearchBudget) -> tuple[Ints, Ints] | None:
    """Each pair of an event and a slot that is part of some assignment, or None if there is no assignment."""
    takers, only = windows.takers()
    if (takers == 1).all() and (windows.tie_first == windows.tie_last).all() and windows.sure[only].all():
        return windows.events, only  # narrowing has already shown that this one respects the deps
    if not windows.slots.chains or budget.steps < len(windows.events) * len(windows.slots.chains.members):
        raise Exhausted
    walk = _Walk(windows, budget)
    rank = np.argsort(windows.events)
    settled = np.where(takers == 1, only, -1)[rank].tolist()
    closes_tie = (windows.tie_last == np.arange(len(rank))).tolist()
    tie_size = (windows.tie_last - windows.tie_first + 1).tolist()

    states: dict[_State, int] = {((0,) * len(walk.members), _NONE): 0}
    moves: list[list[tuple[int, int, int]]] = []  # for each event: from a state, by a slot, to a state
    for at, slot, closes, size in zip(rank.tolist(), settled, closes_tie, tie_size, strict=True):
        following: dict[_State, int] = {}
        moves.append([])
        for state, number in states.items():
            for option in [slot] if slot >= 0 else walk.options(state[0], at, size):
                if reached := walk.take(state, option, closes):
                    moves[-1].append((number, option, following.setdefault(reached, len(following))))
            if budget.steps < 0 or len(following) > _MAX_STATES:
                raise Exhausted
        states = following

    alive = {number for (used, _), number in states.items() if walk.sure_among(used) == walk.sure_count}
    if not alive:
        return None
    pairs: set[tuple[int, int]] = set()
    for event in range(len(moves) - 1, -1, -1):
        useful = [move for move in moves[event] if move[2] in alive]
        pairs.update((event, move[1]) for move in useful)
        alive = {move[0] for move in useful}
    return ints(pair[0] for pair in pairs), ints(pair[1] for pair in pairs)


class _Walk:
    """The moves that are open from a state. It works on lists, which Python indexes faster than arrays."""

    def __init__(self, windows: SlotWindows, budget: SearchBudget) -> None:
        chains = windows.slots.chains
        assert chains
        self._budget = budget
        self._clock = chains.clock
        self._chain, self._position = chains.chain.tolist(), chains.position.tolist()
        self._low, self._high, self._sure = windows.low.tolist(), windows.high.tolist(), windows.sure.tolist()
        self._sure_before = [[0, *np.cumsum(windows.sure[members]).tolist()] for members in chains.members]
        self.members: list[list[int]] = [members.tolist() for members in chains.members]
        self.sure_count = sum(self._sure)

    def sure_among(self, used: tuple[int, ...]) -> int:
        count: int = sum(map(getitem, self._sure_before, used))
        return count

    def options(self, used: tuple[int, ...], at: int, tie_size: int) -> list[int]:
        """The unused slots whose window holds `at`, as far down each chain as this tie can get past its sure slots."""
        found = []
        for members, start in zip(self.members, used, strict=True):
            passes, position = tie_size, start
            while passes and position < len(members):
                slot = members[position]
                if self._low[slot] <= at <= self._high[slot]:
                    found.append(slot)
                passes -= self._sure[slot]
                position += 1
            self._budget.steps -= position - start
        return found

    def take(self, state: _State, slot: int, closes_tie: bool) -> _State | None:
        """The state after an event takes `slot`. That uses up its ancestors: those without an event are lost."""
        used, tied = state
        self._budget.steps -= len(used) + len(tied)
        if slot in tied or self._position[slot] < used[self._chain[slot]]:
            return None
        if not closes_tie:
            return used, tied | {slot}
        reached, expected = used, self.sure_among(used)
        for taken in (*tied, slot):
            reached = tuple(map(max, reached, self._clock[taken].tolist()))
            expected += self._sure[taken]
        return (reached, _NONE) if self.sure_among(reached) == expected else None
