"""The places for events in a graph, which of them must come before which, and the nodes that an event may be of."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from trace_tools.util.arrays import Bools, Ints, ints

#: Ancestry takes a number per slot and chain, so a graph wider than this goes without it.
MAX_CHAINS = 64


class SlotChains(NamedTuple):
    """The visible slots, split into chains in which each slot is an ancestor of the next.

    A chain is roughly a stream. A slot's ancestors in any chain are the first few of it, so one count per chain (a
    vector clock) says which slots come before it.
    """

    members: list[Ints]
    chain: Ints
    position: Ints
    #: `clock[slot, chain]` counts the members of the chain that are the slot or its ancestors.
    clock: Ints


class Slots:
    """A slot per event that a node may give, in creation order. A node that gives none has an invisible one."""

    def __init__(self, deps: Sequence[Sequence[int]], events: Sequence[int]) -> None:
        sizes = np.maximum(ints(events), 1)
        self.node: Ints = np.repeat(np.arange(len(sizes)), sizes)
        self.visible: Bools = np.repeat(ints(events) > 0, sizes)
        self.first: Bools = np.diff(self.node, prepend=-1) > 0
        self.deps: Sequence[Sequence[int]] = deps
        if len(self.node) > len(deps):
            last = (np.cumsum(sizes) - 1).tolist()
            owners = enumerate(zip(self.node.tolist(), self.first.tolist(), strict=True))
            self.deps = [[last[dep] for dep in deps[node]] if first else [slot - 1] for slot, (node, first) in owners]
        self._relatives: dict[bytes, tuple[Ints, Ints]] = {}

    def __len__(self) -> int:
        return len(self.node)

    @functools.cached_property
    def dependents(self) -> Sequence[Sequence[int]]:
        dependents: list[list[int]] = [[] for _ in self.deps]
        for slot, deps in enumerate(self.deps):
            for dep in deps:
                dependents[dep].append(slot)
        return dependents

    @functools.cached_property
    def chains(self) -> SlotChains | None:
        """A slot joins a chain of which it descends from every member, or begins one. None if that takes too many."""
        clocks: list[list[int]] = []
        chain_of: list[int] = []
        members: list[list[int]] = []
        for slot, (deps, visible) in enumerate(zip(self.deps, self.visible.tolist(), strict=True)):
            if len(deps) == 1:
                clock = clocks[deps[0]].copy()
            else:
                clock = list(map(max, zip_longest(*(clocks[dep] for dep in deps), fillvalue=0)))
            chain = -1
            if visible:
                for chain in (*(chain_of[dep] for dep in deps), *range(len(clock))):
                    if chain >= 0 and clock[chain] == len(members[chain]):
                        break
                else:
                    chain = len(members)
                    if chain == MAX_CHAINS:
                        return None
                    members.append([])
                    clock += [0] * (chain + 1 - len(clock))
                members[chain].append(slot)
                clock[chain] += 1
            clocks.append(clock)
            chain_of.append(chain)
        if not members:
            return None
        width = len(members)
        table = np.array([clock + [0] * (width - len(clock)) for clock in clocks], np.int32)
        chain_column = ints(chain_of)
        return SlotChains(list(map(ints, members)), chain_column, table[np.arange(len(table)), chain_column] - 1, table)

    @functools.cached_property
    def edges(self) -> tuple[Ints, Ints]:
        """Pairs of visible slots that imply all ancestry between visible slots."""
        assert self.chains
        sources, targets = [], []
        for own, members in enumerate(self.chains.members):
            clock = self.chains.clock[members]
            clock[:, own] -= 1
            row, chain = np.nonzero(np.diff(clock, axis=0, prepend=0))
            offsets = np.cumsum([0, *map(len, self.chains.members)])
            sources.append(offsets[chain] + clock[row, chain] - 1)
            targets.append(members[row])
        return np.concatenate(self.chains.members)[np.concatenate(sources)], np.concatenate(targets)

    def relatives(self, slot_class: Ints) -> tuple[Ints, Ints]:
        """How many slots of its own class are ancestors of each slot, and how many descendants; 0 where unknown."""
        key = slot_class.tobytes()
        if key not in self._relatives:
            self._relatives[key] = self._count_relatives(slot_class)
        return self._relatives[key]

    def _count_relatives(self, slot_class: Ints) -> tuple[Ints, Ints]:
        ancestors, descendants = np.zeros((2, len(self)), np.int64)
        if not (chains := self.chains):
            return ancestors, descendants
        # A chain's members are sorted by class and position, so two searches count those of a class in any span of it.
        base = slot_class * (len(self) + 1)
        for number, members in enumerate(chains.members):
            keys = np.sort(base[members] + np.arange(len(members)))
            first_descendant = np.zeros(len(self), np.int64)
            for other, slots in enumerate(chains.members):
                first_descendant[slots] = np.searchsorted(chains.clock[members, other], np.arange(len(slots)), "right")
            ancestors += np.searchsorted(keys, base + chains.clock[:, number]) - np.searchsorted(keys, base)
            descendants += np.searchsorted(keys, base + len(members)) - np.searchsorted(keys, base + first_descendant)
        return ancestors - 1, descendants - 1  # each slot counted itself


_UNSET = np.iinfo(np.int64).max


class Candidates(NamedTuple):
    """`node[i]` may have given any of the events `events[low[i]]` to `events[high[i]]`."""

    events: Ints
    node: Ints
    low: Ints
    high: Ints
    #: False if some of these may belong to no assignment.
    exact: bool = True

    def among(self, events: Ints) -> Candidates:
        """The same, where the events that were placed are `events` of a longer list."""
        return self._replace(events=events[self.events])

    def with_any_of_class(self, nodes: Ints, node_class: Ints, event_class: Ints) -> Candidates:
        """The same, where each of `nodes` may also have given any event of its class."""
        if not len(nodes):
            return self
        order = np.argsort(event_class, kind="stable")
        low = np.searchsorted(event_class[order], node_class[nodes], "left") + len(self.events)
        high = np.searchsorted(event_class[order], node_class[nodes], "right") + len(self.events) - 1
        some = low <= high
        pairs = ((self.events, order), (self.node, nodes[some]), (self.low, low[some]), (self.high, high[some]))
        events, node, low, high = (np.concatenate(pair) for pair in pairs)
        return Candidates(events, node, low, high, self.exact)

    def extremes(self, values: Ints, count: int) -> tuple[Ints, Ints]:
        """For each of `count` events, the least and the greatest of its candidates' `values`."""
        return self._least(values[self.node], count), -self._least(-values[self.node], count)

    def _least(self, values: Ints, count: int) -> Ints:
        # Writing each node's value over its whole run would be quadratic. Instead two blocks, a power of two long,
        # cover each run: events 3 to 8 are 3-6 and 5-8. Each round halves the longer blocks, and adds ones that size.
        level = np.frexp(self.high - self.low + 1)[1] - 1
        least = np.full(len(self.events), _UNSET)
        for power in range(int(level.max(initial=0)), -1, -1):
            size = 1 << power
            least[size:] = np.minimum(least[size:], least[:-size])
            chosen = level == power
            np.minimum.at(least, self.low[chosen], values[chosen])
            np.minimum.at(least, self.high[chosen] - size + 1, values[chosen])
        result = np.full(count, _UNSET)
        np.minimum.at(result, self.events, least)
        return result
