"""The critical path of each replay: the chain of dependent nodes whose durations have the largest sum."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, batches
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.sources.match import Match, Scopes
from trace_tools.model.labelmap import Graph
from trace_tools.model.paths import ROOT
from trace_tools.model.trace import stream_of_lane
from trace_tools.util.arrays import Bools, Ints, ints
from trace_tools.util.words import duration

#: What is known of an event. An eager one is `OFF`.
OFF, ON, UNKNOWN = 0, 1, 2
#: A kernel may overlap the one before it on its stream by this much, and still have waited for it.
_HANDOVER_NS = 1_000


class CriticalPath(Metric):
    critical_ns: int
    critical_unknown_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        state = critical_events(events.labelled)
        return {"critical_ns": events.time(state == ON), "critical_unknown_ns": events.time(state == UNKNOWN)}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        def critical(row: Any) -> str:
            known = duration(row.critical_ns) if row.critical_ns else ""
            return known + "?" if row.critical_unknown_ns else known or "-"

        meaning = "Critical: on a replay's longest chain of dependencies."
        if unknown := rows[ROOT].critical_unknown_ns:
            meaning += f" ?: dependencies are unknown for {duration(unknown)} of replays, left out here."
        yield TableColumn("critical", "Critical", critical, meaning, value=lambda row: row.critical_ns)


def critical_events(labelled: LabelledTrace) -> Ints:
    """`OFF`, `ON` or `UNKNOWN` for each event. Dependencies come from the label map, where there is one."""
    launches, replays = labelled.launches, labelled.replays
    chains: dict[Scopes, _Branches] = {}
    # For a whole replay. Here `OFF` stands for one with branches, whose longest path is searched below.
    verdicts: dict[Match | None, int] = {None: UNKNOWN}
    for match in filter(None, dict.fromkeys(replays.match)):
        graph = match.scopes.graph
        if match.scopes not in chains:
            chains[match.scopes] = _Branches(graph)
        # In a serial graph it does not matter which node an event is, once it is sure to be one of this graph's.
        placed = match.node >= 0
        if chains[match.scopes].serial and placed.any() and not graph.pinned:
            verdicts[match] = ON
        else:
            verdicts[match] = OFF if placed.all() and not graph.pinned else UNKNOWN
    of_launch = np.zeros(len(launches), np.int8)
    of_launch[replays.launch] = ints(map(verdicts.__getitem__, replays.match))
    unknown = np.flatnonzero(of_launch == UNKNOWN)
    of_launch[unknown[_ran_in_turn(labelled, unknown)]] = ON
    state = launches.per_event(of_launch)

    branched: dict[Scopes, list[tuple[int, Match]]] = defaultdict(list)
    for replay in np.flatnonzero(of_launch[replays.launch] == OFF).tolist():
        found = replays.match[replay]
        assert found
        branched[found.scopes].append((int(replays.launch[replay]), found))
    for scopes, members in branched.items():
        graph_chains = chains[scopes]
        for part, rows, first, count in batches(launches, ints(launch for launch, _ in members), windows=4):
            chain = graph_chains.of_node[np.concatenate([match.node for _, match in members[part]])]
            cell = chain * len(first) + np.repeat(np.arange(len(first)), count)
            weight = np.zeros(len(graph_chains.deps) * len(first), np.int64)
            np.add.at(weight, cell, labelled.trace.gpu.duration[rows].astype(np.int64))
            state[rows] = graph_chains.longest(weight.reshape(-1, len(first))).ravel()[cell]
    return state


def _ran_in_turn(labelled: LabelledTrace, launches: Ints) -> Bools:
    """Whether each replay's events ran one after another, so that every one of them held the next up.

    On one stream, a kernel may begin to start while the one before it is finishing.
    """
    gpu, in_turn = labelled.trace.gpu, np.zeros(len(launches), bool)
    streams = stream_of_lane(labelled.trace)
    for part, rows, first, _ in batches(labelled.launches, launches):
        start, stream = gpu.start[rows].astype(np.int64), streams[gpu.lane[rows]]
        end = start + gpu.duration[rows]
        overlap = end[:-1] - start[1:]
        hands_over = (overlap <= _HANDOVER_NS) & (stream[1:] == stream[:-1]) & (end[1:] > end[:-1])
        follows = np.append(True, (overlap <= 0) | hands_over)
        follows[first] = True
        in_turn[part] = np.logical_and.reduceat(follows, first)
    return in_turn


class _Branches:
    """A graph with each unbranched run of nodes made one chain, so that the search loops over forks and joins only.

    nodes   a - b -+- c - d -+- f      chains   ab -+- cd -+- f
                   +- e -----+                      +- e --+
    """

    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        self.serial = all(not node.opaque and (not i or i - 1 in node.deps) for i, node in enumerate(nodes))
        self.deps: list[list[int]] = []
        of_node: list[int] = []
        users = Counter(dep for node in nodes for dep in node.deps) if not self.serial else Counter()
        for node in nodes if not graph.pinned else ():
            if len(node.deps) == 1 and (self.serial or users[node.deps[0]] == 1):
                of_node.append(of_node[node.deps[0]])
            else:
                self.deps.append(sorted({of_node[dep] for dep in node.deps}))
                of_node.append(len(self.deps) - 1)
        self.of_node = ints(of_node)

    def longest(self, weight: Ints) -> Bools:
        """For each chain and replay, whether it is on the longest path. Of equal paths, the earlier chain wins."""
        replays = np.arange(weight.shape[1])
        came_from = np.full(weight.shape, -1, np.int32)
        for chain, deps in enumerate(self.deps):
            if len(deps) == 1:
                came_from[chain] = deps[0]
                weight[chain] += weight[deps[0]]
            elif deps:
                came_from[chain] = np.take(deps, weight[deps].argmax(axis=0))
                weight[chain] += weight[came_from[chain], replays]
        on_path = np.zeros(weight.shape, bool)
        at = weight.argmax(axis=0)
        while len(at):
            on_path[at, replays] = True
            at = came_from[at, replays]
            at, replays = at[at >= 0], replays[at >= 0]
        return on_path
