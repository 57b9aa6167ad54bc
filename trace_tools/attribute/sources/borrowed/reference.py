"""What a trace has to lend: its eager steps and its captures, each as a run of launches with their labels."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trace_tools.model.paths import Paths
from trace_tools.model.trace import Signature, Trace, TrackId
from trace_tools.read.kineto.roles import FORK
from trace_tools.util.arrays import Interner, Ints, groups, ints, run_starts, take

from ...options import Options
from ...timeline import steps as step_ranges  # as a module, since it imports this package
from ...timeline.launch_ranges import LaunchRanges, find_launch_ranges
from ...timeline.launches import find_launches
from ...timeline.nesting import innermost, middle
from ...timeline.ops import OpTree, launch_ops
from ..label_map.kinds import true_kind
from ..storing import CallOfLaunch, EntryPath, EventLabel, LabelEntry
from .align import Work
from .common_label import names

_ADDS_NODE = re.compile(r"(?P<memcpy>Memcpy)|(?P<memset>Memset)|(?P<kernel>Launch(?!HostFunc))")
#: The names of work of which only the kind is known.
KERNEL, MEMCPY, MEMSET = range(3)


class Vocabulary:
    """Numbers names, shapes and labels alike for every trace."""

    def __init__(self) -> None:
        self._names: Interner[Hashable] = Interner({"kernel": KERNEL, "memcpy": MEMCPY, "memset": MEMSET})
        self._shapes: Interner[Hashable] = Interner()
        self._labels: Interner[tuple[Any, ...]] = Interner()

    def work(self, signatures: Sequence[Signature]) -> Work:
        pairs = np.array([self._numbers(signature) for signature in signatures], np.int32).reshape(-1, 2)
        return Work(pairs[:, 0].copy(), pairs[:, 1].copy())

    def _numbers(self, signature: Signature) -> tuple[int, int]:
        kind, name, grid, block, size = signature
        if true_kind(kind, name) != "kernel":
            return self._names[true_kind(kind, name)], self._shapes[size] if kind != "kernel" and size >= 0 else -1
        return self._names[name,] if name else KERNEL, self._shapes[grid, block] if grid and block else -1

    def range_names(self) -> set[str]:
        return {name for path, launch_path, *_ in self._labels for name in path + launch_path}

    def labels(self, labels: Iterable[EventLabel]) -> Ints:
        """Two entries into the same ranges get one number."""
        return self._labels.numbers((names(x.path), names(x.launch_path), *x[2:5]) for x in labels)


@dataclass(frozen=True, eq=False)
class Run:
    work: Work
    stream: Ints
    labels: Sequence[EventLabel]
    #: Equal for equal labels.
    label_number: Ints
    #: For a capture whose launches do not name their kernels: the function that made each launch.
    call: Ints | None = None
    captured: bool = False

    def __len__(self) -> int:
        return len(self.work)

    def part(self, rows: slice) -> Run:
        call = None if self.call is None else self.call[rows]
        return Run(self.work[rows], self.stream[rows], self.labels[rows], self.label_number[rows], call, self.captured)

    @functools.cached_property
    def content(self) -> bytes:
        streams = np.unique(self.stream, return_inverse=True)[1]
        names = self.work.name if self.call is None else self.work.name + (self.call.astype(np.int64) << 32)
        return np.stack((names, self.work.shape, streams, self.label_number), axis=1).tobytes()

    @functools.cached_property
    def text(self) -> bytes:
        """The names, four bytes each, for searching."""
        return self.work.name.astype(np.int32).tobytes()

    @functools.cached_property
    def counts(self) -> Counter[int]:
        return Counter(self.work.name.tolist())


class Capture(NamedTuple):
    run: Run
    end: int


class Eager(NamedTuple):
    """The same launches, cut in three ways. A graph is looked for in the shortest runs that it fits."""

    #: One of each step's equal repetitions.
    periods: list[Run]
    steps: list[Run]
    whole: list[Run]


def eager_runs(traces: Iterable[Trace], vocabulary: Vocabulary, options: Options) -> Eager:
    steps, whole = [], []
    for trace in traces:
        launches = find_launches(trace, Counter())
        of_event = launches.per_event(np.arange(len(launches)))
        rows = np.flatnonzero(((launches.call >= 0) & ~launches.is_replay)[of_event])
        rows = rows[np.argsort(launches.time[of_event[rows]], kind="stable")]
        thread, time = launches.thread[of_event[rows]], launches.time[of_event[rows]]
        labels = _labels(trace, thread, time, options)
        step = step_ranges.find_steps(trace, launches).of_launch[of_event[rows]]
        work = vocabulary.work(trace.signatures)[trace.gpu.signature[rows]]
        lane = trace.gpu.lane[rows]
        stream = Interner[TrackId]().numbers(lane.stream for lane in trace.lanes)[lane]
        device = Interner[TrackId]().numbers(lane.device for lane in trace.lanes)[lane]
        for _, own in groups(device * len(trace.threads) + _processes(trace)[thread]):
            chosen = [labels[row] for row in own.tolist()]
            whole.append(Run(work[own], stream[own], chosen, vocabulary.labels(chosen)))
            cuts = [*np.flatnonzero(run_starts(step[own])).tolist(), len(own)]
            steps += [whole[-1].part(slice(start, stop)) for start, stop in zip(cuts, cuts[1:], strict=False)]
    steps = _distinct(steps)
    return Eager(_distinct(map(_one_period, steps)), steps, whole)


def _distinct(runs: Iterable[Run]) -> list[Run]:
    first: dict[bytes, Run] = {}
    for run in runs:
        first.setdefault(run.content, run)
    return list(first.values())


def _one_period(run: Run) -> Run:
    size = len(run.content) // len(run)
    shift = (2 * run.content).find(run.content, 1)
    period = int(np.lcm(shift, size)) // size
    # Equal layers under equal labels repeat too, but then any of them has the labels of all.
    return run.part(slice(period)) if period < len(run) else run


def has_capture(trace: Trace) -> bool:
    begins = [number for number, name in enumerate(trace.names) if "BeginCapture" in name]
    return bool(begins) and bool(np.isin(trace.calls.name, begins).any())


def captures(trace: Trace, vocabulary: Vocabulary, options: Options) -> list[Capture]:
    """In the order in which they ended. A launch that was captured has no GPU event."""
    if not has_capture(trace):
        return []
    calls = trace.calls
    kinds = {
        name: found.lastgroup for name in set(calls.name.tolist()) if (found := _ADDS_NODE.search(trace.names[name]))
    }
    rows = np.flatnonzero(np.isin(calls.name, list(kinds)) & ~np.isin(calls.correlation, trace.gpu.correlation))
    rows = _outermost(trace, rows[np.lexsort((-calls.duration[rows], calls.start[rows]))])
    labels = _labels(trace, calls.thread[rows], middle(calls.start, calls.duration)[rows], options)
    unnamed = vocabulary.work([Signature(kind, "", (), (), -1) for kind in ("kernel", "memcpy", "memset")])
    by_kind = ints(("kernel", "memcpy", "memset").index(kinds[name] or "") for name in calls.name[rows].tolist())
    named = vocabulary.work(trace.signatures)
    signature = calls.signature[rows]
    work = Work(
        np.where(signature >= 0, take(named.name, signature), unnamed.name[by_kind]), take(named.shape, signature)
    )
    waits = np.isin(calls.name, [number for number, name in enumerate(trace.names) if FORK in name])
    wait_times, times, process = np.sort(calls.start[waits]), calls.start[rows], _processes(trace)

    found_captures = []
    spans = _capture_spans(trace)
    begins, ends = ints(span[1] for span in spans), ints(span[2] for span in spans)
    processes = process[ints(span[0] for span in spans)]
    for thread, begin, end in spans:
        inside = np.arange(*np.searchsorted(times, (begin, end)))
        threads = calls.thread[rows[inside]]
        alone = np.count_nonzero((begins < end) & (ends > begin) & (processes == process[thread])) <= 1
        inside = inside[process[threads] == process[thread] if alone else threads == thread]
        if not len(inside):
            continue
        # Calls do not name their stream, so once a capture has forked, any two launches may be on two branches.
        forks = np.searchsorted(wait_times, begin) < np.searchsorted(wait_times, end)
        stream = np.arange(len(inside)) * int(forks)
        chosen = [labels[row] for row in inside.tolist()]
        call = calls.name[rows[inside]] if (work.name[inside] == KERNEL).any() else None
        found_captures.append(Capture(Run(work[inside], stream, chosen, vocabulary.labels(chosen), call, True), end))
    return found_captures


def _outermost(trace: Trace, rows: Ints) -> Ints:
    """Of calls in start order, those that are not made by another, as the driver's launch is by the runtime's."""
    calls, kept = trace.calls, np.ones(len(rows), bool)
    for _, own in groups(calls.thread[rows]):
        start, correlation = calls.start[rows[own]], calls.correlation[rows[own]]
        end = start + calls.duration[rows[own]]
        reach = np.maximum.accumulate(end)[:-1]
        repeats = ~run_starts(correlation)[1:] & (correlation[1:] != 0)
        kept[own[1:]] = ~((start[1:] < reach) & (end[1:] <= reach) | repeats)
    return rows[kept]


def _capture_spans(trace: Trace) -> list[tuple[int, int, int]]:
    """The thread, begin and end of each capture that the trace holds all of."""
    calls = trace.calls
    marks = {n: "Begin" in name for n, name in enumerate(trace.names) if re.search("(Begin|End)Capture", name)}
    rows = np.flatnonzero(np.isin(calls.name, list(marks)))
    begun: dict[int, int] = {}
    spans = []
    for row in rows[np.argsort(calls.start[rows], kind="stable")].tolist():
        thread, time = int(calls.thread[row]), int(calls.start[row])
        if marks[int(calls.name[row])]:
            begun[thread] = time
        elif thread in begun:
            spans.append((thread, begun.pop(thread), time))
    return spans


def _processes(trace: Trace) -> Ints:
    return Interner[TrackId]().numbers(thread.pid for thread in trace.threads)


def both_surroundings(trace: Trace, thread: Ints, time: Ints, options: Options) -> tuple[LaunchRanges, LaunchRanges]:
    """With nothing hidden: backward work under its forward code, and under the labels around `backward()`."""
    options = Options(modules=options.modules is not False)
    forward = find_launch_ranges(trace, thread, time, Paths(), options, lambda name: False)
    if not forward.backward.any():
        return forward, forward
    return forward, find_launch_ranges(
        trace, thread, time, Paths(), replace(options, backward="launch"), lambda name: False
    )


def _labels(trace: Trace, thread: Ints, time: Ints, options: Options) -> list[EventLabel]:
    forward, at_launch = both_surroundings(trace, thread, time, options)
    paths = _parts(forward)
    launch_paths = paths if at_launch is forward else _parts(at_launch)
    ops = OpTree(trace)
    rows = innermost(ops.ops, thread, time).tolist()
    calls = (CallOfLaunch(ops, row, launch) if row >= 0 else None for launch, row in enumerate(rows))
    infos, backward = launch_ops(trace, thread, time), forward.backward.tolist()
    return list(map(EventLabel, paths, launch_paths, backward, infos, itertools.repeat(False), calls))


def _parts(surroundings: LaunchRanges) -> list[EntryPath]:
    entries = surroundings.entries
    parts: list[EntryPath] = [()] * (len(entries.parent) + 1)
    for entry, (parent, range_, start) in enumerate(zip(entries.parent, entries.range, entries.start, strict=True)):
        parts[entry] = (*parts[parent], LabelEntry(range_.name, start, None, range_.work))
    return [parts[entry] for entry in surroundings.entry.tolist()]
