"""Links the autograd nodes in a trace to the forward ops that made them."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from trace_tools.attribute.timeline.nesting import concatenate
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.util.arrays import Ints, groups, take


def autograd_nodes(trace: Trace) -> CpuEvents:
    """The engine's whole work on each node, then each node's own function, which runs inside that."""
    return concatenate([trace.cpu[Role.EVALUATE], trace.cpu[Role.BACKWARD]])


def forward_ops(trace: Trace, nodes: CpuEvents) -> Ints:
    """For each node, the row of its op among `Role.FORWARD`, or -1.

    Each thread counts sequence numbers by itself, and a node names its forward thread by a number that the forward
    ops do not carry. So that thread is taken to be the one whose ops agree best with the nodes in name.
    """
    ops = trace.cpu[Role.FORWARD]
    by_thread = dict(groups(ops.thread))
    found = np.full(len(nodes), -1, np.int64)
    for thread, on_thread in groups(nodes.thread):
        pid = trace.threads[thread].pid
        numbered = on_thread[nodes.sequence_number[on_thread] >= 0]
        for _, chosen in groups(nodes.forward_thread[numbered]):
            rows = numbered[chosen]
            options = [
                _last_with_number(ops, candidates, nodes.sequence_number[rows], nodes.start[rows])
                for other, candidates in by_thread.items()
                if trace.threads[other].pid == pid
            ]
            scores = [_agreement(trace, nodes.name[rows], take(ops.name, option)) for option in options]
            if scores and max(scores) > 0 and scores.count(max(scores)) == 1:
                found[rows] = options[scores.index(max(scores))]
    return found


def _last_with_number(ops: CpuEvents, rows: Ints, number: Ints, before: Ints) -> Ints:
    """Of `rows`, the last op to begin with each number before each time. A number may recur in joined recordings."""
    # The ops and the questions are sorted together by number and time. The answer to each is the last op before it.
    numbers = np.concatenate((ops.sequence_number[rows], number))
    longest_first = np.concatenate((-ops.duration[rows], np.zeros(len(number), np.int64)))
    order = np.lexsort((longest_first, np.concatenate((ops.start[rows], before)), numbers))
    latest = np.maximum.accumulate(np.where(order < len(rows), np.arange(len(order)), -1))
    op = np.empty(len(order), np.int64)
    op[order] = take(order, latest)
    op = op[len(rows) :]
    return take(rows, np.where((op >= 0) & (numbers[op] == number), op, -1))


def _agreement(trace: Trace, node_names: Ints, op_names: Ints) -> int:
    pairs = Counter(zip(node_names.tolist(), op_names.tolist(), strict=True))
    return sum(n for (node, op), n in pairs.items() if op >= 0 and _alike(trace.names[node], trace.names[op]))


def _alike(node: str, op: str) -> bool:
    """`AddmmBackward0` is like `aten::addmm`, and `FooBackward` like `Foo`."""
    stem, made_by = (re.sub(r"Backward\d*$|[\W_]", "", name.rpartition(":")[2]).lower() for name in (node, op))
    return stem in made_by or made_by in stem
