"""From a label for each event of a replay to the pinned graph that holds those labels."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from trace_tools.model.labelmap import Graph, Node, Phase, Pin, Scope

from ..timeline.ops import OpInfo
from .evidence import Evidence
from .match import Match
from .stored import pinned_match


class Part(NamedTuple):
    name: str
    #: Tells two entries into one label apart.
    entry: int = 0
    meta: dict[str, Any] | None = None


Parts = tuple[Part, ...]


class Label(NamedTuple):
    path: Parts = ()
    #: In backward, the labels around `backward()`. Otherwise the same as `path`.
    launch_path: Parts = ()
    backward: bool = False
    op: OpInfo = OpInfo()
    ambiguous: bool = False


def pin(
    evidence: Evidence,
    replays: Sequence[int],
    labels: Sequence[Label],
    source: Literal["annotation", "borrowed"],
    partial: bool = False,
) -> dict[int, Match]:
    """One match for all of `replays`, which show the same events. `labels` are in the events' start order."""
    trace, launches = evidence.trace, evidence.launches
    scopes: list[Scope] = []
    numbers: dict[tuple[int | None, str, int, Phase], int] = {}

    def scope_of(parts: Parts, phase: Phase) -> int | None:
        scope = None
        for name, entry, meta in parts:
            number = numbers.setdefault((scope, name, entry, phase), len(scopes))
            if number == len(scopes):
                scopes.append(Scope(name, scope, phase, meta))
            scope = number
        return scope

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
            scope=scope_of(label.path, "backward" if label.backward else "forward"),
            launch_scope=scope_of(label.launch_path, "forward") if label.backward else None,
            phase="backward" if label.backward and not label.path else None,
            ambiguous=label.ambiguous,
            **label.op._asdict(),
        )
        nodes.append(node)
    pinned = Pin(source, tuple(sorted(trace.gpu.correlation[launches.first[list(replays)]].tolist())), partial)
    key = hashlib.sha256(msgspec.json.encode((scopes, nodes, pinned))).hexdigest()[:12]
    graph = Graph(key, "", (), tuple(scopes), tuple(nodes), pinned=pinned)
    return dict.fromkeys(replays, pinned_match(graph, evidence.options))
