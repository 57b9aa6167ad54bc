"""Why some steps take longer than the rest: the warm-up at the start, and slow steps later on.

A step's elapsed time runs from its first GPU event to the next step's first. So what delays it on the CPU lies between
its first launch and the next step's first launch. That is its *stretch* of the CPU's time.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.steps import Cause, SlowStep
from trace_tools.attribute.steps.lost import captures
from trace_tools.attribute.steps.marked import StepRanges
from trace_tools.attribute.steps.work import LaunchWork, has_name, plain_name
from trace_tools.model.trace import Calls, CpuEvents, Role, Trace
from trace_tools.util.arrays import Bools, Ints, groups, ints, take

CAPTURE, _LOADING, _ALLOCATING = "a graph's capture", "module loading", "the allocator growing"
#: What a program does once, and the names by which each kind of CPU event shows it. Calls are under None.
_ONE_OFF: dict[str, tuple[tuple[tuple[Role | None, ...], str], ...]] = {
    "compilation": (
        ((Role.RANGE, Role.OP), r"\(dynamo_timed\)|compile_inner|^(entire_frame|backend|inductor)_compile|^dynamo$"),
        ((Role.FRAME,), r"_dynamo/convert_frame\.py\(\d+\): _compile$|triton/compiler/compiler\.py\(\d+\): compile$"),
        ((Role.OVERHEAD,), r"JIT|Compil"),
    ),
    "autotuning": (
        ((Role.RANGE, Role.OP), r"(?i:autotun(e|ing)\b)|benchmark_all_configs|benchmark_gpu|^(cudnn|miopen)Find"),
        ((Role.FRAME,), r": (benchmark_all_configs|autotune_to_one_config|do_bench)$"),
    ),
    CAPTURE: (((None, Role.OTHER_CALL), r"GraphInstantiate"), ((Role.RANGE,), r"^CUDAGraph\w*\.record")),
    _LOADING: (((Role.OVERHEAD,), r"Loading"), ((None, Role.OTHER_CALL), r"(Module|Library)Load")),
    _ALLOCATING: (((None, Role.OTHER_CALL), r"(Malloc(Host)?|HostAlloc|cuMem(Alloc|Create|Map))(_v\d+)?$"),),
}

#: A step is slowed if it takes this much longer than those of its kind, and stands out as slow from the second on.
_SLOWED, _SLOW = 1.2, 1.5
#: One-off work explains a delay if it is at least this share of it. The trace shows only a part of a library's set-up.
_EXPLAINS = 0.1
#: Less than this share of a step is not worth naming.
_NOTICEABLE = 0.02
#: It takes this many like steps to say what is usual.
_LEAST_STEPS = 4
#: Only the slowest are listed.
_MOST_SLOW_STEPS = 100
_NEVER = np.iinfo(np.int64).max


class _Times(NamedTuple):
    """When something was going on."""

    start: Ints
    end: Ints


class Delays:
    def __init__(self, work: LaunchWork, ranges: StepRanges, is_marked: bool) -> None:
        self._work, self._ranges, self._is_marked = work, ranges, is_marked
        launches, gpu, calls = work.launches, work.trace.gpu, work.trace.calls
        count, step = len(ranges.number), ranges.of_launch.astype(np.intp)
        # The spare row at -1 takes the launches of no step.
        began, launched = np.full((2, count + 1), _NEVER)
        ended = np.full(count + 1, -_NEVER)
        start = gpu.start[launches.first].astype(np.int64)
        np.minimum.at(began, step, start)
        np.maximum.at(ended, step, np.maximum.reduceat(gpu.start + gpu.duration, launches.first).astype(np.int64))
        call_end = take(calls.start, launches.call, 0).astype(np.int64) + take(calls.duration, launches.call, 0)
        np.minimum.at(launched, step, np.where(launches.call >= 0, call_end, start))

        #: The steps that have GPU events. The other columns have a row for each of these.
        self._rows = rows = np.flatnonzero(began[:-1] < _NEVER)
        self._elapsed = np.diff(np.append(began[rows], ended[rows[-1:]]))
        self._launched = launched[rows]
        self._edges = np.maximum.accumulate(np.append(self._launched, np.maximum(ranges.end, ended[:-1])[rows[-1:]]))
        self._edges[0] = min(self._edges[0], ranges.start[rows[0]])
        self._spans = dict(_one_off_work(work))
        self._one_off = {name: self._beyond_usual(spans) for name, spans in self._spans.items()}

    def _beyond_usual(self, spans: _Times) -> Ints:
        """The time of `spans` in each stretch. Work that most later steps do too is not one-off, and is taken off."""
        time = np.diff(_covered_before(spans, self._edges))
        later = time[len(time) // 2 :] if len(time) > 1 else ints([0])
        return np.where(time > 2 * np.sort(later)[(len(later) - 1) // 2], time, 0)

    def causes(self) -> tuple[tuple[Cause, ...], ...]:
        """For each step, the one-off work that takes a noticeable part of it."""
        found: list[tuple[Cause, ...]] = [()] * len(self._ranges.number)
        for name, time in self._one_off.items():
            for place in np.flatnonzero(
                (time > 0) & ((time >= _NOTICEABLE * self._elapsed) | (name == CAPTURE))
            ).tolist():
                found[self._rows[place]] += (Cause(name, int(time[place])),)
        return tuple(tuple(sorted(causes, key=lambda cause: -cause.time_ns)) for causes in found)

    def warm_up(self, kinds: tuple[str, ...]) -> tuple[Bools, int]:
        """Which steps are set aside, and their summed elapsed time."""
        rows, elapsed = self._rows, self._elapsed.copy()
        kind = np.unique(kinds, return_inverse=True)[1][rows]
        one_off = sum(self._one_off.values(), np.zeros(len(rows), np.int64))
        # The first step's elapsed time begins with its first kernel, but its warm-up may begin long before that.
        edges = ints([self._edges[0], self._launched[0]])
        in_first = (spans for name, spans in self._spans.items() if self._one_off[name][0])
        if any(np.diff(_covered_before(spans, edges))[0] for spans in in_first):
            elapsed[0] += edges[1] - edges[0]
        usual, is_last_of_kind = np.zeros(len(rows)), np.zeros(len(rows), bool)
        for _, own in groups(kind):
            later = own[len(own) // 2 :]
            # The last step has no successor, so its time lacks the gap between two steps.
            usual[own] = np.median(elapsed[later[:-1] if len(later) > 1 and later[-1] == len(rows) - 1 else later])
            is_last_of_kind[own[-1]] = True
        is_slowed = elapsed > _SLOWED * usual
        is_explained = is_slowed & (one_off >= _EXPLAINS * (elapsed - usual))
        # Runs before a capture are its warm-up, however fast they are.
        is_captured = self._one_off.get(CAPTURE, 0 * one_off) > 0
        replayed = self._ranges.of_launch[self._work.replays.launch]
        first_replay = np.searchsorted(rows, replayed[replayed >= 0].min(initial=len(kinds)))
        before_replays = (np.arange(len(rows)) <= first_replay) & (2 * first_replay <= len(rows))
        is_explained |= is_captured & before_replays
        may_lead = is_slowed | is_last_of_kind | (before_replays & (is_captured & before_replays).any())
        leading = len(rows) if may_lead.all() else int(may_lead.argmin())
        stop = int(np.flatnonzero(is_explained[:leading]).max(initial=-1)) + 1
        if stop and self._is_marked and stop < len(rows) - 2 and self._begins_with_one_off_work(stop):
            stop += 1
        chosen = np.flatnonzero(~is_last_of_kind[:stop])
        warm_up = np.zeros(len(kinds), bool)
        warm_up[rows[chosen]] = True
        return warm_up, int(elapsed[chosen].sum())

    def _begins_with_one_off_work(self, place: int) -> bool:
        """Whether some of the last stretch's one-off work lies in this step's range, before its first launch."""
        edges = ints([self._ranges.start[self._rows[place]], self._launched[place]])
        time = sum(int(np.diff(_covered_before(spans, edges))[0]) for spans in self._spans.values())
        return time > _EXPLAINS * sum(int(each[place - 1]) for each in self._one_off.values()) > 0

    def slow_steps(self, group: Ints, counts: Bools) -> tuple[SlowStep, ...]:
        """The steps that take far longer than the others of their `group`, of those that count. The slowest first."""
        places = np.flatnonzero(counts[self._rows[:-1]])
        found: list[tuple[int, int]] = []
        for _, own in groups(group[self._rows[places]]):
            if len(own) >= _LEAST_STEPS:
                elapsed = self._elapsed[places[own]]
                usual = np.median(elapsed)
                limit = max(_SLOW * usual, usual + 6 * np.median(np.abs(elapsed - usual)))
                found += [(place, int(usual)) for place in places[own][elapsed > limit].tolist()]
        found.sort(key=lambda each: each[1] - self._elapsed[each[0]])
        return tuple(self._slow_step(*each, explain=not n) for n, each in enumerate(found[:_MOST_SLOW_STEPS]))

    def _slow_step(self, place: int, usual: int, explain: bool) -> SlowStep:
        row, elapsed = int(self._rows[place]), int(self._elapsed[place])
        # The time may pass at the start of the next step's range, as when its batch comes late.
        lead_in = self._launched - self._ranges.start[self._rows]
        is_next = self._is_marked and 2 * (lead_in[place + 1] - np.median(lead_in[:1000])) > elapsed - usual
        number = int(self._ranges.number[self._rows[place + 1] if is_next else row])
        return SlowStep(row, number, elapsed, usual, self._reason(place, elapsed - usual) if explain else None)

    def _reason(self, place: int, excess: int) -> Cause | None:
        """What takes at least half of a step's `excess` time: its kernels, one-off work, or some event on the CPU."""
        work = self._work
        time = np.bincount(self._ranges.of_launch + 1, work.duration)[self._rows + 1]
        if 2 * (more := int(time[place] - np.median(time))) >= excess:
            return Cause("longer kernels", more)
        one_off = max((Cause(name, int(each[place])) for name, each in self._one_off.items()), key=_time, default=None)
        if one_off and 2 * one_off.time_ns >= excess:
            return one_off
        start, stop = self._edges[place : place + 2].tolist()
        launches_work = np.zeros(len(work.trace.threads) + 1, bool)
        launches_work[work.launches.thread] = True
        candidates: list[Cause] = []
        tables: list[CpuEvents | Calls] = [work.trace.calls, *(work.trace.cpu[role] for role in _EXPLAINING_ROLES)]
        for events in tables:
            is_long = 2 * events.duration.astype(np.int64) >= excess
            is_here = is_long & (events.start >= start) & (events.start < stop) & launches_work[events.thread]
            is_usual = 2 * np.bincount(events.name[is_long], minlength=len(work.trace.names)) > len(time)
            for row in np.flatnonzero(is_here & ~is_usual[events.name] & (events.duration <= stop - start)).tolist():
                candidates.append(Cause(plain_name(work.trace.names[events.name[row]]), int(events.duration[row])))
        return min(candidates, key=_time, default=None)


_EXPLAINING_ROLES = (Role.RANGE, Role.LABEL, Role.FRAME, Role.OP, Role.SYNC, Role.OTHER_CALL, Role.OS_CALL)


def _time(cause: Cause) -> int:
    return cause.time_ns


def _one_off_work(work: LaunchWork) -> Iterator[tuple[str, _Times]]:
    """Each sort of one-off work that the trace shows, by name. A sort that is named earlier hides those inside it."""
    trace = work.trace
    found: dict[str, list[_Times]] = defaultdict(list)
    for name, signs in _ONE_OFF.items():
        for roles, pattern in signs:
            for role in roles:
                events: CpuEvents | Calls = trace.calls if role is None else trace.cpu[role]
                rows = has_name(trace, events.name, re.compile(pattern).search)
                found[name].append(_Times(events.start[rows], events.start[rows] + events.duration[rows]))
    found[CAPTURE].append(_Times(*captures(trace)))
    found["a graph's first launch"].append(_slow_first_launches(work))
    earlier = _Times(ints([]), ints([]))
    for name, parts in found.items():
        spans = _joined(parts)
        hidden = _covered_before(earlier, spans.end) - _covered_before(earlier, spans.start)
        is_shown = hidden < spans.end - spans.start
        spans = _Times(spans.start[is_shown], spans.end[is_shown])
        if len(spans.start) and name in (_LOADING, _ALLOCATING):
            for op, call in _first_calls_around(trace, spans):
                yield f"a first call of {op} (with {name})", call
                is_outside = (spans.start < call.start[0]) | (spans.start >= call.end[0])
                spans, earlier = _Times(spans.start[is_outside], spans.end[is_outside]), _joined([earlier, call])
        if len(spans.start):
            yield name, spans
            earlier = _joined([earlier, spans])


def _slow_first_launches(work: LaunchWork) -> _Times:
    """The driver uploads a graph in its first launch. That shows where it takes ten times as long as the later ones."""
    calls, call = work.trace.calls, work.launches.call[work.replays.launch]
    of_graphs = (call[rows] for _, rows in groups(work.replays.graph) if len(rows) > 1 and call[rows].min() >= 0)
    first = ints(own[0] for own in of_graphs if calls.duration[own[0]] > 10 * np.median(calls.duration[own[1:]]))
    return _Times(calls.start[first], calls.start[first] + calls.duration[first])


def _first_calls_around(trace: Trace, spans: _Times) -> Iterator[tuple[str, _Times]]:
    """The few longest ops that hold one of `spans`, are the first of their name, and take ten times as long as later.

    A library that sets itself up in its first call does far more than the trace shows of it.
    """
    ops = trace.cpu[Role.OP]
    end = ops.start + ops.duration
    holders = np.flatnonzero(np.searchsorted(spans.start, end) > np.searchsorted(spans.start, ops.start))
    named: list[int] = []
    for row in holders[np.argsort(-ops.duration[holders], kind="stable")[:32]].tolist():
        same = ops.name == ops.name[row]
        later = ops.duration[same & (ops.start >= end[row])]
        is_first = ops.start[same].min() == ops.start[row]
        is_new = not any(ops.start[other] <= ops.start[row] < end[other] for other in named)
        if is_first and is_new and len(later) and ops.duration[row] > max(10 * np.median(later), 1_000_000):
            named.append(row)
            yield trace.names[ops.name[row]], _Times(ints([ops.start[row]]), ints([end[row]]))


def _joined(parts: list[_Times]) -> _Times:
    """The union, as spans that do not overlap, in order."""
    start, end = (np.concatenate(column, dtype=np.int64) for column in zip(*parts, strict=True))
    order = np.argsort(start)
    start, reach = start[order], np.maximum.accumulate(end[order])
    is_first = np.append(True, start[1:] > reach[:-1])[: len(start)]
    return _Times(start[is_first], reach[np.roll(is_first, -1)])


def _covered_before(spans: _Times, times: Ints) -> Ints:
    """How much of `spans` lies before each time."""
    if not len(spans.start):
        return np.zeros(len(times), np.int64)
    latest = np.searchsorted(spans.start, times, "right") - 1
    total = np.cumsum(spans.end - spans.start)
    return np.where(latest < 0, 0, total[latest] - np.maximum(spans.end[latest] - times, 0))
