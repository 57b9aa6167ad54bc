"""How many nodes a graph had at each moment of its capture, at a cost that does not grow with the graph.

The driver lists nodes in the order of their creation, so these counts tell which nodes were added in which label. It
also counts them on request, but does so by walking the whole graph. Asking at every label's edge would make a capture
quadratic, so we ask only while the graph is small.

After that we note the graph's newest nodes instead, and work the counts out from the final list. The newest node is at
the end of some stream. The driver names the end of each stream that we know. A stream that we do not know, such as the
one on which torch runs a collective, has branched off one of those, and is found by asking what depends on that end.

    main:   0 -> 1 ------> 3        At a look after node 2, the main stream ends in node 1. Node 2 depends on 1, and
    hidden:       `-> 2             nothing depends on 2. So the graph had at least 3 nodes. Node 3 depends on 1 too,
                                    and the driver did not name it, so it did not exist yet: there were exactly 3.

Where the next node depends on none that we asked about, we cannot tell whether it existed, and the count is a range.
"""

from __future__ import annotations

from typing import NamedTuple

from graphlabel._driver import CudaDriver, Listing, StreamCapture, StreamQuery
from graphlabel._torch_private import runtime

#: The size up to which the driver counts. PyTorch's developers measured 4 ns a node (pytorch/pytorch#184942), so here
#: a count costs about as much as asking for the newest nodes.
SMALL_GRAPH = 1000


class OutOfOrder(Exception):
    """The driver did not list the nodes in creation order, so counts say nothing about them."""


class NodeCounts(NamedTuple):
    """For each look, the graph had from `least` to `most` nodes. The two are equal unless a stream was hidden."""

    least: list[int]
    most: list[int]


class NodeCounter:
    """Call `look` at each moment of interest, and `counts` with the final list of nodes."""

    def __init__(self, driver: CudaDriver, stream: int, capture: StreamCapture) -> None:
        self._driver = driver
        self._id, self._graph = capture.id, capture.graph
        self._origin_handle = stream
        self._origin = driver.stream(stream)
        self._side_streams: dict[int, StreamQuery] = {}
        #: For each look: the driver's count, or the nodes whose dependents we asked for.
        self._looks: list[int | tuple[int, ...]] = []
        #: The looks at which a stream was in the capture and had no node to depend on yet.
        self._with_empty_stream: set[int] = set()
        #: The look at which we first saw each node, by its handle.
        self.first_seen: dict[int, int] = {}
        #: The number of dependents that a node had when we last listed them.
        self._dependents: dict[int, int] = {}
        #: Nodes that nothing depends on, and that end no stream of ours.
        self._loose_ends: list[int] = []
        self.is_small = True
        #: The graph is large, and we know of no stream in it but the one that began the capture.
        self._is_one_chain = False

    def capture_on(self, stream: StreamQuery) -> StreamCapture | None:
        """None if the stream is not in this capture, or if the capture has failed."""
        capture = self._driver.capture_on(stream)
        return capture if capture is not None and capture.id == self._id else None

    def follow(self, stream: int) -> None:
        """Asks this stream for its newest nodes at every look. It must outlive the capture."""
        if stream != self._origin_handle and stream not in self._side_streams:
            self._side_streams[stream] = self._driver.stream(stream)
            self._is_one_chain = False

    def look(self) -> bool:
        """Notes how far the graph has grown. False if the capture has failed, and its graph must not be touched."""
        number = len(self._looks)
        # A short cut for the usual case. `_ask_for_newest` would note the same.
        is_on_the_chain = self._is_one_chain and runtime.current_stream() == self._origin_handle
        if is_on_the_chain and (node := self._driver.last_node(self._origin, self._id)):
            self.first_seen.setdefault(node, number)
            self._looks.append((node,))
            return True
        capture = self.capture_on(self._origin)
        if capture is None:
            return False
        if self.is_small:
            count = self._driver.count(self._graph)
            for node in capture.frontier:
                self.first_seen.setdefault(node, number)
            self._looks.append(count)
            self.is_small = count < SMALL_GRAPH
        else:
            self._looks.append(self._ask_for_newest(capture, number))
        self._is_one_chain = not (self.is_small or self._side_streams or self._loose_ends)
        return True

    def _ask_for_newest(self, origin: StreamCapture, number: int) -> tuple[int, ...]:
        ends, current = origin.frontier, runtime.current_stream()
        if not ends:
            self._with_empty_stream.add(number)
        passing = [] if current == self._origin_handle else self._passing_ends(current, number)
        for stream in self._side_streams.values():
            ends = ends + self._ends_of(stream, number)
        asked = list(dict.fromkeys(ends + passing + self._loose_ends))
        first_seen, loose_ends = self.first_seen, []
        for node in asked:  # The list grows as we go down a branch.
            first_seen.setdefault(node, number)
            count = self._driver.count_dependents(node)
            if not count:
                if node not in ends:
                    loose_ends.append(node)
            elif count != self._dependents.get(node):
                self._dependents[node] = count
                for dependent in self._driver.dependents(node, count):
                    if dependent not in first_seen:
                        first_seen[dependent] = number
                        asked.append(dependent)
        self._loose_ends = loose_ends
        return tuple(asked)

    def _passing_ends(self, current: int, number: int) -> list[int]:
        """The ends of the current stream, if we do not follow it. The default stream, 0, is in no capture."""
        if not current or current in self._side_streams:
            return []
        return self._ends_of(self._driver.stream(current), number)

    def _ends_of(self, stream: StreamQuery, number: int) -> list[int]:
        capture = self.capture_on(stream)
        if capture is None:
            return []
        if not capture.frontier:
            self._with_empty_stream.add(number)
        return capture.frontier

    def counts(self, listing: Listing) -> NodeCounts:
        least = self._least(listing)
        most = least.copy()
        next_least = next_most = len(listing.deps)
        position_of, deps = listing.positions.__getitem__, listing.deps
        for number in reversed(range(len(least))):
            look, count = self._looks[number], least[number]
            if not isinstance(look, int) and not (look and count < len(deps) and position_of(look[0]) in deps[count]):
                asked = set(map(position_of, look))
                # Find the first node that we would have been told of, had it existed. Failing that, the next look's
                # limit holds for this one too.
                for candidate in range(count, min(next_least + 1, len(deps))):
                    if not asked.isdisjoint(deps[candidate]) if deps[candidate] else number in self._with_empty_stream:
                        count = candidate
                        break
                else:
                    count = next_most
            next_least, next_most = least[number], count
            most[number] = count
        return NodeCounts(least, most)

    def _least(self, listing: Listing) -> list[int]:
        """Also checks all that the looks can say about the order of the list."""
        positions, least, count = listing.positions, [], 0
        for look in self._looks:
            if isinstance(look, int):
                count = look
            else:
                for node in look:
                    if positions[node] >= count:
                        count = positions[node] + 1
            least.append(count)
        for node, number in self.first_seen.items():
            position = positions[node]
            if position >= least[number]:
                raise OutOfOrder
            if number and position < least[number - 1]:
                # It is listed as older than the look before. If it depends on a node that we asked about, it is not.
                before = self._looks[number - 1]
                if not isinstance(before, int) and any(positions[asked] in listing.deps[position] for asked in before):
                    raise OutOfOrder
        return least
