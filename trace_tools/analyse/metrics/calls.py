"""How often each label was entered to do GPU work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.compose import scope_paths
from trace_tools.attribute.sources.match import Match, Scopes
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Bools, Ints, groups, ints, take

from .base import GroupedEvents, Metric


class CallCount(Metric):
    calls: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        """What a call is depends on the tree, so each grouping has counted them, mostly with `calls_per_path`."""
        return {"calls": events.total() if events.calls is None else np.append(events.calls, 0)}


def calls_per_path(labelled: LabelledTrace, chosen: Bools, group: Ints) -> Iterator[tuple[int, Ints]]:
    """For each group of the `chosen` launches, a count per path of `labelled.paths`.

    An eager backward kernel lies under the entry of its forward code, while a capture enters the label again. For
    the two to agree, entries that hold only backward work count only where a path has no other.
    """
    ranges, replays = labelled.launch_ranges, labelled.replays
    entry_parent, entry_path = ints(ranges.entries.parent), ints(ranges.entries.path)
    tables: dict[tuple[Scopes, int], tuple[Ints, Ints]] = {}
    prefixes = take(entry_path, ranges.entry[replays.launch], ROOT).tolist()
    in_group: dict[int, Counter[tuple[Match, int]]] = {}
    facts = zip(replays.match, prefixes, group[replays.launch].tolist(), chosen[replays.launch].tolist(), strict=True)
    for (match, prefix, number, counts), times in Counter(facts).items():
        if match and counts:
            in_group.setdefault(number, Counter())[match, prefix] = times

    in_blocks = _calls_in_blocks(labelled, chosen, group) if labelled.blocks else {}
    several = bool(group.any())
    for number, launches in groups(np.where(chosen, group, -1)) if several else [(0, chosen)]:
        if number < 0:
            continue
        forward, either = np.zeros((2, len(labelled.paths)), np.int64)
        entry = ranges.entry[launches]
        np.add.at(forward, entry_path[_used(entry[~ranges.backward[launches]], entry_parent)], 1)
        np.add.at(either, entry_path[_used(entry, entry_parent)], 1)
        alike: dict[tuple[Scopes, int, bytes], list[tuple[Match, int]]] = {}
        for (match, prefix), times in in_group.get(number, Counter()).items():
            # Replays whose branches ran in another order have another match, but use the same scopes.
            used = np.zeros(2 * len(match.scopes.parent) + 2, bool)
            used[2 * match.scope.astype(np.intp) + 2 + match.backward] = True
            alike.setdefault((match.scopes, prefix, np.packbits(used).tobytes()), []).append((match, times))
        for (scopes, prefix, _), members in alike.items():
            if (scopes, prefix) not in tables:
                tables[scopes, prefix] = scope_paths(scopes, prefix, labelled.paths), ints(scopes.parent)
            path, parent = tables[scopes, prefix]
            shown = path[:-1] != path[parent]
            match, times = members[0][0], sum(times for _, times in members)
            np.add.at(forward, path[:-1][_used(match.scope[~match.backward], parent) & shown], times)
            np.add.at(either, path[:-1][_used(match.scope, parent) & shown], times)
        calls = np.where(forward > 0, forward, either)
        yield number, calls + in_blocks[number] if number in in_blocks else calls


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


def _used(innermost: Ints, parent: Ints) -> Bools:
    """Which entries are among `innermost` or their ancestors."""
    used = np.zeros(len(parent) + 1, bool)
    used[innermost] = used[-1] = True
    fresh = np.flatnonzero(used[:-1])
    while len(fresh):
        fresh = parent[fresh][~used[parent[fresh]]]
        used[fresh] = True
    return used[:-1]
