"""Labels that an earlier `annotate` worked out from other sources, and stored in the trace as pinned graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trace_tools.model.labelmap import Graph

from ..options import Options
from .evidence import Evidence
from .match import Match, Scopes, Source, at_nodes


def pinned_match(graph: Graph, options: Options) -> Match:
    """The match for the replays that `graph` is pinned to. An event in no scope has only the ranges around it."""
    assert graph.pinned
    source = Source[graph.pinned.source.upper()]
    match = at_nodes(Scopes(graph, options), np.arange(len(graph.nodes)), source, graph.pinned.partial)
    sources = [Source.AMBIGUOUS if n.ambiguous else Source.NONE if n.scope is None else source for n in graph.nodes]
    return replace(match, name=graph.name or None, source=np.array(sources, np.int8))


def from_pins(evidence: Evidence, replays: Sequence[int]) -> dict[int, Match]:
    trace, launches = evidence.trace, evidence.launches
    pinned = [(graph.pinned, pinned_match(graph, evidence.options)) for graph in trace.graphs if graph.pinned]
    by_correlation = {correlation: match for pin, match in pinned for correlation in pin.correlations}
    matches = {}
    for launch in replays if pinned else ():
        rows = launches.rows(launch)
        if match := by_correlation.get(int(trace.gpu.correlation[rows.start])):
            shown = [trace.signatures[number].name for number in trace.gpu.signature[rows].tolist()]
            if shown == [node.name for node in match.scopes.graph.nodes]:
                matches[launch] = match
    return matches
