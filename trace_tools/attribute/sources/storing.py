"""For a source that works out a label for each event of a replay: from those labels to a match.

The match is made of a stored graph (see `stored.py`), so that `annotate` keeps the labels with no more work.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from trace_tools.attribute.sources.contract import Evidence
from trace_tools.attribute.sources.match import Match
from trace_tools.attribute.sources.stored import stored_match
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
    evidence: Evidence,
    replays: Sequence[int],
    labels: Sequence[EventLabel],
    source: Literal["annotation", "borrowed"],
    partial: bool = False,
    shown_as: str | None = None,
) -> dict[int, Match]:
    """One match for all of `replays`, which show the same events. `labels` are in the events' start order.

    The first release refuses a map with any other `source` than these two. A source that is neither gives the nearer
    one, and its true `label_source` in `shown_as`.
    """
    trace, launches = evidence.trace, evidence.launches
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
    pin = Pin(source, tuple(sorted(trace.gpu.correlation[launches.first[list(replays)]].tolist())), partial, shown_as)
    key = hashlib.sha256(msgspec.json.encode((scopes.items, nodes, pin))).hexdigest()[:12]
    graph = Graph(key, "", (), tuple(scopes.items), tuple(nodes), pinned=pin, calls=tuple(calls.items))
    return dict.fromkeys(replays, stored_match(graph, evidence.options))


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
