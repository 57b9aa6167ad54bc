"""Tries every assignment, within a budget. Assignments that have used up the same slots are followed as one.

The events are taken in start order. A *state* says how far down each chain of slots the events so far have got. With
two branches of equal kernels, `(2, 0)`, `(1, 1)` and `(0, 2)` are the states after two events, however they came about.
A forward pass notes every move from state to state. A backward pass keeps the moves that lead to a full assignment.
"""

from __future__ import annotations

from operator import getitem

import numpy as np

from trace_tools.attribute.sources.label_map.placement.narrow import SlotWindows
from trace_tools.util.arrays import Ints, ints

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
