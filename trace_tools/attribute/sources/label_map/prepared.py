"""A graph of a label map and a replay, each made ready for matching."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.label_map.kinds import Classes
from trace_tools.attribute.sources.label_map.placement import Slots
from trace_tools.attribute.sources.label_map.spelling import KernelSpelling
from trace_tools.attribute.sources.match import Scopes
from trace_tools.model.labelmap import Graph
from trace_tools.model.trace import Signature, Trace
from trace_tools.util.arrays import Bools, Ints, ints, run_starts


class ReplayEvents:
    """The events that one replay shows, in start order."""

    def __init__(self, trace: Trace, rows: slice, spelling: KernelSpelling) -> None:
        distinct, self.signature = np.unique(trace.gpu.signature[rows], return_inverse=True)
        shown = (trace.signatures[number] for number in distinct.tolist())
        #: What `signature` indexes, with the names spelt as the map's are.
        self.signatures: Sequence[Signature] = [one._replace(name=spelling.of_name(one.name)) for one in shown]
        self.has_shapes = all(s.grid and s.block for s in self.signatures if s.kind == "kernel")
        self.is_whole_graph = self.signatures[0].kind == "other"
        self.graph_id = trace.gpu.graph_id[rows]
        self.node_id = trace.gpu.node_id[rows]
        #: Whether each event starts later than the one before it.
        self.starts_later: Bools = run_starts(trace.gpu.start[rows])

    def __len__(self) -> int:
        return len(self.signature)

    def classes(self, classes: Classes) -> Ints:
        return ints(map(classes.of_event, self.signatures))[self.signature]

    @functools.cached_property
    def bytes(self) -> Ints:
        return ints(min(max(signature.bytes, -1), 1 << 62) for signature in self.signatures)[self.signature]


class PreparedGraph:
    """A graph that replays may be of. Everything is worked out when it is first needed: most graphs never match."""

    def __init__(self, graph: Graph, spelling: KernelSpelling, options: Options) -> None:
        self.graph = graph
        self.spelling = spelling
        self._options = options
        kinds = [node.kind for node in graph.nodes]
        #: The least and the most events of a replay that lost none. A copy or a memset may give two.
        self.size = len(kinds) - kinds.count("other")
        self.most_events = 2 * self.size - kinds.count("kernel")
        self.opaque = ints(index for index, node in enumerate(graph.nodes) if node.opaque)
        self._classes: dict[bool, Classes] = {}
        self._slots: dict[bool, Slots] = {}

    @functools.cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.graph, self._options)

    @functools.cached_property
    def may_double(self) -> Bools:
        return np.array([node.kind in ("memcpy", "memset") for node in self.graph.nodes], bool)

    @functools.cached_property
    def bytes(self) -> Ints:
        return ints(-1 if node.bytes is None else min(max(node.bytes, -1), 1 << 62) for node in self.graph.nodes)

    @functools.cached_property
    def ids(self) -> tuple[Ints, Ints]:
        """The nodes' ids in order, and the node with each."""
        known = sorted(
            (n.id, index) for index, n in enumerate(self.graph.nodes) if n.id is not None and 0 <= n.id < 1 << 32
        )
        return ints(pair[0] for pair in known), ints(pair[1] for pair in known)

    def classes(self, shapes: bool) -> Classes:
        if shapes not in self._classes:
            self._classes[shapes] = Classes(self.graph, self.spelling, shapes)
        return self._classes[shapes]

    def slots(self, doubled: bool) -> Slots:
        doubled = doubled and self.most_events > self.size
        if doubled not in self._slots:
            nodes = self.graph.nodes
            events = [0 if n.kind == "other" else 2 if doubled and n.kind != "kernel" else 1 for n in nodes]
            self._slots[doubled] = Slots([node.deps for node in nodes], events)
        return self._slots[doubled]
