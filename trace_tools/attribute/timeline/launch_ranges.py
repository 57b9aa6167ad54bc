"""The ranges that label a launch. Mostly they are those around it, but in a backward pass those of its forward code.

    main thread       step: [ mlp: aten::mm #7 ]  [ loss.backward():                                   ]
    autograd's thread                                [ MmBackward0 #7: k1 ] [ AccumulateGrad: nccl: k2 ]

`k1` is launched by the node that op 7 made, so its path is that op's: `step/mlp`. No op made `AccumulateGrad`, so `k2`
gets the ranges that the main thread waits in, and then those that its own thread opened: `step/loss.backward()/nccl`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Backward, Options
from trace_tools.attribute.timeline.autograd import autograd_nodes, calling_threads, forward_ops
from trace_tools.attribute.timeline.nesting import around, holders, innermost, outermost
from trace_tools.attribute.timeline.ranges import Entries, Timeline
from trace_tools.model.paths import Paths
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Bools, Ints, groups, ints, take


class LaunchRanges(NamedTuple):
    """For each launch, its innermost entry (or -1), and whether it is part of a backward pass."""

    entries: Entries
    entry: Ints
    backward: Bools


def find_launch_ranges(
    trace: Trace, thread: Ints, time: Ints, paths: Paths, options: Options, is_hidden: Callable[[str], bool]
) -> LaunchRanges:
    """The ranges that label each launch, given its time and its thread, which is -1 if it was not recorded."""
    entries = Entries(trace.origin, paths)
    timeline = Timeline(trace, entries, is_hidden, bool(options.modules))
    entry = timeline.at(thread, time)
    backward = np.zeros(len(entry), bool)
    if len(trace.cpu[Role.EVALUATE]) or len(trace.cpu[Role.BACKWARD]):
        rows, moved = BackwardPasses(trace, entries, timeline).relabel(thread, time, entry, options.backward)
        entry[rows], backward[rows] = moved, True
    return LaunchRanges(entries, entry, backward)


#: Before any time. Those of Nsight Systems can be negative.
_ALWAYS = np.iinfo(np.int64).min


class BackwardPasses:
    """Files the launches of a backward pass under the forward code that they belong to, as in the picture above."""

    def __init__(self, trace: Trace, entries: Entries, timeline: Timeline) -> None:
        self._trace = trace
        self._entries = entries
        self._timeline = timeline
        self._nodes = nodes = autograd_nodes(trace)
        self._ops = ops = trace.cpu[Role.FORWARD]
        self._entry_of_op = around(timeline.at, ints(entries.start), ops)
        #: The node that an op ran inside of, as when a checkpoint recomputes it; else -1.
        self._node_around_op = holders(nodes, ops)
        self._op_of_node = forward_ops(trace, nodes)
        forward_thread = take(np.where(self._node_around_op < 0, ops.thread, -1), self._op_of_node)
        self._caller_of_node = calling_threads(trace, nodes, forward_thread, timeline, entries)
        #: For each node, when the last op that it recomputed ended.
        self._recomputes_until = np.full(len(nodes), _ALWAYS)
        recomputed = self._node_around_op >= 0
        np.maximum.at(self._recomputes_until, self._node_around_op[recomputed], (ops.start + ops.duration)[recomputed])
        self._recorded_entries = len(entries.path)
        self._copies: dict[tuple[int, int], int] = {}

    def relabel(self, thread: Ints, time: Ints, entry: Ints, under: Backward) -> tuple[Ints, Ints]:
        """Finds the launches that are part of a backward pass. Returns their rows, and the new entry of each.

        `entry` has, for each launch, the innermost range that was open on its own thread.
        """
        node = innermost(self._nodes, thread, time)
        caller, node_began = self._last_outermost_node(thread, time)
        # An autograd thread also runs a pass's final callbacks, outside any node.
        runs_forward = np.isin(thread, self._ops.thread[self._node_around_op < 0])
        rows = np.flatnonzero((node >= 0) | (caller != thread) & ~runs_forward)
        node, thread, time, entry, caller, node_began = (
            a[rows] for a in (node, thread, time, entry, caller, node_began)
        )

        on_worker = caller != thread
        around_backward = self._timeline.at(caller, np.where(on_worker, time, node_began - 1))
        if under == "launch":
            return rows, around_backward
        op = np.where(self._sums_gradients(node, thread, time), -1, take(self._op_of_node, node))
        result = np.where(op >= 0, take(self._entry_of_op, op), around_backward)

        # That settles most launches. The rest are inside a range that the pass itself opened, or are recomputed.
        since = np.where(op >= 0, take(self._nodes.start, node), np.where(on_worker, _ALWAYS, node_began))
        in_own_range = (entry >= 0) & (take(ints(self._entries.start), entry) >= since)
        recomputed = (take(self._node_around_op, op) >= 0) | (time <= take(self._recomputes_until, node, _ALWAYS))
        for i in np.flatnonzero(in_own_range | recomputed & (op >= 0)).tolist():
            if op[i] >= 0:
                result[i] = self._inside_node(int(node[i]), int(entry[i]), int(time[i]))
            else:
                result[i] = self._copy_under(int(around_backward[i]), self._opened_since(int(entry[i]), int(since[i])))
        return rows, result

    def _last_outermost_node(self, thread: Ints, time: Ints) -> tuple[Ints, Ints]:
        """For each thread and time, takes the outermost autograd node that last began there.

        Returns the thread that called `backward()` for that node, and the node's start.
        """
        nodes = self._nodes
        caller, began = thread.astype(np.int64), time.copy()
        asked = dict(groups(thread))
        for number, rows in groups(nodes.thread):
            if number in asked:
                rows = outermost(nodes, rows)
                at = np.searchsorted(nodes.start[rows], time[asked[number]], "right") - 1
                launches, last = asked[number][at >= 0], rows[at[at >= 0]]
                caller[launches], began[launches] = self._caller_of_node[last], nodes.start[last]
        return caller, began

    def _sums_gradients(self, node: Ints, thread: Ints, time: Ints) -> Bools:
        """For each launch, whether autograd's engine made it to add up the gradients of a tensor with several users.

        The engine does that after a node's own function has returned, so such a launch belongs to no forward op.
        """
        adds = self._trace.cpu[Role.ADD]
        add = innermost(adds, thread, time)
        in_engine = (node >= 0) & (node < len(self._trace.cpu[Role.EVALUATE]))
        summing: Bools = in_engine & (add >= 0) & (take(adds.start, add) >= take(self._nodes.start, node))
        return summing

    def _inside_node(self, node: int, entry: int, time: int) -> int:
        """The entry for work that ran at `time` inside an autograd node whose forward op is known.

        That is the op's entry, with any ranges that the node opened below it. `entry` is the innermost range on the
        node's own thread.
        """
        op = int(self._op_of_node[node])
        base, outer = int(self._entry_of_op[op]), int(self._node_around_op[op])
        # A reentrant checkpoint runs the forward again inside its node, and then the backward of that.
        if outer >= 0 and self._op_of_node[outer] >= 0 and self._nodes.start[outer] < self._nodes.start[node]:
            base = self._inside_node(outer, base, int(self._ops.start[op]))
        if opened := self._opened_since(entry, int(self._nodes.start[node])):
            return self._copy_under(self._reentered_from(base, opened[0]), opened)
        # Recomputed code that is in no label of its own belongs where the labels that it does enter belong.
        if time <= self._recomputes_until[node] and (first := self._first_entry_in_node.get(node)) is not None:
            return self._reentered_from(base, first)
        return base

    def _opened_since(self, entry: int, since: int) -> list[int]:
        """`entry` and those of its ancestors that began no earlier than `since`, outermost first."""
        chain = []
        while entry >= 0 and self._entries.start[entry] >= since:
            chain.append(entry)
            entry = self._entries.parent[entry]
        return chain[::-1]

    def _reentered_from(self, base: int, entry: int) -> int:
        """Where to put a range that a checkpoint entered again while it recomputed.

        A node of `block/mlp` may recompute its whole block, and so enter `attention`. That belongs under `block`, where
        the forward pass entered it, and not under `block/mlp`. So the result is the deepest of `base` and its ancestors
        in which the forward pass entered a range of that name. If there is none, it is `base`.
        """
        name, ancestor = self._entries.range[entry].name, base
        while (ancestor, name) not in self._entered_in_forward:
            if ancestor < 0:
                return base
            ancestor = self._entries.parent[ancestor]
        return ancestor

    def _copy_under(self, base: int, chain: list[int]) -> int:
        """Adds copies of the entries in `chain` below `base`, each inside the one before. Returns the innermost."""
        for entry in chain:
            if (base, entry) not in self._copies:
                range_, start = self._entries.range[entry], self._entries.start[entry]
                self._copies[base, entry] = self._entries.add(base, range_, start)
            base = self._copies[base, entry]
        return base

    @functools.cached_property
    def _node_around_entry(self) -> list[int]:
        start = ints(self._entries.start[: self._recorded_entries])
        nodes: list[int] = innermost(self._nodes, self._timeline.entry_threads(), start).tolist()
        return nodes

    @functools.cached_property
    def _entered_in_forward(self) -> set[tuple[int, str]]:
        """Pairs of an entry and a name that was entered directly inside it."""
        parent, range_ = self._entries.parent, self._entries.range
        return {(parent[entry], range_[entry].name) for entry, node in enumerate(self._node_around_entry) if node < 0}

    @functools.cached_property
    def _first_entry_in_node(self) -> dict[int, int]:
        return {node: entry for entry, node in reversed(list(enumerate(self._node_around_entry)))}
