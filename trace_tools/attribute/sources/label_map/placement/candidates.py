"""The nodes that each event may have come from, held as a run of events per node so that it stays linear in size."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trace_tools.util.arrays import Ints

_UNSET = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Candidates:
    """`node[i]` may have given any of the events `events[low[i]]` to `events[high[i]]`."""

    events: Ints
    node: Ints
    low: Ints
    high: Ints
    #: False if some of these may belong to no assignment.
    exact: bool = True

    def among(self, events: Ints) -> Candidates:
        """The same, where the events that were placed are `events` of a longer list."""
        return replace(self, events=events[self.events])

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
