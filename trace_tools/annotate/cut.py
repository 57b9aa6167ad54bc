"""Cuts a trace down to some of its steps or replays. No replay is split, and no event's times change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from trace_tools import read
from trace_tools.annotate.events import (
    EventBatch,
    GpuPositions,
    PairMatcher,
    WholeEvent,
    decode,
    id_of,
    times,
    track_of,
)
from trace_tools.annotate.options import AnnotateOptions
from trace_tools.annotate.scene import chained
from trace_tools.attribute import LabelledTrace
from trace_tools.model.numbers import Numbers
from trace_tools.model.trace import TrackId
from trace_tools.read.contract import Chunk
from trace_tools.read.kineto.events import parse_time
from trace_tools.read.tables import NO_TIME
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, run_starts, take
from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile
from trace_tools.util.memo import Memo


class _Stretches:
    """A union of intervals of time."""

    def __init__(self, start: Ints, end: Ints) -> None:
        order = np.argsort(start)
        self._start, self._reach = start[order], np.maximum.accumulate(np.maximum(end, start + 1)[order])

    def touch(self, start: Ints, end: Ints) -> Bools:
        before = np.searchsorted(self._start, np.maximum(end, start + 1)) - 1
        touching: Bools = take(self._reach, before, NO_TIME) > start
        return touching


def events_in_file(file: TraceFile, processes: Sequence[LabelledTrace]) -> Iterator[EventBatch]:
    """Scans the file that `processes` were read from."""
    traces = [labelled.trace for labelled in processes]
    pair_ends = {begin: end for trace in traces for begin, end in trace.pair_ends.items()}
    positions = GpuPositions(chained([trace.gpu.position for trace in traces]), pair_ends)
    for chunk in read.scan(file, decode, Counter()):
        if isinstance(chunk, Chunk):
            yield EventBatch(chunk.events, *positions.advance(len(chunk.events)))


class Cut:
    """Raises if no process has any of the chosen steps or replays."""

    def __init__(self, processes: Sequence[LabelledTrace], options: AnnotateOptions) -> None:
        self._cuts = [_ProcessCut(labelled, options) for labelled in processes]
        errors = [cut.nothing_kept for cut in self._cuts if cut.nothing_kept]
        if len(errors) == len(self._cuts):
            raise errors[0]
        self._kept_rows = chained([cut.kept for cut in self._cuts])
        self._stretches = Memo(self._stretches_of)
        self._pairs = PairMatcher()
        self._dropped_launches = {place: name for cut in self._cuts for place, name in cut.dropped_launches()}

    def kept_of(self, batch: EventBatch) -> list[WholeEvent]:
        """Pass it every batch of the trace, in order."""
        events = batch.events
        start = times([event.ts for event in events]) - batch.shift
        end = start + np.maximum(times([event.dur for event in events]), 0)
        phases = [event.ph for event in events]
        keep = np.array([phase == "M" for phase in phases], bool)
        pids: Interner[TrackId | None] = Interner()
        pid_numbers = pids.numbers(event.pid for event in events)
        for pid, (_, here) in zip(pids, groups(pid_numbers), strict=True):
            for stretches in self._stretches[pid]:
                keep[here] |= stretches.touch(start[here], end[here])
        keep[batch.gpu_indexes] = self._kept_rows[batch.gpu_rows]
        self._drop_launches_of_dropped_work(events, start, keep)
        _keep_flows_with_their_kernels(events, batch.gpu_indexes, keep)
        if {"B", "E", "b", "e"}.isdisjoint(phases):
            return list(compress(events, keep.tolist()))
        return _with_whole_pairs(events, batch.gpu_indexes, keep, self._pairs, self._stretches)

    def _drop_launches_of_dropped_work(self, events: list[WholeEvent], start: Ints, keep: Bools) -> None:
        """The CPU runs ahead of the GPU. A launch that stayed without its kernel would read as a lost record."""
        for index in np.flatnonzero(keep).tolist() if self._dropped_launches else ():
            event = events[index]
            name = self._dropped_launches.get((track_of(event), int(start[index])))
            if name is not None and (event.name == name or event.ph == "s"):  # the call, or the arrow from it
                keep[index] = False

    def _stretches_of(self, pid: TrackId | None) -> list[_Stretches]:
        """The times kept of a `pid`. One that is no process's own, such as the profiler's, follows them all."""
        own = id_of(pid)
        on_cpu = [cut.cpu for cut in self._cuts if any(thread.pid == own for thread in cut.labelled.trace.threads)]
        on_gpu = [cut.gpu for cut in self._cuts if any(lane.pid == own for lane in cut.labelled.trace.lanes)]
        return on_cpu or on_gpu or [cut.cpu for cut in self._cuts]


class _ProcessCut:
    """What is kept of one process: some of its GPU events, and all else that touches certain times."""

    def __init__(self, labelled: LabelledTrace, options: AnnotateOptions) -> None:
        self.labelled = labelled
        #: Says why, if this process has none of the chosen steps or replays.
        self.nothing_kept: InputError | None = None
        gpu, calls, launches = labelled.trace.gpu, labelled.trace.calls, labelled.launches
        start = gpu.start[launches.first]
        end = np.maximum.reduceat(gpu.start + gpu.duration, launches.first) if len(gpu) else start
        # For each launch, the kept step or run of replays that it is part of; or -1.
        part: Ints = np.full(len(launches), -1)
        self.cpu = _Stretches(start[:0], end[:0])
        try:
            if options.replays:
                part = self._of_replays(options.replays, start, end)
                called = np.where(launches.call < 0, start, take(calls.start, launches.call))
                self.cpu = _hulls(part, called, np.maximum(end, called + take(calls.duration, launches.call)))
            elif options.steps:
                part, self.cpu = self._of_steps(options.steps)
        except InputError as error:
            self.nothing_kept = error
        self.gpu = _hulls(part, start, end)
        self.kept = np.repeat(part >= 0, launches.count)

    def dropped_launches(self) -> Iterator[tuple[tuple[tuple[TrackId, TrackId], int], str]]:
        """The thread and start, and the name, of each call in the kept times whose GPU events are not kept."""
        trace, launches = self.labelled.trace, self.labelled.launches
        calls, rows = trace.calls, launches.call[~self.kept[launches.first] & (launches.call >= 0)]
        for row in rows[self.cpu.touch(calls.start[rows], calls.start[rows] + calls.duration[rows])].tolist():
            yield (trace.threads[calls.thread[row]], int(calls.start[row])), trace.names[calls.name[row]]

    def _of_replays(self, numbers: Numbers, start: Ints, end: Ints) -> Ints:
        """For each launch, the run of consecutive chosen replays that it is or ran among; or -1."""
        labelled = self.labelled
        replays = labelled.replays
        chosen = numbers.holds(np.arange(len(replays)))
        if not chosen.any():
            has = f"replays 0 to {len(replays) - 1}" if len(replays) else "no replays"
            raise InputError(labelled.trace.origin, f"it has {has}, so none of {numbers.text}", "Change --replays")
        launch = replays.launch[chosen]
        first = run_starts(np.flatnonzero(chosen) - np.arange(len(launch)))
        begins = np.flatnonzero(first)
        low, high = start[launch[begins]], np.maximum.reduceat(end[launch], begins)
        part = np.searchsorted(low, start, "right") - 1
        part[labelled.launches.is_replay | (start >= take(high, part, NO_TIME))] = -1
        part[launch] = np.cumsum(first) - 1
        return part

    def _of_steps(self, numbers: Numbers) -> tuple[Ints, _Stretches]:
        trace, steps = self.labelled.trace, self.labelled.steps
        chosen = numbers.holds(steps.number)
        if not steps.are_ranges:
            raise InputError(
                trace.origin, "it has no ProfilerStep ranges and no loop", "Pass --step-label, or cut with --replays"
            )
        if not chosen.any():
            cause = f"it has steps {steps.number.min()} to {steps.number.max()}, so none of {numbers.text}"
            raise InputError(trace.origin, cause, "Change --steps")
        part = np.where(np.append(chosen, False)[steps.of_launch], steps.of_launch, -1)
        return part, _Stretches(steps.start[chosen], steps.end[chosen])


def _keep_flows_with_their_kernels(events: list[WholeEvent], gpu_indexes: list[int], keep: Bools) -> None:
    """A flow that follows its kernel goes with it, though another kernel that ran at that time is kept."""
    for index in gpu_indexes:
        if index + 1 < len(events) and events[index + 1].ph == "f" and events[index + 1].ts == events[index].ts:
            keep[index + 1] = keep[index]


def _with_whole_pairs(
    events: list[WholeEvent], gpu_indexes: list[int], keep: Bools, pairs: PairMatcher, stretches: Memo[list[_Stretches]]
) -> list[WholeEvent]:
    """The events to keep, where a beginning and its end stay or go together."""
    keeps = dict(zip(map(id, events), keep.tolist(), strict=True))
    is_gpu = {id(events[index]) for index in gpu_indexes}
    kept = []
    for event, end in pairs.match(events):
        if end is None:
            kept += [event] if keeps[id(event)] else []
        elif id(end) in is_gpu:
            kept += [event, end] if keeps[id(end)] else []
        else:
            interval = ints([parse_time(event.ts)]), ints([parse_time(end.ts)])
            kept += [event, end] if any(each.touch(*interval)[0] for each in stretches[event.pid]) else []
    return kept


def _hulls(part: Ints, start: Ints, end: Ints) -> _Stretches:
    """From the first start to the last end of each part."""
    rows = np.flatnonzero(part >= 0)
    rows = rows[np.argsort(part[rows], kind="stable")]
    first = np.flatnonzero(run_starts(part[rows]))
    return _Stretches(np.minimum.reduceat(start[rows], first), np.maximum.reduceat(end[rows], first))
