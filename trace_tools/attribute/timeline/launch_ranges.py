"""The ranges that label a launch: those around it or, in backward, those around its forward code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trace_tools.model.paths import Paths
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Bools, Ints, groups, ints, take

from ..options import Options
from . import autograd as autograd_links
from .nesting import around, concatenate, holders, innermost
from .ranges import Entries, Timeline


@dataclass(frozen=True)
class LaunchRanges:
    """For each launch, its innermost entry (or -1), and whether it is part of a backward pass."""

    entries: Entries
    entry: Ints
    backward: Bools


def find_launch_ranges(
    trace: Trace, thread: Ints, time: Ints, paths: Paths, options: Options, is_hidden: Callable[[str], bool]
) -> LaunchRanges:
    """For launches on `thread` (-1 for none) at `time`."""
    entries = Entries(trace.origin, paths)
    timeline = Timeline(trace, entries, is_hidden, bool(options.modules))
    entry = timeline.at(thread, time)
    backward = np.zeros(len(entry), bool)
    if len(trace.cpu[Role.EVALUATE]) or len(trace.cpu[Role.BACKWARD]):
        rows, moved = _Backward(trace, entries, timeline, options).relabel(thread, time, entry)
        entry[rows], backward[rows] = moved, True
    return LaunchRanges(entries, entry, backward)


class _Backward:
    def __init__(self, trace: Trace, entries: Entries, timeline: Timeline, options: Options) -> None:
        self._trace = trace
        self._entries = entries
        self._timeline = timeline
        self._at_launch = options.backward == "launch"
        self._nodes = nodes = concatenate([trace.cpu[Role.EVALUATE], trace.cpu[Role.BACKWARD]])
        self._ops = ops = trace.cpu[Role.FORWARD]
        self._op_entry = around(timeline.at, ints(entries.start), ops)
        #: The node that an op ran inside of, as when a checkpoint recomputes it.
        self._op_node = holders(nodes, ops)
        self._link = autograd_links.forward_ops(trace, nodes)
        forward_thread = take(np.where(self._op_node < 0, ops.thread, -1), self._link)
        self._caller = autograd_links.calling_threads(trace, nodes, forward_thread, timeline.threads)
        self._recomputed_until = np.zeros(len(nodes), np.int64)
        inside = self._op_node >= 0
        np.maximum.at(self._recomputed_until, self._op_node[inside], (ops.start + ops.duration)[inside])
        self._own_entries = len(entries.path)
        self._moved: dict[tuple[int, int], int] = {}

    def relabel(self, thread: Ints, time: Ints, entry: Ints) -> tuple[Ints, Ints]:
        """The launches that are part of a backward pass, and the entry of each."""
        node = innermost(self._nodes, thread, time)
        caller, since = self._passes(thread, time)
        # An autograd thread also runs a pass's final callbacks, outside any node.
        runs_forward = np.isin(thread, self._ops.thread[self._op_node < 0])
        rows = np.flatnonzero((node >= 0) | (caller != thread) & ~runs_forward)
        node, thread, time, entry, caller, since = (a[rows] for a in (node, thread, time, entry, caller, since))

        elsewhere = caller != thread
        at_call = self._timeline.at(caller, np.where(elsewhere, time, since - 1))
        if self._at_launch:
            return rows, at_call
        op = np.where(self._sums_gradients(node, thread, time), -1, take(self._link, node))
        result = np.where(op >= 0, take(self._op_entry, op), at_call)
        since = np.where(op >= 0, take(self._nodes.start, node), np.where(elsewhere, 0, since))
        has_inner = (entry >= 0) & (take(ints(self._entries.start), entry) >= since)
        recomputes = (take(self._op_node, op) >= 0) | (time <= take(self._recomputed_until, node, 0))
        for i in np.flatnonzero(has_inner | recomputes & (op >= 0)).tolist():
            if op[i] >= 0:
                result[i] = self._inside_node(int(node[i]), int(entry[i]), int(time[i]))
            else:
                result[i] = self._graft(int(at_call[i]), self._opened_since(int(entry[i]), int(since[i])))
        return rows, result

    def _passes(self, thread: Ints, time: Ints) -> tuple[Ints, Ints]:
        """Who called the backward pass that last ran on each thread, and when its outermost node began."""
        nodes = self._nodes
        caller, since = thread.astype(np.int64), time.copy()
        asked = dict(groups(thread))
        for number, rows in groups(nodes.thread):
            if number in asked:
                rows = rows[np.lexsort((-nodes.duration[rows], nodes.start[rows]))]
                reach = np.maximum.accumulate(nodes.start[rows] + nodes.duration[rows])
                rows = rows[np.append(True, reach[1:] > reach[:-1])]
                at = np.searchsorted(nodes.start[rows], time[asked[number]], "right") - 1
                launches, last = asked[number][at >= 0], rows[at[at >= 0]]
                caller[launches], since[launches] = self._caller[last], nodes.start[last]
        return caller, since

    def _sums_gradients(self, node: Ints, thread: Ints, time: Ints) -> Bools:
        """The engine adds up the gradients of a tensor with several users after a node's own function has returned."""
        adds = self._trace.cpu[Role.ADD]
        add = innermost(adds, thread, time)
        in_engine = (node >= 0) & (node < len(self._trace.cpu[Role.EVALUATE]))
        summing: Bools = in_engine & (add >= 0) & (take(adds.start, add) >= take(self._nodes.start, node))
        return summing

    def _inside_node(self, node: int, entry: int, time: int) -> int:
        """The entry for something that ran inside a node with a known forward op, under `entry` on its own thread."""
        op = int(self._link[node])
        base, outer = int(self._op_entry[op]), int(self._op_node[op])
        if outer >= 0 and self._link[outer] >= 0 and self._nodes.start[outer] < self._nodes.start[node]:
            base = self._inside_node(outer, base, int(self._ops.start[op]))
        since = int(self._nodes.start[node])
        if inner := self._opened_since(entry, since):
            return self._graft(self._reentered_from(base, inner[0]), inner)
        # Recomputed code that is in no label of its own belongs where the labels that it does enter belong.
        if time <= self._recomputed_until[node] and (first := self._first_entered.get(node)) is not None:
            return self._reentered_from(base, first)
        return base

    def _opened_since(self, entry: int, since: int) -> list[int]:
        chain = []
        while entry >= 0 and self._entries.start[entry] >= since:
            chain.append(entry)
            entry = self._entries.parent[entry]
        return chain[::-1]

    def _reentered_from(self, base: int, entry: int) -> int:
        """The deepest of `base` and its ancestors in which forward code entered the same label, else `base`."""
        name, ancestor = self._entries.range[entry].name, base
        while (ancestor, name) not in self._forward_children:
            if ancestor < 0:
                return base
            ancestor = self._entries.parent[ancestor]
        return ancestor

    def _graft(self, base: int, chain: list[int]) -> int:
        for entry in chain:
            if (base, entry) not in self._moved:
                range_, start = self._entries.range[entry], self._entries.start[entry]
                self._moved[base, entry] = self._entries.add(base, range_, start)
            base = self._moved[base, entry]
        return base

    @functools.cached_property
    def _entry_nodes(self) -> list[int]:
        """The node that each entry was opened inside of, or -1."""
        start = ints(self._entries.start[: self._own_entries])
        nodes: list[int] = innermost(self._nodes, self._timeline.entry_threads(), start).tolist()
        return nodes

    @functools.cached_property
    def _forward_children(self) -> set[tuple[int, str]]:
        entries = self._entries
        return {(entries.parent[e], entries.range[e].name) for e, node in enumerate(self._entry_nodes) if node < 0}

    @functools.cached_property
    def _first_entered(self) -> dict[int, int]:
        return {node: entry for entry, node in reversed(list(enumerate(self._entry_nodes)))}
