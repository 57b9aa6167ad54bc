"""Finds what repeats in the order of a trace's launches. `loop` then judges which repetition is the loop of steps.

Something that happens once in each turn of a loop is an *anchor*: a kernel, a replay, an op, a range or a wait.
Cutting the launches at each of its occurrences gives turns of about equal length. With a letter for each kernel:

    x y E a b a b a b H E a b a b a b H E a c a b a b H z
        ^               ^               ^                   E cuts three turns of 8 launches
          ^   ^   ^       ^   ^   ^       ^   ^   ^         a cuts nine: seven of 2 launches, and two of 4

Only the anchor has to recur exactly, so turns may differ, as the third does here. Names are counted in one pass, and
only a few dozen are then tried as anchors, so the whole search is linear in the size of the trace.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.steps.work import LaunchWork, plain_name
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.trace import CpuEvents, Role
from trace_tools.util.arrays import Bools, Interner, Ints, run_starts

#: Turns are alike if their numbers of GPU events are within this factor: a library may add a kernel to every product.
ALIKE = 1.34
#: Of each source of anchors, so many different counts are tried, the lowest first, and so many names for each count.
_COUNTS_TRIED, _NAMES_PER_COUNT = 24, 2
#: An anchor may also occur several times in each turn, up to this many.
_MOST_PER_TURN = 32
_NUMBER = re.compile(r"\d+")


class LaunchOrder:
    """The launches in the order in which the program made them. A *place* is an index into that order."""

    def __init__(self, work: LaunchWork) -> None:
        launches, gpu = work.launches, work.trace.gpu
        recorded = np.flatnonzero(launches.call >= 0)
        #: False for a trace of the GPU alone. Its launches are in the order in which they began to run.
        self.has_calls = _has_most_calls(launches, gpu.start[launches.first])
        time = launches.time if self.has_calls else gpu.start[launches.first]
        rows = recorded if self.has_calls else np.arange(len(launches))
        self.launch: Ints = rows[np.argsort(time[rows], kind="stable")].astype(np.int32)
        self.time: Ints = time[self.launch]
        self.symbol: Ints = work.symbol[self.launch]
        #: Before each place, and after the last: how many GPU events were launched, and their summed duration.
        self.events_before = np.append(0, np.cumsum(launches.count[self.launch], dtype=np.int64))
        self.time_before = np.append(0, np.cumsum(work.duration[self.launch]))
        self._launches_work = np.zeros(len(work.trace.threads) + 1, bool)
        self._launches_work[launches.thread] = self.has_calls

    def __len__(self) -> int:
        return len(self.launch)

    def on_launching_threads(self, events: CpuEvents) -> Bools:
        """Other threads, such as a logger's, keep a rhythm of their own."""
        chosen: Bools = self._launches_work[events.thread]
        return chosen

    def places_after(self, times: Ints) -> Ints:
        """The distinct places of the first launch after each time."""
        places = np.searchsorted(self.time, np.sort(times))
        return places[run_starts(places)]

    def places_at(self, events: CpuEvents) -> Ints:
        return self.places_after(events.start[self.on_launching_threads(events)])


def _has_most_calls(launches: Launches, start: Ints) -> bool:
    """Work that was launched before the trace began does not count."""
    has_call = launches.call >= 0
    return bool(has_call.any() and 2 * has_call.sum() >= np.count_nonzero(start >= start[has_call].min()))


class Turns(NamedTuple):
    """A repetition: the launches, cut into turns."""

    #: The place at which each turn begins, and at which the last one ends.
    edges: Ints
    #: For each turn, whether it is about as long as most.
    alike: Bools
    #: The number of GPU events in a usual turn.
    size: int
    #: The share of the trace that is in like turns: of its events or of their time, whichever is more.
    coverage: float
    #: How many launches lie between the anchor and the nearest edge of its turn.
    offset: int

    def holds(self, places: Ints) -> Bools:
        """For each turn, whether one of the sorted `places` is in it."""
        held: Bools = np.diff(np.searchsorted(places, self.edges)) > 0
        return held


def repetitions(work: LaunchWork, order: LaunchOrder, more_anchors: list[Ints]) -> Iterator[Turns]:
    """Each distinct cut that an anchor gives. Each of `more_anchors` is a sorted column of places."""
    found: set[int] = set()
    for anchor in itertools.chain(more_anchors, _anchors(work, order)):
        for stride in {1, _occurrences_per_turn(anchor, order)}:
            cut = cut_at(anchor[::stride], order) if len(anchor) > stride else None
            if cut and (key := hash(cut.edges.tobytes())) not in found:
                found.add(key)
                yield cut


def _anchors(work: LaunchWork, order: LaunchOrder) -> Iterator[Ints]:
    for symbol in _rarest(order.symbol):
        yield np.flatnonzero(order.symbol == symbol)
    trace = work.trace
    for role in (Role.RANGE, Role.LABEL, Role.MODULE, Role.SYNC, Role.OP):
        events = trace.cpu[role]
        chosen = order.on_launching_threads(events)
        names, start = events.name[chosen], events.start[chosen]
        if role in (Role.RANGE, Role.LABEL):  # as in `iteration 17`
            distinct, names = np.unique(names, return_inverse=True)
            texts = (_NUMBER.sub("#", plain_name(trace.names[name])) for name in distinct.tolist())
            names = Interner[str]().numbers(texts)[names]
        for name in _rarest(names):
            yield order.places_after(start[names == name])


def _rarest(names: Ints) -> Iterator[int]:
    """The names that are worth a try. What happens once per step is rarer than anything in a layer."""
    counts = np.bincount(names)
    for count in np.unique(counts[counts > 1])[:_COUNTS_TRIED].tolist():
        yield from np.flatnonzero(counts == count)[:_NAMES_PER_COUNT].tolist()


def _occurrences_per_turn(places: Ints, order: LaunchOrder) -> int:
    """The period of the distances between `places`: 3 for the distances 2, 2, 9, 2, 2, 9, 2, 2. Else 1."""
    distances = np.diff(order.events_before[places[:4096]])
    for period in range(1, min(_MOST_PER_TURN, len(distances) // 2) + 1):
        if np.count_nonzero(distances[period:] != distances[:-period]) <= len(distances) // (10 * period):
            return period
    return 1


def cut_at(places: Ints, order: LaunchOrder) -> Turns | None:
    """The turns that begin at `places`, moved back to where the first turn begins. None if fewer than two are whole."""
    before = _launches_before_anchor(places, order)
    after = int(places[1] - places[0]) - before
    # Count from the nearer anchor, so that a launch more or fewer is unlikely to move the edge between two turns.
    starts = places - before if before <= after else np.append(places[0] - before, places + after)
    if len(starts := starts[starts < len(order)]) < 2:
        return None
    sizes = np.diff(order.events_before[starts])
    usual = int(np.argsort(sizes, kind="stable")[(len(sizes) - 1) // 2])
    size = int(sizes[usual])
    # Nothing marks the end of the last turn. It is as long as the last one that was like it, or it was cut off.
    latest = int(np.flatnonzero(_alike(sizes, size))[-1])
    end = starts[-1] + starts[latest + 1] - starts[latest]
    remaining = order.events_before[-1] - order.events_before[starts[-1]]
    if remaining * ALIKE < size:
        edges = np.append(starts, len(order)) if remaining in sizes else starts
    else:
        edges = np.append(starts, min(end, len(order)))
    alike = _alike(np.diff(order.events_before[edges]), size)
    if len(alike) < 2:
        return None
    shares = (
        np.diff(before[edges])[alike].sum() / max(before[-1], 1) for before in (order.events_before, order.time_before)
    )
    return Turns(edges, alike, size, float(max(shares)), min(before, after))


def _alike(sizes: Ints, size: int) -> Bools:
    alike: Bools = (sizes <= size * ALIKE) & (sizes * ALIKE >= size)
    return alike


def _launches_before_anchor(places: Ints, order: LaunchOrder) -> int:
    """How far into its turn the anchor comes: as far back as the first turn resembles the second.

    Before that lies the program's set-up, or the start of the trace.
    """
    first, second = int(places[0]), int(places[1])
    most = min(first, second - first)
    differs = np.flatnonzero(order.symbol[first - most : first] != order.symbol[second - most : second])
    return most - 1 - int(differs[-1]) if len(differs) else most
