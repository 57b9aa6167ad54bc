"""Labels from label maps: chooses each replay's graph, and matches it by id or else by structure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from trace_tools.model.labelmap import Graph
from trace_tools.util.arrays import run_starts

from ..evidence import Evidence
from ..label_files import pool
from ..match import Match, agree
from .by_id import match_by_id
from .by_structure import match_by_structure
from .placement import Budget
from .prepared import Candidate, Shown


def captured_graphs(evidence: Evidence) -> tuple[Graph, ...]:
    return pool(graph for graph in (*evidence.trace.graphs, *evidence.label_files.graphs) if not graph.pinned)


def from_maps(evidence: Evidence, replays: Sequence[int]) -> dict[int, Match]:
    candidates = [Candidate(graph, evidence.options) for graph in captured_graphs(evidence)]
    if not candidates:
        return {}
    chooser = _Chooser(candidates)
    gpu = evidence.trace.gpu
    later = run_starts(gpu.start)

    # Replays that show the same events in the same order get the same match, so each such set is matched once.
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for launch in replays:
        rows = evidence.launches.rows(launch)
        columns = (gpu.signature[rows].tobytes(), gpu.node_id[rows].tobytes(), later[rows][1:].tobytes())
        alike[evidence.markers.get(launch), int(gpu.graph_id[rows.start]), columns].append(launch)
    sets = list(alike.values())
    del alike, later

    matches: dict[int, Match] = {}
    for attempt in (chooser.by_id, chooser.by_structure):
        for launches in sets:
            if launches[0] not in matches:
                shown = Shown(evidence.trace, evidence.launches.rows(launches[0]))
                if match := attempt(shown, evidence.markers.get(launches[0])):
                    matches.update(dict.fromkeys(launches, match))
    return matches


class _Chooser:
    def __init__(self, candidates: list[Candidate]) -> None:
        self._candidates = candidates
        self._by_key: dict[str, list[Candidate]] = defaultdict(list)
        self._by_exec_id: dict[int, list[Candidate]] = defaultdict(list)
        for candidate in candidates:
            self._by_key[candidate.graph.key].append(candidate)
            for exec_id in candidate.graph.exec_ids:
                self._by_exec_id[exec_id].append(candidate)
        #: The keys of graphs whose executables' ids have proven to be this process's.
        self._from_this_run: set[str] = set()
        self._budget = Budget()

    def by_id(self, shown: Shown, marker: str | None) -> Match | None:
        graph_id = int(shown.graph_id[0])
        if not graph_id or (shown.graph_id != graph_id).any() and marker is None:
            return None
        # Local ids survive instantiation, so with a marker the executable's id need not be one that the map lists.
        candidates = self._by_exec_id[graph_id] if marker is None else self._by_key[marker]
        matches = [match for candidate in candidates if (match := match_by_id(shown, candidate))]
        self._from_this_run.update(m.scopes.graph.key for m in matches if graph_id in m.scopes.graph.exec_ids)
        return _common(matches)

    def by_structure(self, shown: Shown, marker: str | None) -> Match | None:
        graph_id = int(shown.graph_id[0])
        if marker is not None:
            candidates = self._by_key[marker]
        else:
            candidates = [
                candidate
                for candidate in self._candidates
                if not graph_id
                or candidate.graph.key not in self._from_this_run
                or graph_id in candidate.graph.exec_ids
            ]
        self._budget.earn(len(shown))
        for whole in (True, False):
            identified = marker is not None
            matches = (
                match_by_structure(shown, c, self._budget, whole=whole, identified=identified) for c in candidates
            )
            if match := _common(filter(None, matches)):
                return match
        return None


def _common(matches: Iterable[Match]) -> Match | None:
    found = list(matches)
    return agree(found) if found else None
