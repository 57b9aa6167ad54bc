"""The replays of a trace, and the graph that each one counts under."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.sources.match import Match
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model import markers
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints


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


def is_one_event_for_a_graph(trace: Trace, launches: Launches) -> Bools:
    """For each launch, whether it has one event for a whole graph, and none for its kernels."""
    is_whole_graph = np.array([signature.kind == "other" for signature in trace.signatures], bool)
    return is_whole_graph[trace.gpu.signature[launches.first]]


def replay_markers(trace: Trace, launches: Launches) -> dict[int, str]:
    """For each replay that has a marker, the key of the graph that the marker names.

    In a PyTorch profile a marker comes just before its launch: around it, it would be credited with the graph's time.
    In a recording of NVTX, and in the older spelling, it is around the launch. Either way its replay is the next one
    on its thread.
    """
    events = trace.cpu[Role.REPLAY]
    replays = np.flatnonzero(launches.is_replay)
    keys = {name: markers.parse_replay(trace.names[name]) for name in set(events.name.tolist())}
    ends_early = {name for name in keys if trace.names[name].startswith(markers.REPLAY[0])}
    launched = dict(groups(launches.thread[replays]))
    found: dict[int, str] = {}
    for thread, rows in groups(events.thread):
        rows = rows[np.argsort(events.start[rows], kind="stable")]
        own = replays[launched.get(thread, rows[:0])]
        own = own[np.argsort(launches.time[own], kind="stable")]
        latest = np.searchsorted(events.start[rows], launches.time[own], "right") - 1
        is_next = (latest >= 0) & (np.diff(latest, prepend=-1) > 0)
        is_inside = (latest >= 0) & (launches.time[own] <= (events.start[rows] + events.duration[rows])[latest])
        names = events.name[rows][latest]
        marked = is_inside | (is_next & np.isin(names, list(ends_early)))
        found |= dict(zip(own[marked].tolist(), map(keys.__getitem__, names[marked].tolist()), strict=True))
    return found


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


class _Content(NamedTuple):
    """What a replay shows, in any order."""

    #: 0 where unknown.
    graph_id: int
    sorted_signatures: bytes


def _make_up_names(trace: Trace, launches: Launches, replays: list[int]) -> dict[int, tuple[str, bool]]:
    """A name for each replay of no known graph, and whether other replays show that it lacks events.

    Replays with one graph id are of one graph, and the longest is whole. With no id, equal content is one graph.
    """
    gpu = trace.gpu
    with_content: dict[_Content, list[int]] = defaultdict(list)
    for launch in replays:
        rows = launches.rows(launch)
        with_content[_Content(int(gpu.graph_id[rows.start]), np.sort(gpu.signature[rows]).tobytes())].append(launch)
    events = {c: Counter(np.frombuffer(c.sorted_signatures, gpu.signature.dtype).tolist()) for c in with_content}
    size = {content: counts.total() for content, counts in events.items()}
    longest_first = sorted(with_content, key=lambda content: -size[content])
    longest_with_id = {content.graph_id: content for content in reversed(longest_first)}
    holding: dict[int, list[_Content]] = defaultdict(list)
    for content in longest_first:
        for signature in () if content.graph_id else events[content]:
            holding[signature].append(content)

    def whole_of(content: _Content) -> _Content:
        if content.graph_id:
            return longest_with_id[content.graph_id]
        if (launches.call[with_content[content]] >= 0).any():
            return content
        # The trace began while it ran, so it may be the greater part of a replay that others show in full.
        others = min((holding[signature] for signature in events[content]), key=len)
        return next(other for other in others if size[other] < 2 * size[content] and events[content] <= events[other])

    numbers: Interner[_Content] = Interner()
    found: dict[int, tuple[str, bool]] = {}
    for content, own_replays in with_content.items():
        whole = whole_of(content)
        name = (
            f"(graph id {whole.graph_id})" if whole.graph_id else f"(graph {numbers[whole] + 1}: {size[whole]} events)"
        )
        found |= dict.fromkeys(own_replays, (name, size[content] < size[whole]))
    return found
