"""Which graph of the label maps a replay is of. If several fit, its events get what all of those agree on."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.label_map.matching import around_all_nodes, match_by_id, match_by_structure
from trace_tools.attribute.sources.label_map.placement import SearchBudget
from trace_tools.attribute.sources.label_map.prepared import KernelSpelling, PreparedGraph, ReplayEvents, true_kind
from trace_tools.attribute.sources.match import Match, agree
from trace_tools.model.labelmap import Graph


class GraphChooser:
    def __init__(self, graphs: Sequence[Graph], spelling: KernelSpelling, options: Options) -> None:
        prepared = [PreparedGraph(graph, spelling, options) for graph in graphs]
        self._shortlist = Shortlist(prepared)
        self._by_key: dict[str, list[PreparedGraph]] = defaultdict(list)
        self._by_exec_id: dict[int, list[PreparedGraph]] = defaultdict(list)
        for one in prepared:
            self._by_key[one.graph.key].append(one)
            for exec_id in one.graph.exec_ids:
                self._by_exec_id[exec_id].append(one)
        #: The keys of graphs whose executables' ids have proven to be this process's.
        self._from_this_run: set[str] = set()
        self._budget = SearchBudget()

    def as_one_event(self, events: ReplayEvents, marker: str | None) -> Match | None:
        """The match for a replay that was recorded as one event. Only its marker or its graph id can tell its graph."""
        if not events.is_whole_graph:
            return None
        graphs = self._by_exec_id[int(events.graph_id[0])] if marker is None else self._by_key[marker]
        return _common(around_all_nodes(graph) for graph in graphs if graph.size)

    def by_id(self, events: ReplayEvents, marker: str | None) -> Match | None:
        graph_id = int(events.graph_id[0])
        if not graph_id or (events.graph_id != graph_id).any() and marker is None:
            return None
        # Local ids survive instantiation, so with a marker the executable's id need not be one that the map lists.
        graphs = self._by_exec_id[graph_id] if marker is None else self._by_key[marker]
        matches = [match for graph in graphs if (match := match_by_id(events, graph, self._budget))]
        self._from_this_run.update(m.scopes.graph.key for m in matches if graph_id in m.scopes.graph.exec_ids)
        return _common(matches)

    def by_structure(self, events: ReplayEvents, marker: str | None) -> Match | None:
        """The match by kernel names, shapes and order. Graphs that the replay shows all of are tried first."""
        if events.is_whole_graph:
            return None
        self._budget.earn(len(events))
        for whole in (True, False):
            graphs = self._unmarked_choices(events, whole) if marker is None else self._by_key[marker]
            identified = marker is not None
            matches = (match_by_structure(events, g, self._budget, whole=whole, identified=identified) for g in graphs)
            if match := _common(filter(None, matches)):
                return match
        return None

    def _unmarked_choices(self, events: ReplayEvents, whole: bool) -> list[PreparedGraph]:
        """The graphs that a replay with no marker may be of. One that is known to run under another id is left out."""
        graph_id = int(events.graph_id[0])
        return [
            one
            for one in self._shortlist.graphs_for(events, whole)
            if not graph_id or one.graph.key not in self._from_this_run or graph_id in one.graph.exec_ids
        ]


def _common(matches: Iterable[Match]) -> Match | None:
    found = list(matches)
    return agree(found) if found else None


class Shortlist:
    """An index from features to the graphs that have them. It never leaves out a graph that fits.

    A graph that fits has each kernel of the replay, with its shape. If the replay is whole, it has no other kernels,
    and if it is a plain chain, it has them in the same order. Each such fact gives a list, and the shortest is used.
    """

    def __init__(self, graphs: Sequence[PreparedGraph]) -> None:
        self._graphs = graphs

    def graphs_for(self, events: ReplayEvents, whole: bool) -> Sequence[PreparedGraph]:
        if len(self._graphs) == 1:
            return self._graphs
        lists = [[self._index.get(feature, []) for feature in either] for either in _needs(events, whole)]
        if not lists:
            return self._graphs
        shortest = min(lists, key=lambda either: sum(map(len, either)))
        return [self._graphs[number] for number in sorted(set(self._index["any kernel"]).union(*shortest))]

    @functools.cached_property
    def _index(self) -> dict[Hashable, list[int]]:
        index: dict[Hashable, list[int]] = defaultdict(list)
        for number, graph in enumerate(self._graphs):
            for feature in set(_features(graph)):
                index[feature].append(number)
        return index


def _features(graph: PreparedGraph) -> Iterator[Hashable]:
    nodes = graph.graph.nodes
    kernels = [(graph.spelling.of_node(n), n) for n in nodes if true_kind(n.kind, n.name or n.raw_name) == "kernel"]
    names = [name for name, _ in kernels if name]
    if len(graph.opaque) or len(names) < len(kernels):
        yield "any kernel"
        return
    for name, node in kernels:
        yield "name", name
        yield ("shape", name, node.grid, node.block) if node.grid and node.block else ("no shape", name)
    yield "kernels", *sorted(names)
    is_chain = all(index - 1 in node.deps for index, node in enumerate(nodes) if index)
    yield ("chain", *names) if is_chain else ("branches", *sorted(names))


def _needs(events: ReplayEvents, whole: bool) -> Iterator[tuple[Hashable, ...]]:
    """What a graph must have to fit the replay: at least one feature of each tuple."""
    is_kernel = [true_kind(signature.kind, signature.name) == "kernel" for signature in events.signatures]
    for (_, name, grid, block, _), counts in zip(events.signatures, is_kernel, strict=True):
        if counts:
            yield (("shape", name, grid, block), ("no shape", name)) if events.has_shapes else (("name", name),)
    if whole:
        names = [events.signatures[number].name for number in events.signature.tolist() if is_kernel[number]]
        if events.starts_later.all():
            yield ("chain", *names), ("branches", *sorted(names))
        else:
            yield (("kernels", *sorted(names)),)
