"""The few graphs that a replay with no marker may be of, so that it need not be tried against every one."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from trace_tools.attribute.sources.label_map.kinds import true_kind
from trace_tools.attribute.sources.label_map.prepared import PreparedGraph, ReplayEvents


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
    """Of each of these tuples of features, a graph that fits has at least one."""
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
