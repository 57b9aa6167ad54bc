"""Cuts a trace down to some of its steps or replays. No replay is split, and no event's times change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from .. import read
from ..attribute import LabelledTrace
from ..attribute.timeline.steps import Numbers, find_steps
from ..read.kineto.events import NO_TIME, parse_time
from ..read.kineto.pieces import Chunk
from ..util.arrays import Bools, Ints, ints, run_starts, take
from ..util.errors import InputError
from ..util.files import TraceFile
from .rewrite import Positions
from .rewrite.events import Event, Memo, Pairs, decode, id_of, times


@dataclass(frozen=True)
class Selection:
    replays: Numbers | None = None
    steps: Numbers | None = None
    step_label: str | None = None

    @staticmethod
    def of(replays: str | int | range | None, steps: str | int | range | None, label: str | None) -> Selection | None:
        if replays is not None and steps is not None:
            raise InputError("--replays", "it cannot be used together with --steps", "Pass one of the two")
        if label is not None and steps is None:
            raise InputError("--step-label", "it only says what --steps counts", "Pass --steps too")
        if replays is not None:
            return Selection(replays=Numbers.parse(replays, "--replays"))
        return None if steps is None else Selection(steps=Numbers.parse(steps, "--steps"), step_label=label)


class _Stretches:
    """A union of intervals of time."""

    def __init__(self, start: Ints, end: Ints) -> None:
        order = np.argsort(start)
        self._start, self._reach = start[order], np.maximum.accumulate(np.maximum(end, start + 1)[order])

    def touch(self, start: Ints, end: Ints) -> Bools:
        before = np.searchsorted(self._start, np.maximum(end, start + 1)) - 1
        touching: Bools = take(self._reach, before, NO_TIME) > start
        return touching


class Cut:
    def __init__(self, labelled: LabelledTrace, selection: Selection) -> None:
        self._labelled = labelled
        gpu, calls, launches = labelled.trace.gpu, labelled.trace.calls, labelled.launches
        start = gpu.start[launches.first]
        end = np.maximum.reduceat(gpu.start + gpu.duration, launches.first) if len(gpu) else start
        if selection.replays:
            part = self._of_replays(selection.replays, start, end)
            called = np.where(launches.call < 0, start, take(calls.start, launches.call))
            self._cpu = _hulls(part, called, np.maximum(end, called + take(calls.duration, launches.call)))
        else:
            assert selection.steps
            part, self._cpu = self._of_steps(selection.steps, selection.step_label)
        self._gpu = _hulls(part, start, end)
        self._kept = np.repeat(part >= 0, launches.count)

    def events(self, file: TraceFile) -> Iterator[list[Event]]:
        gpu_pids = {lane.pid for lane in self._labelled.trace.lanes} - {t.pid for t in self._labelled.trace.threads}
        on_gpu = Memo(lambda pid: id_of(pid) in gpu_pids)
        positions, pairs = Positions(self._labelled), Pairs()
        for chunk in read.scan(file, decode, Counter()):
            if not isinstance(chunk, Chunk):
                continue
            events = chunk.events
            start = times([event.ts for event in events])
            end = start + np.maximum(times([event.dur for event in events]), 0)
            is_gpu = np.array([on_gpu[event.pid] for event in events], bool)
            keep = np.where(is_gpu, self._gpu.touch(start, end), self._cpu.touch(start, end))
            indexes, rows = positions.advance(len(events))
            keep[indexes] = self._kept[rows]
            phases = [event.ph for event in events]
            keep |= np.array([phase == "M" for phase in phases], bool)
            self._drop_loose_flows(events, indexes, keep)
            if not {"B", "E", "b", "e"}.isdisjoint(phases):
                yield self._with_pairs(events, indexes, keep, pairs)
            else:
                yield list(compress(events, keep.tolist()))

    def _of_replays(self, numbers: Numbers, start: Ints, end: Ints) -> Ints:
        """For each launch, the run of consecutive chosen replays that it is or ran among; or -1."""
        labelled = self._labelled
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

    def _of_steps(self, numbers: Numbers, label: str | None) -> tuple[Ints, _Stretches]:
        trace = self._labelled.trace
        steps = find_steps(trace, self._labelled.launches, label)
        chosen = numbers.holds(steps.number)
        if not len(steps):
            raise InputError(trace.origin, "it has no ProfilerStep ranges", "Pass --step-label, or cut with --replays")
        if not chosen.any():
            cause = f"it has steps {steps.number.min()} to {steps.number.max()}, so none of {numbers.text}"
            raise InputError(trace.origin, cause, "Change --steps")
        part = np.where(np.append(chosen, False)[steps.of_launch], steps.of_launch, -1)
        return part, _Stretches(steps.start[chosen], steps.end[chosen])

    @staticmethod
    def _drop_loose_flows(events: list[Event], indexes: list[int], keep: Bools) -> None:
        """A flow that follows its kernel goes with it, though another kernel that ran at that time is kept."""
        for index in indexes:
            if index + 1 < len(events) and events[index + 1].ph == "f" and events[index + 1].ts == events[index].ts:
                keep[index + 1] = keep[index]

    def _with_pairs(self, events: list[Event], indexes: list[int], keep: Bools, pairs: Pairs) -> list[Event]:
        verdict = dict(zip(map(id, events), keep.tolist(), strict=True))
        is_gpu = {id(events[index]) for index in indexes}
        kept = []
        for event, end in pairs.match(events):
            if end is None:
                kept += [event] * verdict[id(event)]
            elif id(end) in is_gpu:
                kept += [event, end] * verdict[id(end)]
            elif self._cpu.touch(ints([parse_time(event.ts)]), ints([parse_time(end.ts)]))[0]:
                kept += [event, end]
        return kept


def _hulls(part: Ints, start: Ints, end: Ints) -> _Stretches:
    """From the first start to the last end of each part."""
    rows = np.flatnonzero(part >= 0)
    rows = rows[np.argsort(part[rows], kind="stable")]
    first = np.flatnonzero(run_starts(part[rows]))
    return _Stretches(np.minimum.reduceat(start[rows], first), np.maximum.reduceat(end[rows], first))
