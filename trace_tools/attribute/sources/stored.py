"""Labels that an earlier `annotate` worked out from other sources, and stored in the trace.

A stored graph (`pinned` in the file) is no captured graph. Its nodes are just the events, in start order, of the
replays whose correlations it lists.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.contract import Evidence, LabelSource, Verdicts
from trace_tools.attribute.sources.match import Match, Scopes, Source, at_nodes
from trace_tools.model.labelmap import Graph, Node
from trace_tools.model.op_info import dtype_name


class StoredSource(LabelSource[None]):
    def label(self, evidence: Evidence, loaded: Sequence[None], replays: Sequence[int]) -> Verdicts:
        trace, launches = evidence.trace, evidence.launches
        by_correlation: dict[int, Match] = {}
        for graph in trace.graphs:
            if graph.pinned:
                stored = stored_match(_respelt(graph), evidence.options)
                by_correlation |= dict.fromkeys(graph.pinned.correlations, stored)
        verdicts = Verdicts()
        for launch in replays if by_correlation else ():
            rows = launches.rows(launch)
            if match := by_correlation.get(int(trace.gpu.correlation[rows.start])):
                shown = [trace.signatures[number].name for number in trace.gpu.signature[rows].tolist()]
                if shown == [node.name for node in match.scopes.graph.nodes]:
                    verdicts.matches[launch] = match
        return verdicts


def stored_match(graph: Graph, options: Options) -> Match:
    """The match for the replays that `graph` lists. An event in no scope has only the ranges around its replay."""
    assert graph.pinned
    source = Source.__members__.get((graph.pinned.evidence or "").upper(), Source[graph.pinned.source.upper()])
    match = at_nodes(Scopes(graph, options), np.arange(len(graph.nodes)), source, graph.pinned.partial)
    sources = [Source.AMBIGUOUS if n.ambiguous else Source.NONE if n.scope is None else source for n in graph.nodes]
    return replace(match, name=graph.name or None, source=np.array(sources, np.int8))


def _respelt(graph: Graph) -> Graph:
    """The first release stored borrowed dtypes by their C++ names."""

    def respelt(node: Node) -> Node:
        return msgspec.structs.replace(node, dtypes=tuple(map(dtype_name, node.dtypes))) if node.dtypes else node

    return msgspec.structs.replace(graph, nodes=tuple(map(respelt, graph.nodes)))
