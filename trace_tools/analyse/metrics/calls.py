"""How often each label was entered to do GPU work."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents, Metric
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.sources.match import Match, Scopes, scope_paths
from trace_tools.attribute.timeline.ranges import Range
from trace_tools.model.labelmap import Scope
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Bools, Ints, groups, ints, take, with_ancestors


class CallCount(Metric):
    calls: int

    is_plain = True

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        """What a call is depends on the tree, so each grouping has counted them, mostly with `calls_per_path`."""
        return {"calls": events.total() if events.calls is None else np.append(events.calls, 0)}


def calls_per_path(labelled: LabelledTrace, chosen: Bools, group: Ints) -> Iterator[tuple[int, Ints]]:
    """For each group of the `chosen` launches, a count per path of `labelled.paths`.

    Two kinds of entry count only for a path that has no other, so that eager and captured runs agree:
    - One with only backward work. An eager backward kernel lies under the entry of its forward code, while a capture
      enters the label again.
    - One that resumes a call: compiled code interleaves modules, and an engine cuts a layer into several graphs.
    """
    ranges, replays = labelled.launch_ranges, labelled.replays
    entries = _NestedCalls(ints(ranges.entries.parent), ints(ranges.entries.path), _resumed(ranges.entries.range))
    prefixes = take(entries.path, ranges.entry[replays.launch], ROOT).tolist()
    in_group: dict[int, Counter[_Replayed]] = {}
    columns = (column[replays.launch].tolist() for column in (ranges.backward, group, chosen))
    facts = zip(replays.match, prefixes, *columns, strict=True)
    for (match, prefix, in_backward, number, is_chosen), times in Counter(facts).items():
        if match and is_chosen:
            in_group.setdefault(number, Counter())[_Replayed(match, prefix, in_backward)] = times

    @functools.cache
    def scopes_under(scopes: Scopes, prefix: int) -> _NestedCalls:
        path, parent = scope_paths(scopes, prefix, labelled.paths), ints(scopes.parent)
        # A hidden scope has its parent's path, and is no call of that.
        return _NestedCalls(parent, np.where(path[:-1] != path[parent], path[:-1], -1), _resumed(scopes.graph.scopes))

    in_blocks = _calls_in_blocks(labelled, chosen, group) if labelled.blocks else {}
    for number, launches in groups(np.where(chosen, group, -1)) if group.any() else [(0, chosen)]:
        if number < 0:
            continue
        counts = np.zeros((3, len(labelled.paths) + 1), np.int64)
        entries.add_to(counts, ranges.entry[launches], ranges.backward[launches], times=1)
        for (match, prefix, in_backward), times in _by_scopes_used(in_group.get(number, Counter())):
            scopes_under(match.scopes, prefix).add_to(counts, match.scope, match.backward | in_backward, times)
        forward, fresh, every = counts[:, :-1]
        calls = np.where(forward > 0, forward, np.where(fresh > 0, fresh, every))
        yield number, calls + in_blocks[number] if number in in_blocks else calls


class _Replayed(NamedTuple):
    match: Match
    #: The path around the launch, and whether a backward pass made it.
    prefix: int
    in_backward: bool


class _NestedCalls(NamedTuple):
    """A tree of entries into labels: the ranges of a trace, or the scopes of a graph."""

    parent: Ints
    #: -1 for one that is not counted.
    path: Ints
    resumed: Bools

    def add_to(self, counts: Ints, innermost: Ints, backward: Bools, times: int) -> None:
        """Adds to three rows: the fresh entries with forward work, the fresh ones, and all."""
        forward, either = with_ancestors(innermost[~backward], self.parent), with_ancestors(innermost, self.parent)
        for row, counted in zip(counts, (forward & ~self.resumed, either & ~self.resumed, either), strict=True):
            np.add.at(row, self.path[counted], times)


def _resumed(entries: Sequence[Range] | Sequence[Scope]) -> Bools:
    return np.fromiter((entry.resumed for entry in entries), bool, len(entries))


def _by_scopes_used(replays: Counter[_Replayed]) -> Iterator[tuple[_Replayed, int]]:
    """Replays whose branches ran in another order have another match, but use the same scopes: one stands for all."""
    alike: dict[object, list[_Replayed]] = {}
    for replayed in replays:
        match, *place = replayed
        used = np.zeros(2 * len(match.scopes.parent) + 2, bool)
        used[2 * match.scope.astype(np.intp) + 2 + match.backward] = True
        alike.setdefault((match.scopes, *place, np.packbits(used).tobytes()), []).append(replayed)
    for members in alike.values():
        yield members[0], sum(replays[each] for each in members)


def _calls_in_blocks(labelled: LabelledTrace, chosen: Bools, group: Ints) -> dict[int, Ints]:
    """Each time that an inferred block ran is a call of it, and each event at a position is a call of that."""
    blocks, per_event = labelled.blocks, labelled.launches.per_event
    rows = np.flatnonzero((blocks.of_event >= 0) & np.repeat(chosen, labelled.launches.count))
    calls = {}
    for number, own in groups(per_event(group)[rows]) if group.any() else [(0, np.s_[:])]:
        ran = np.zeros(len(blocks.path), bool)
        ran[blocks.of_event[rows[own]]] = True
        calls[number] = np.bincount(labelled.path[rows[own]], minlength=len(labelled.paths))
        calls[number][blocks.path] = 0
        np.add.at(calls[number], blocks.path[ran], 1)
    return calls
