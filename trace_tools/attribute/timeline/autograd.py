"""Links each autograd node of a trace to the forward op that made it, and to the thread that called `backward()`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from trace_tools.attribute.timeline.launches import processes
from trace_tools.attribute.timeline.nesting import around, concatenate, innermost, outermost, select
from trace_tools.attribute.timeline.ranges import Entries, Timeline
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.util.arrays import Ints, groups, ints, take


def autograd_nodes(trace: Trace) -> CpuEvents:
    """The events of autograd's nodes. Each node has two: the engine's whole work on it, and its own function inside."""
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


def calling_threads(trace: Trace, nodes: CpuEvents, forward_thread: Ints, timeline: Timeline, entries: Entries) -> Ints:
    """For each node, the thread that called `backward()`, or its own thread if that cannot be told.

    `forward_thread` is that of each node's op, or -1. The thread that ran the forward is taken to be the caller, and a
    node that has no op goes with the last one that has.
    """
    callers = nodes.thread.astype(np.int64)
    by_thread = dict(groups(nodes.thread))
    without_forward = []
    for thread, rows in by_thread.items():
        rows = rows[np.argsort(nodes.start[rows], kind="stable")]
        known = forward_thread[rows] >= 0
        if known.any():
            nearest = np.maximum.accumulate(np.where(known, np.arange(len(rows)), known.argmax()))
            callers[rows] = forward_thread[rows[nearest]]
        else:
            without_forward.append(thread)
    if without_forward:
        passes = {thread: select(nodes, outermost(nodes, rows)) for thread, rows in by_thread.items()}
        starts = ints(entries.start)
        # A thread that runs nodes inside a range of its own has called `backward()` itself, as for CPU tensors.
        workers = {thread for thread, own in passes.items() if (around(timeline.at, starts, own) < 0).all()}
        for thread in workers.intersection(without_forward):
            callers[by_thread[thread]] = _waiting_thread(trace, timeline, thread, passes[thread], workers)
    return callers


def _waiting_thread(trace: Trace, timeline: Timeline, worker: int, nodes: CpuEvents, workers: set[int]) -> int:
    """The thread that waits in `backward()` while `worker` runs `nodes`, or `worker` itself if that cannot be told.

    This is for when the forward ran before the trace began, as in a pipeline's schedule. Other threads may have ranges
    too, such as a data loader's. So tests are applied in turn until only one thread is left.
    """
    calls, process = trace.calls, processes(trace)
    busy_at = np.concatenate((calls.start[calls.thread == worker], nodes.start))

    def has_a_range_open(thread: int) -> bool:
        return bool((timeline.at(np.full(len(busy_at), thread), busy_at) >= 0).any())

    def is_idle_meanwhile(thread: int) -> bool:
        own = calls.start[calls.thread == thread]
        return bool((innermost(nodes, np.full(len(own), worker), own) < 0).all())

    def marks_steps(thread: int) -> bool:
        return thread in trace.cpu[Role.STEP].thread

    def runs_the_model(thread: int) -> bool:
        names = np.unique(calls.name[calls.thread == thread]).tolist()
        runs_ops = any(thread in trace.cpu[role].thread for role in (Role.FORWARD, Role.BACKWARD, Role.EVALUATE))
        return runs_ops or any("Launch" in trace.names[name] for name in names)

    def is_the_main_thread(thread: int) -> bool:
        return trace.threads[thread].tid == trace.threads[thread].pid

    left = [thread for thread in timeline.threads - workers if process[thread] == process[worker]]
    tests: tuple[Callable[[int], bool], ...] = (
        has_a_range_open,
        is_idle_meanwhile,
        marks_steps,
        runs_the_model,
        is_the_main_thread,
    )
    for test in tests:
        if len(left) > 1:
            left = list(filter(test, left)) or left
    return left[0] if len(left) == 1 else worker
