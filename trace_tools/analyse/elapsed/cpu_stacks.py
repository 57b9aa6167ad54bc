"""What the CPU was doing at given times, as paths from the outermost range or function to the innermost call.

    main thread       [train_step..........................................]
                         [loss.backward()..................]  [aten::item..]
    autograd thread            [MmBackward0......]              [cudaStreamSynchronize]
                                  [aten::mm...]
    asked about                     |--A--|          |-B-|          |--C--|

A is `train_step / loss.backward() / MmBackward0 / aten::mm`, B is `train_step / loss.backward()`, and C ends with the
synchronisation. The thread that calls `backward()` waits while autograd's thread works, so the two read as one.

The innermost event at a time is the last to begin of those that are open. An event's parent is the last to begin, of
those before it that are still open at its middle: their ends may cross, as a `record_function` range begins inside
the Python frame of its `__enter__` and ends inside that of its `__exit__`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.elapsed.intervals import Periods
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.steps.engines import is_engine_range
from trace_tools.attribute.timeline.nesting import Nest, outer_first
from trace_tools.model import markers
from trace_tools.model.paths import ROOT, Path
from trace_tools.model.trace import Calls, CpuEvents, Role, TrackId
from trace_tools.read.roles import AUTOGRAD_THREAD, MODULE_PREFIX
from trace_tools.util import arrays
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, order_by, run_starts, sum_by, take, windows

#: Of events that begin and end together, one of an earlier role is the outer one.
_CODE = (Role.RANGE, Role.LABEL, Role.MODULE, Role.FRAME, Role.EVALUATE, Role.BACKWARD, Role.OP)
#: As in `<built-in method to of Tensor object at 0x7f3a>`, which would make a path of its own for every tensor.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_LAUNCH = re.compile(r"[a-z]+[A-Z]?\w*?(Launch|Memcpy|Memset|Enqueue)\w*$")
#: A thread is autograd's if this share of its launches are in backward passes. Hooks may launch the rest.
_MOSTLY = 0.9


class Stacks(NamedTuple):
    """Stretches of time in which the CPU's path stayed the same."""

    #: The row among the periods that were asked about.
    period: Ints
    #: A path's number, for `CpuStacks.path`.
    node: Ints
    start: Ints
    end: Ints

    def only(self, rows: Ints | Bools) -> Stacks:
        return Stacks(*(column[rows] for column in self))


class _Open(NamedTuple):
    """CPU events, outer ones first."""

    start: Ints
    end: Ints
    name: Ints
    node: Ints


class CpuStacks:
    def __init__(self, labelled: LabelledTrace) -> None:
        self._labelled, self._trace = labelled, labelled.trace
        self._names: Interner[str] = Interner()
        #: For each of the trace's names, its number in `_names`: -1 if it is left out of paths, -2 until it is needed.
        self._shown = np.full(len(self._trace.names), -2, np.int32)
        #: Each path as its parent's number and its last name's, in one integer. A parent has the lower number.
        self._nodes: Interner[int] = Interner({-1: ROOT})
        #: By the `id` of a table of events. `nn.DataParallel` starts new threads in each step, thousands in all.
        self._extents: dict[int, tuple[Ints, Ints]] = {}
        #: PyTorch's traces put all overhead on a track of its own, which is no thread that calls CUDA.
        self._of_nobody = np.setdiff1d(self._trace.cpu[Role.OVERHEAD].thread, self._trace.calls.thread).tolist()

        launches, count = labelled.launches, len(self._trace.threads) + 1  # the spare row at -1 is for no thread
        self._launch_counts = sum_by(launches.thread, np.ones(len(launches), bool), count)[:-1]
        in_backward = sum_by(launches.thread, labelled.launch_ranges.backward, count)[:-1]
        self._is_autograd = in_backward > _MOSTLY * self._launch_counts

    def paths(self, time: Ints, most: int) -> tuple[list[Path], Ints]:
        """The `most` paths with the most `time` at or below them, and for each node its nearest ancestor among them."""
        keys, names, totals = list(self._nodes), list(self._names), time.tolist()
        for node in range(len(keys) - 1, ROOT, -1):
            totals[keys[node] >> 32] += totals[node]
        is_kept = np.zeros(len(keys), bool)
        is_kept[np.argsort(-ints(totals), kind="stable")[:most]] = True
        paths: list[Path] = [()]
        becomes = [ROOT]
        for key, total, kept in zip(keys[1:], totals[1:], is_kept[1:].tolist(), strict=True):
            becomes.append(len(paths) if kept and total else becomes[key >> 32])
            if kept and total:
                paths.append((*paths[becomes[key >> 32]], names[key & 0xFFFFFFFF]))
        return paths, ints(becomes)

    def launching_nodes(self) -> Bools:
        """For each node: whether a call that puts work on the GPU is at or below it."""
        keys, is_launch = list(self._nodes), [bool(_LAUNCH.match(name)) for name in self._names]
        launching = [False] * len(keys)
        for node in range(len(keys) - 1, ROOT, -1):
            if launching[node] or is_launch[keys[node] & 0xFFFFFFFF]:
                launching[node] = launching[keys[node] >> 32] = True
        return np.array(launching, bool)

    def __len__(self) -> int:
        return len(self._nodes)

    def main_thread(self, beside: int | None = None) -> int:
        """The thread that drives the GPU, in the process of the thread `beside`. -1 if no launch was recorded."""
        return self._main_threads.get(None if beside is None else self._trace.threads[beside].pid, -1)

    @cached_property
    def _main_threads(self) -> dict[TrackId | None, int]:
        """By process, and under None that of the whole trace."""
        cpu, count = self._trace.cpu, len(self._launch_counts)
        steps, forward_ops = (np.bincount(cpu[role].thread, minlength=count) for role in (Role.STEP, Role.FORWARD))
        likeliest_last = np.lexsort(
            (-np.arange(count), self._launch_counts, forward_ops, steps > 0, ~self._is_autograd)
        )
        threads = likeliest_last[self._launch_counts[likeliest_last] > 0].tolist()
        return {process: thread for thread in threads for process in (None, self._trace.threads[thread].pid)}

    def during(self, periods: Periods, thread: Ints, launching_threads: Ints) -> Iterator[Stacks]:
        """What each period's thread did in it. Together the stretches cover the periods, which are in order and apart.

        `launching_threads` are those that launch on the device, the busiest first. Where a thread other than the main
        one has nothing open, it is taken to wait for the main one, as those of `nn.DataParallel` do.
        """
        teams: dict[tuple[int, ...], list[Ints]] = {}
        for number, rows in groups(thread):
            teams.setdefault(self._team(number, launching_threads), []).append(rows)
        unexplained: dict[tuple[int, ...], list[Stacks]] = {}
        for team, parts in teams.items():
            rows = np.sort(np.concatenate(parts))
            main_team = self._team(self.main_thread(team[0]), launching_threads) if team else team
            for found in self._of_team(team, Periods(periods.start[rows], periods.end[rows])):
                found = found._replace(period=rows[found.period])
                if team[:1] != main_team[:1] and (is_empty := found.node == ROOT).any():
                    unexplained.setdefault(main_team, []).append(found.only(is_empty))
                    found = found.only(~is_empty)
                yield found
        for team, pieces in unexplained.items():
            left = Stacks(*map(np.concatenate, zip(*pieces, strict=True)))
            left = left.only(np.argsort(left.start))
            for found in self._of_team(team, Periods(left.start, left.end)):
                yield found._replace(period=left.period[found.period])

    def _team(self, thread: int, launching_threads: Ints) -> tuple[int, ...]:
        """The threads that read as one with this one: the caller of `backward()`, then autograd's for the device."""
        if thread < 0:
            return ()
        if thread != (main := self.main_thread(thread)):
            return (main, thread) if self._is_autograd[thread] else (thread,)
        return (main, *launching_threads[self._is_autograd[launching_threads] & (launching_threads != main)][:1])

    def _of_team(self, team: tuple[int, ...], periods: Periods) -> Iterator[Stacks]:
        """A bounded number of events at a time, since a trace may have millions of Python frames."""
        cpu = self._trace.cpu
        tables: list[CpuEvents | Calls] = [cpu[role] for role in _CODE]
        tables += [self._trace.calls, cpu[Role.SYNC], cpu[Role.OTHER_CALL], cpu[Role.OS_CALL]]
        chosen = [self._rows_during(table, team, periods) for table in tables]
        # A call such as `cudaFree` is among both the calls and the synchronisations.
        chosen[-3] = chosen[-3][~np.isin(cpu[Role.SYNC].name[chosen[-3]], self._trace.calls.name[chosen[-4]])]
        chosen[-1] = chosen[-1][~self._is_spent_waiting(chosen[-1], team)]
        overhead = self._overhead(team)

        stride = max(arrays.WINDOW // 64, 1)
        sample = np.concatenate([table.start[rows[::stride]] for table, rows in zip(tables, chosen, strict=True)])
        edges = np.unique(np.sort(sample)[64::64]).astype(np.int64)
        batches = [_in_batches(table.start, rows, edges) for table, rows in zip(tables, chosen, strict=True)]
        del chosen
        still_open = _Open(*np.zeros((4, 0), np.int64))
        limits = [int(periods.start[0]), *edges.tolist(), int(periods.end[-1])]
        for since, until, *rows_by_table in zip(limits, limits[1:], *batches, strict=False):
            events, nest = self._nested(still_open, tables, rows_by_table)
            yield self._stretches(events, nest, overhead, periods, since, until)
            still_open = _Open(*(column[events.end > until] for column in events))

    def _rows_during(self, table: CpuEvents | Calls, team: tuple[int, ...], periods: Periods) -> Ints:
        if id(table) not in self._extents:
            self._extents[id(table)] = _extent_of_each_thread(table.thread, len(self._trace.threads))
        first, stop = (column[list(team)] for column in self._extents[id(table)])
        found = [np.zeros(0, np.int32)]
        for at in range(first.min(initial=len(table.start)), stop.max(initial=0), arrays.WINDOW):
            window = slice(at, min(at + arrays.WINDOW, stop.max()))
            rows = np.flatnonzero(np.isin(table.thread[window], team) & (table.duration[window] > 0)) + at
            rows = rows[periods.overlap(table.start[rows], table.start[rows] + table.duration[rows])]
            found.append(rows[self._shown_names(table.name[rows]) >= 0].astype(np.int32))
        return np.concatenate(found)

    def _is_spent_waiting(self, rows: Ints, team: tuple[int, ...]) -> Bools:
        """For calls to the operating system: whether the team's other thread called CUDA meanwhile."""
        events, calls = self._trace.cpu[Role.OS_CALL], self._trace.calls
        if len(team) < 2 or not len(rows):
            return np.zeros(len(rows), bool)
        starts, began = np.sort(calls.start[np.isin(calls.thread, team)]), events.start[rows]
        return np.searchsorted(starts, began, "right") < np.searchsorted(starts, began + events.duration[rows])

    def _overhead(self, team: tuple[int, ...]) -> tuple[Nest, Ints]:
        """With the number of each one's name."""
        events = self._trace.cpu[Role.OVERHEAD]
        rows = outer_first(events, np.flatnonzero(np.isin(events.thread, [*team, *self._of_nobody])))
        start = events.start[rows].astype(np.int64)
        return Nest(start, start + events.duration[rows]), self._shown_names(events.name[rows])

    def _nested(self, before: _Open, tables: list[CpuEvents | Calls], rows: list[Ints]) -> tuple[_Open, Nest]:
        """The events that are still open, and then those at `rows` of each table, each with its path."""
        start, duration, name = (
            np.concatenate([getattr(table, column)[own] for table, own in zip(tables, rows, strict=True)], dtype="i8")
            for column in ("start", "duration", "name")
        )
        is_call = np.arange(len(start)) >= sum(map(len, rows[: len(_CODE)]))
        order = order_by(start, is_call, -duration)
        new = _Open(start[order], (start + duration)[order], self._shown[name[order]], np.zeros(len(order), np.int64))
        events = _Open(*(np.append(old, more) for old, more in zip(before, new, strict=True)))
        nest, known = Nest(events.start, events.end), len(before.start)
        parent = nest.parents()
        parent[:known] = -1
        for _, level in groups(_depths(parent)[known:]):
            level += known
            events.node[level] = self._children(take(events.node, parent[level], ROOT), events.name[level])
        return events, nest

    def _stretches(
        self, events: _Open, nest: Nest, overhead: tuple[Nest, Ints], periods: Periods, since: int, until: int
    ) -> Stacks:
        """Those from `since` to `until`."""
        interruptions, their_names = overhead
        times = np.concatenate((events.start, events.end, interruptions.start, interruptions.end))
        period, start, end = periods.cut_at(times, since, until)
        node, interrupted_by = take(events.node, nest.open_at(start), ROOT), interruptions.open_at(start)
        rows = np.flatnonzero(take(their_names, interrupted_by) >= 0)
        node[rows] = self._children(node[rows], their_names[interrupted_by[rows]])
        return Stacks(period, node, start, end)

    def _children(self, parent: Ints, name: Ints) -> Ints:
        distinct, place = np.unique(parent << 32 | name, return_inverse=True)
        return self._nodes.numbers(distinct.tolist())[place]

    def _shown_names(self, name: Ints) -> Ints:
        for number in np.unique(name[self._shown[name] == -2]).tolist():
            text = self._in_a_path(self._trace.names[number])
            self._shown[number] = self._names[text] if text else -1
        return self._shown[name]

    def _in_a_path(self, name: str) -> str:
        """Empty for an engine's range around a step, which would keep the same work of two steps apart."""
        if name.startswith(markers.LABEL):
            return markers.parse_label(name)[0]
        if name == AUTOGRAD_THREAD or (self._labelled.steps.from_engine and is_engine_range(name)):
            return ""
        return _ADDRESS.sub("", name.removeprefix(MODULE_PREFIX))


def _extent_of_each_thread(thread: Ints, count: int) -> tuple[Ints, Ints]:
    """Its first row, and one more than its last."""
    first, stop = np.full(count, len(thread)), np.zeros(count, np.int64)
    for window in windows(len(thread)):
        runs = np.flatnonzero(run_starts(thread[window])) + window.start
        np.minimum.at(first, thread[runs], runs)
        np.maximum.at(stop, thread[runs], np.append(runs[1:], window.stop))
    return first, stop


def _in_batches(start: Ints, rows: Ints, edges: Ints) -> list[Ints]:
    """Those of `rows` that begin before the first edge, those that begin from there to the second, and so on."""
    batch = np.empty(len(rows), np.min_scalar_type(len(edges)))
    for window in windows(len(rows)):
        batch[window] = np.searchsorted(edges, start[rows[window]], "right")
    order = np.argsort(batch, kind="stable")
    return np.split(rows[order], np.searchsorted(batch[order], np.arange(1, len(edges) + 1)))


def _depths(parent: Ints) -> Ints:
    """How many ancestors each has. Every round doubles how far `above` reaches."""
    depth, above = (parent >= 0).astype(np.int32), parent.copy()
    rows = np.flatnonzero(above >= 0)
    while len(rows):
        depth[rows] += depth[above[rows]]
        above[rows] = above[above[rows]]
        rows = rows[above[rows] >= 0]
    return depth
