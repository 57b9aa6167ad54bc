"""Labels as a stored graph, which is how `annotate` keeps those that did not come from a label map.

A stored graph (`pinned` in the file) is no captured graph. Its nodes are just the events, in start order, of the
replays whose correlations it lists. A source that works out a label for each event passes them to `store`, which makes
such a graph. `StoredSource` finds those graphs again in an annotated trace.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.contract import LabelSource, TraceToLabel, Verdicts
from trace_tools.attribute.sources.match import LabelEvidence, Match, Scopes, at_nodes
from trace_tools.attribute.timeline.ops import OpTree
from trace_tools.model.labelmap import Graph, Node, OpCall, Phase, Pin, Scope
from trace_tools.model.markers import DeclaredWork
from trace_tools.model.op_info import OpInfo


class LabelEntry(NamedTuple):
    """One part of a path."""

    name: str
    #: When it was entered, or any other number that tells two entries into one label apart. They count as two calls.
    entry: int = 0
    meta: dict[str, Any] | None = None
    work: DeclaredWork | None = None
    resumed: bool = False
    #: Whether it was open before the capture began. If it is open around a replay too, it appears once.
    outer: bool = False


EntryPath = tuple[LabelEntry, ...]


class CallOfLaunch(NamedTuple):
    """The op call that made a launch in another trace."""

    ops: OpTree
    row: int
    #: Tells the launches of one call apart.
    launch: int


class EventLabel(NamedTuple):
    path: EntryPath = ()
    #: In backward, the labels around `backward()`. Otherwise the same as `path`.
    launch_path: EntryPath = ()
    backward: bool = False
    op: OpInfo = OpInfo()
    #: Whether the event fits several labels, of which `path` is the deepest common ancestor.
    ambiguous: bool = False
    call: CallOfLaunch | None = None


def store(
    subject: TraceToLabel,
    replays: Sequence[int],
    labels: Sequence[EventLabel],
    source: Literal["id", "annotation", "borrowed"],
    partial: bool = False,
) -> dict[int, Match]:
    """One match for all of `replays`, which show the same events. `labels` are in the events' start order."""
    trace, launches = subject.trace, subject.launches
    scopes, calls = _ScopeList(), _CallList()
    nodes = []
    for number, label in zip(trace.gpu.signature[launches.rows(replays[0])].tolist(), labels, strict=True):
        event = trace.signatures[number]
        node = Node(
            id=None,
            kind=event.kind,
            name=event.name,
            grid=event.grid or None,
            block=event.block or None,
            bytes=event.bytes if event.bytes >= 0 else None,
            deps=(),
            scope=scopes.add(label.path, "backward" if label.backward else "forward"),
            launch_scope=scopes.add(label.launch_path, "forward") if label.backward else None,
            phase="backward" if label.backward and not label.path else None,
            ambiguous=label.ambiguous,
            call=calls.add(label.call, event.kind == "kernel") if label.call else None,
            **label.op._asdict(),
        )
        nodes.append(node)
    pin = Pin(source, tuple(sorted(trace.gpu.correlation[launches.first[list(replays)]].tolist())), partial)
    key = hashlib.sha256(msgspec.json.encode((scopes.items, nodes, pin))).hexdigest()[:12]
    graph = Graph(key, "", (), tuple(scopes.items), tuple(nodes), pinned=pin, calls=tuple(calls.items))
    return dict.fromkeys(replays, stored_match(graph, subject.options))


class _ScopeList:
    def __init__(self) -> None:
        self.items: list[Scope] = []
        self._index: dict[tuple[int | None, str, int, Phase], int] = {}

    def add(self, path: EntryPath, phase: Phase) -> int | None:
        """The index of the path's innermost scope."""
        scope = None
        for name, entry, meta, work, resumed, outer in path:
            index = self._index.setdefault((scope, name, entry, phase), len(self.items))
            if index == len(self.items):
                # A label declares the work of its own entry, not that of the backward pass that is filed under it.
                flops, size = work if work and phase == "forward" else (None, None)
                self.items.append(Scope(name, scope, phase, meta, outer, flops=flops, bytes=size, resumed=resumed))
            scope = index
        return scope


class _CallList:
    def __init__(self) -> None:
        self.items: list[OpCall] = []
        self._index: dict[tuple[OpTree, int, int], int] = {}
        self._uses: Counter[CallOfLaunch] = Counter()

    def add(self, call: CallOfLaunch, is_kernel: bool) -> int | None:
        """The index of the innermost call.

        Equal kernels that cannot be told apart all stand for the first launch that fits them. Still, each ran in a call
        of its own. A copy differs: it may give two events.
        """
        turn = self._uses[call]
        self._uses[call] += is_kernel
        parent = None
        for row in call.ops.nest(call.row):
            index = self._index.setdefault((call.ops, row, turn), len(self.items))
            if index == len(self.items):
                self.items.append(msgspec.structs.replace(call.ops.describe(row), parent=parent))
            parent = index
        return parent


class StoredSource(LabelSource[None]):
    def label(self, subject: TraceToLabel, loaded: Sequence[None], replays: Sequence[int]) -> Verdicts:
        trace, launches = subject.trace, subject.launches
        by_correlation: dict[int, Match] = {}
        for graph in trace.graphs:
            if graph.pinned:
                stored = stored_match(graph, subject.options)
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
    evidence = LabelEvidence[graph.pinned.source.upper()]
    match = at_nodes(Scopes(graph, options), np.arange(len(graph.nodes)), evidence, graph.pinned.partial)
    of_event = [
        LabelEvidence.AMBIGUOUS if n.ambiguous else LabelEvidence.NONE if n.scope is None else evidence
        for n in graph.nodes
    ]
    return match._replace(name=graph.name or None, evidence=np.array(of_event, np.int8))
