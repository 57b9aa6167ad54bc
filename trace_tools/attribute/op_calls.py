"""The op calls behind the GPU events, and the work that labels declare: what a count of FLOPs and bytes goes by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.timeline.launches import processes
from trace_tools.attribute.timeline.nesting import innermost, parents, select
from trace_tools.attribute.timeline.ops import OpTree
from trace_tools.model import markers
from trace_tools.model.labelmap import Graph, OpCall
from trace_tools.model.markers import DeclaredWork
from trace_tools.model.trace import Role
from trace_tools.util.arrays import Interner, Ints, ints, take, with_ancestors

T = TypeVar("T")


@dataclass(frozen=True)
class CallTree(Generic[T]):
    """A row for each time that something ran, so that a call in a graph has a row per replay.

    If `aten::linear` calls `aten::addmm`, which launches a memset and a kernel, there are two rows. Both events name
    the row of `addmm`, whose parent is that of `linear`. A row may have no event at or below it.
    """

    #: For each GPU event, the row of the innermost call that it belongs to, or -1.
    of_event: Ints
    #: For each row, the row of the call around it, or -1.
    parent: Ints
    #: For each row, an index into `descriptions`, which holds each distinct one once.
    description: Ints
    descriptions: tuple[T, ...]


class _GraphCalls(NamedTuple):
    """The rows that each replay of one graph adds, numbered from 0."""

    of_node: Ints
    parent: Ints
    description: Ints


def op_calls(labelled: LabelledTrace, of_launch: Ints) -> CallTree[OpCall]:
    """From the trace's own ops for an eager event, and from its graph for a replayed one.

    `of_launch` is `EventTable.op_of_launch`.
    """
    tree = OpTree(labelled.trace)
    descriptions: Interner[OpCall] = Interner()
    rows = np.flatnonzero(with_ancestors(of_launch, tree.parent))
    renumbered = np.full(len(tree.ops), -1)
    renumbered[rows] = np.arange(len(rows))
    pairs = tree.ops.name[rows].astype(np.int64) << 32 | tree.ops.inputs[rows]
    _, first, pair_of = np.unique(pairs, return_index=True, return_inverse=True)
    description = descriptions.numbers(map(tree.describe, rows[first].tolist()))[pair_of]

    def calls_of(graph: Graph) -> _GraphCalls:
        return _GraphCalls(
            ints(-1 if node.call is None else node.call for node in graph.nodes),
            ints(-1 if call.parent is None else call.parent for call in graph.calls),
            descriptions.numbers(replace(call, parent=None) for call in graph.calls),
        )

    of_launch, parent = take(renumbered, of_launch), take(renumbered, tree.parent[rows])
    return CallTree(*_with_replays(labelled, of_launch, parent, description, calls_of), tuple(descriptions))


def declared_work(labelled: LabelledTrace) -> CallTree[DeclaredWork]:
    """The entries into `label(name, flops=, bytes=)`. A backward event is in those that were open while it ran."""
    trace, launches = labelled.trace, labelled.launches
    labels = trace.cpu[Role.LABEL]
    declared = {name: work for name in set(labels.name.tolist()) if (work := markers.parse_work(trace.names[name]))}
    labels = select(labels, np.isin(labels.name, list(declared)))
    descriptions: Interner[DeclaredWork] = Interner()
    description = descriptions.numbers(declared[name] for name in labels.name.tolist())
    of_launch = innermost(labels, launches.thread, launches.time)
    # Autograd's thread works for the thread that waits in `backward()`.
    process = processes(trace)
    in_process = innermost(labels, take(process, launches.thread), launches.time, process[labels.thread])
    of_launch = np.where((of_launch < 0) & labelled.launch_ranges.backward, in_process, of_launch)

    def entries_of(graph: Graph) -> _GraphCalls:
        rows: dict[int | None, int] = {None: -1}
        parent: list[int] = []
        works: list[DeclaredWork] = []
        for index, scope in enumerate(graph.scopes):
            rows[index] = rows[scope.parent]
            # A scope that was open before the capture began holds more than this graph.
            if (scope.flops, scope.bytes) != (None, None) and not scope.outer:
                parent.append(rows[index])
                rows[index] = len(works)
                works.append(DeclaredWork(scope.flops, scope.bytes))
        of_node = ints(rows[n.scope] if rows[n.scope] >= 0 else rows[n.launch_scope] for n in graph.nodes)
        return _GraphCalls(of_node, ints(parent), descriptions.numbers(works))

    return CallTree(*_with_replays(labelled, of_launch, parents(labels), description, entries_of), tuple(descriptions))


def _with_replays(
    labelled: LabelledTrace, of_launch: Ints, parent: Ints, description: Ints, calls_of: Callable[[Graph], _GraphCalls]
) -> tuple[Ints, Ints, Ints]:
    """Adds the rows of each replay to those of the CPU side, below the row that the replay was launched in."""
    launches, replays = labelled.launches, labelled.replays
    of_event = launches.per_event(of_launch.astype(np.int32))
    all_parents, all_descriptions = [parent.astype(np.int32)], [description.astype(np.int32)]
    offset = len(parent)
    known: dict[int, _GraphCalls] = {}
    for launch, match in zip(replays.launch.tolist(), replays.match, strict=True):
        if match is None:
            continue
        graph = match.scopes.graph
        if id(graph) not in known:
            known[id(graph)] = calls_of(graph)
        calls = known[id(graph)]
        if len(calls.parent):
            row = take(calls.of_node, match.node)
            of_event[launches.rows(launch)] = np.where(row >= 0, row + offset, of_launch[launch])
            all_parents.append(np.where(calls.parent >= 0, calls.parent + offset, of_launch[launch]).astype(np.int32))
            all_descriptions.append(calls.description.astype(np.int32))
            offset += len(calls.parent)
    return of_event, np.concatenate(all_parents), np.concatenate(all_descriptions)
