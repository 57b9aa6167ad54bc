"""The replays of a trace, and the graph that each one counts under."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..model import markers
from ..model.trace import Role, Trace
from ..util.arrays import Bools, Interner, Ints, ints
from .sources.match import Match
from .timeline.launches import Launches
from .timeline.nesting import innermost


@dataclass(frozen=True)
class Replays:
    """One row per replay, in the order in which they began on the GPU. Users number them from 0 in that order."""

    launch: Ints
    #: Indexes `names`.
    graph: Ints
    partial: Bools
    #: None for a replay that no source could label.
    match: tuple[Match | None, ...]
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.launch)


def in_order(trace: Trace, launches: Launches) -> list[int]:
    replays = np.flatnonzero(launches.is_replay)
    ordered: list[int] = replays[np.argsort(trace.gpu.start[launches.first[replays]], kind="stable")].tolist()
    return ordered


def recorded_as_one_event(trace: Trace, launches: Launches, replays: list[int]) -> set[int]:
    """The replays that have one event for the whole graph, and none for its kernels."""
    is_whole_graph = np.array([signature.kind == "other" for signature in trace.signatures], bool)
    return set(ints(replays)[is_whole_graph[trace.gpu.signature[launches.first[replays]]]].tolist())


def replay_markers(trace: Trace, launches: Launches) -> dict[int, str]:
    """For each replay with a marker around its launch, the key of the graph that the marker names."""
    events = trace.cpu[Role.REPLAY]
    replays = np.flatnonzero(launches.is_replay)
    found = innermost(events, launches.thread[replays], launches.time[replays])
    keys = {name: markers.parse_replay(trace.names[name]) for name in set(events.name.tolist())}
    names = events.name[found[found >= 0]].tolist()
    return {launch: keys[name] for launch, name in zip(replays[found >= 0].tolist(), names, strict=True)}


def collect_replays(trace: Trace, launches: Launches, order: list[int], matches: dict[int, Match]) -> Replays:
    found = tuple(matches.get(launch) for launch in order)
    nameless = [launch for launch, match in zip(order, found, strict=True) if not match or match.name is None]
    made_up = _make_up_names(trace, launches, nameless)
    names: Interner[str] = Interner()
    graph, partial = [], []
    for launch, match in zip(order, found, strict=True):
        name, lacks_events = made_up.get(launch, ("", False))
        graph.append(names[name if not match or match.name is None else match.name])
        partial.append(lacks_events or bool(match and match.partial))
    return Replays(ints(order), ints(graph), np.array(partial, bool), found, tuple(names))


#: A graph id (or 0), and the sorted signatures of a replay's events.
_Content = tuple[int, bytes]


def _make_up_names(trace: Trace, launches: Launches, replays: list[int]) -> dict[int, tuple[str, bool]]:
    """A name for each replay of no known graph, and whether other replays show that it lacks events."""
    gpu = trace.gpu
    content: dict[int, _Content] = {}
    distinct: dict[_Content, _Content] = {}
    for launch in replays:
        rows = launches.rows(launch)
        key = (int(gpu.graph_id[rows.start]), np.sort(gpu.signature[rows]).tobytes())
        content[launch] = distinct.setdefault(key, key)
    kernels = {key: Counter(np.frombuffer(key[1], gpu.signature.dtype).tolist()) for key in distinct}
    largest_first = sorted(kernels, key=lambda key: -len(key[1]))
    with_id = {key[0]: key for key in reversed(largest_first)}
    launched = {content[launch] for launch in replays if launches.call[launch] >= 0}

    def whole_form(key: _Content) -> _Content:
        if key[0]:
            return with_id[key[0]]
        if key in launched:
            return key
        # The trace began while it ran, so it may be the end of a replay that others show in full.
        holders = (other for other in largest_first if not other[0] and kernels[key] <= kernels[other])
        return next(other for other in holders if len(other[1]) < 2 * len(key[1]))

    wholes = {key: whole_form(key) for key in distinct}
    numbers: Interner[_Content] = Interner()
    names = {
        whole: f"(graph id {whole[0]})"
        if whole[0]
        else f"(graph {numbers[whole] + 1}: {kernels[whole].total()} events)"
        for whole in wholes.values()
    }
    return {launch: (names[wholes[key]], len(key[1]) < len(wholes[key][1])) for launch, key in content.items()}
