"""Tells graphs with equal sequences apart by the order in which they are launched, where that proves which is which."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .locate import Place
from .reference import Run

_LONGEST_PASS = 4096


class Launch(NamedTuple):
    #: Equal for replays of equal events. Indexes the lists of places.
    kind: int
    #: 0 where unknown.
    graph_id: int
    #: The row of its `ProfilerStep`, or -1.
    step: int


Picks = dict[int, tuple[Place, ...]]


def pick_places(launches: Sequence[Launch], places: Sequence[Sequence[Place]], captures: Mapping[Run, int]) -> Picks:
    """By index into `launches`, in launch order: the places that are left. `captures` numbers the captures."""
    picks: Picks = {}
    kinds = [launch.kind for launch in launches]
    of_capture = [found[0].run in captures for found in places]
    steps = defaultdict(list)
    for index, launch in enumerate(launches):
        if launch.step >= 0 and not of_capture[launch.kind]:
            steps[launch.step].append(index)
    solved: dict[tuple[int, ...], list[tuple[Place, ...]]] = {}
    for indexes in (*steps.values(), *_passes(kinds)):
        ids = [launches[index].graph_id for index in indexes if launches[index].graph_id]
        key = tuple(kinds[index] for index in indexes)
        if len(key) > 1 and len(set(ids)) == len(ids):
            if key not in solved:
                choices = [places[kind] for kind in key]
                solved[key] = _consecutive(choices, captures) if of_capture[key[0]] else _in_order(choices)
            for index, chosen in zip(indexes, solved[key], strict=False):
                picks.setdefault(index, chosen)
    return picks | _by_graph_id(launches, places, captures)


def _passes(kinds: Sequence[int]) -> Iterator[range]:
    """Stretches in which graphs repeat between a first and a last one that do not: one pass through a model."""
    following = [len(kinds)] * len(kinds)
    seen: dict[int, int] = {}
    for index in reversed(range(len(kinds))):
        following[index], seen[kinds[index]] = seen.get(kinds[index], len(kinds)), index
    start = 0
    while start < len(kinds):
        stretch = kinds[start : min(following[start], start + _LONGEST_PASS)]
        counts = Counter(stretch)
        length = max(index for index, kind in enumerate(stretch) if counts[kind] == 1) + 1
        repeats = len(set(stretch[:length])) < length
        if repeats:
            yield range(start, start + length)
        # Where nothing repeats, no later start in the stretch has more to offer until its last few.
        start += length if repeats else max(1, length - 2)


def _consecutive(choices: list[Sequence[Place]], captures: Mapping[Run, int]) -> list[tuple[Place, ...]]:
    """The places that are part of a series of captures, one after the other, that fits all the launches."""
    numbered = [{captures[place.run]: place for place in places if place.run in captures} for places in choices]
    firsts = [first for first in numbered[0] if all(first + step in found for step, found in enumerate(numbered))]
    return [tuple(found[first + step] for first in firsts) for step, found in enumerate(numbered)] if firsts else []


def _in_order(choices: list[Sequence[Place]]) -> list[tuple[Place, ...]]:
    """The places that leave room in their run for the launches before and after."""
    found: list[list[Place]] = [[] for _ in choices]
    for run in dict.fromkeys(place.run for place in choices[0]):
        left = [[place for place in places if place.run is run] for places in choices]
        for index in range(1, len(left)):
            earliest = min((_core(place)[1] for place in left[index - 1]), default=len(run) + 1)
            left[index] = [place for place in left[index] if _core(place)[0] >= earliest]
        for index in reversed(range(len(left) - 1)):
            latest = max((_core(place)[0] for place in left[index + 1]), default=-1)
            left[index] = [place for place in left[index] if _core(place)[1] <= latest]
        for kept, places in zip(found, left, strict=True):
            kept += places
    return [tuple(places) for places in found] if found[0] else []


def _core(place: Place) -> tuple[int, int]:
    """The ends of an inexact place may reach into its neighbours."""
    margin = (place.stop - place.start) // 4 if place.cost else 0
    return place.start + margin, place.stop - margin


def _by_graph_id(launches: Sequence[Launch], places: Sequence[Sequence[Place]], captures: Mapping[Run, int]) -> Picks:
    """Executables are numbered as they are made. So if all of some equal captures ran, ids tell which is which."""
    ids = defaultdict(set)
    for launch in launches:
        ids[launch.kind].add(launch.graph_id)
    by_id = {}
    for kind, seen in ids.items():
        found = places[kind]
        if 0 not in seen and len(seen) == len(found) > 1 and all(p.run in captures and not p.cost for p in found):
            numbers = sorted(found, key=lambda place: captures[place.run])
            if len({captures[place.run] >> 32 for place in found}) == 1:
                by_id.update({(kind, number): place for number, place in zip(sorted(seen), numbers, strict=True)})
    keys = ((launch.kind, launch.graph_id) for launch in launches)
    return {index: (by_id[key],) for index, key in enumerate(keys) if key in by_id}
