"""Finds the calls of several ranks that are one collective, and splits each into its transfer and its wait.

A collective runs until the last rank has joined it, and then ends on all of them at about the same moment:

    rank 0    [all-reduce...............]      transfer 3, wait 7
    rank 1           [all-reduce........]      transfer 3, wait 4
    rank 2                [all-reduce...]      transfer 3: it came last, and the others waited for it

So calls of one kernel that end together are one collective, and the shortest of them is the transfer. That also tells
which ranks take part, where a job has several groups. Ranks on different machines have clocks that differ, which is
undone first. If times prove nothing, but all ranks of the job make the same calls, the calls are paired in order.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.model.kernel_names import parse_name
from trace_tools.model.trace import device_of_lane
from trace_tools.read import header
from trace_tools.util.arrays import Bools, Interner, Ints, groups, ints, run_starts, sum_by

#: Two calls end together if they do so within this time, or within this share of the shorter one.
_TOGETHER_NS, _TOGETHER_SHARE = 25_000, 0.25
#: The clocks of one machine's GPUs agree to within about this.
_SKEW_NS = 5_000
#: A difference between two clocks is believed only if at least so many calls show it.
_FEWEST_FOR_A_CLOCK = 3
#: Pipelines send with this kernel, and so does NCCL's all-to-all.
_POINT_TO_POINT = re.compile(r"send_?recv", re.IGNORECASE)
#: A pipeline's messages are all of about one size. One that takes this many times the usual has waited on both ends.
_UNUSUAL_MESSAGE = 3


class RankActivity(NamedTuple):
    """What one process adds to the comparison of ranks."""

    #: The number of ranks in its job, if the trace states it.
    world_size: int | None
    #: The machine's clock at the trace's time 0, or 0 if the trace does not say.
    base_time: int
    #: From its first GPU event's start to its last one's end.
    span: tuple[int, int]
    #: A row for each step that counts: its GPU time without communication, and in communication.
    step_work: Ints
    step_comm: Ints
    #: The rest has a row per call of a communication kernel, by start. `kernel` indexes `kernels`.
    kernels: tuple[str, ...]
    kernel: Ints
    device: Ints
    #: How many ranks take part, or 0 if the trace does not say.
    group_size: Ints
    start: Ints
    duration: Ints
    #: How much of it no compute hides.
    exposed: Ints
    #: The row of its step, or -1, and how much work that step had begun before it.
    step: Ints
    work_before: Ints

    @property
    def is_point_to_point(self) -> Bools:
        return np.array([bool(_POINT_TO_POINT.search(name)) for name in self.kernels], bool)[self.kernel]


def rank_activity(events: GroupedEvents) -> RankActivity:
    trace, steps, chosen = events.labelled.trace, events.selected.steps, events.selected.events
    gpu = trace.gpu
    communicates = events.table.signature_communicates[gpu.signature]
    time = gpu.duration if chosen is None else gpu.duration * chosen
    step, work = events.labelled.launches.per_event(steps.of_launch), time * ~communicates
    # The spare row at -1 takes the events of no step.
    step_work, step_time = (sum_by(step, times, len(steps) + 1) for times in (work, time))

    calls = np.flatnonzero(communicates if chosen is None else communicates & chosen)
    work_before = np.zeros(0, np.int64)
    if len(calls):
        order = np.lexsort((gpu.start, np.where(step < 0, len(steps), step)))
        so_far = np.empty(len(gpu), np.int64)
        so_far[order] = np.cumsum(work[order], dtype=np.int64)
        calls = calls[np.argsort(gpu.start[calls], kind="stable")]
        work_before = so_far[calls] - (np.cumsum(step_work) - step_work)[step[calls]]
    signatures, of_call = np.unique(gpu.signature[calls], return_inverse=True)
    kernels: Interner[str] = Interner()
    kernel = kernels.numbers(parse_name(trace.signatures[number].name)[1] for number in signatures.tolist())[of_call]
    noted = events.table.collective if len(calls) else None
    return RankActivity(
        world_size=header.world_size(trace.header),
        base_time=header.base_time(trace.header),
        span=(int(gpu.start.min()), int((gpu.start + gpu.duration).max())) if len(gpu) else (0, 0),
        step_work=step_work[:-1],
        step_comm=(step_time - step_work)[:-1],
        kernels=tuple(kernels),
        kernel=kernel,
        device=device_of_lane(trace)[gpu.lane[calls]],
        group_size=ints(max(each.group_size, 0) if each else 0 for each in noted.values)[noted.codes[calls]]
        if noted
        else calls,
        start=gpu.start[calls].astype(np.int64),
        duration=gpu.duration[calls].astype(np.int64),
        exposed=events.table.wall_time[calls].astype(np.int64),
        step=step[calls],
        work_before=work_before,
    )


class SplitCalls(NamedTuple):
    """The columns have a row per call of one recording."""

    #: Whether its transfer is known. If not, all of it counts as transfer.
    is_split: Bools
    transfer: Ints
    #: The rank that joined it last, which may be this one; or -1 if no other rank's call was found.
    last_rank: Ints


class JobCalls(NamedTuple):
    #: For each recording.
    split: list[SplitCalls]
    #: Whether the ranks are the stages of a pipeline.
    is_pipeline: bool


class _AllCalls:
    """The calls of all recordings in one table, on one clock."""

    def __init__(self, recordings: Sequence[RankActivity], ranks: Sequence[int], align_clocks: bool) -> None:
        def joined(field: str) -> Ints:
            return np.concatenate([getattr(each, field) for each in recordings])

        self.counts = [len(each.start) for each in recordings]
        names: Interner[str] = Interner()
        kernels = [names.numbers(each.kernels)[each.kernel] for each in recordings]
        self.kernel, self.duration, self.rank = (
            np.concatenate(kernels),
            joined("duration"),
            np.repeat(ranks, self.counts),
        )
        self.step, self.work_before, device = joined("step"), joined("work_before"), joined("device")
        self.member = self.rank * (int(device.max(initial=0)) + 1) + device
        self.is_point_to_point = np.concatenate([each.is_point_to_point for each in recordings])

        # Tools that rewrite a trace often drop its base time and keep the times.
        has_bases = all(each.base_time for each in recordings)
        bases = [(each.base_time - recordings[0].base_time) * has_bases for each in recordings]
        self.end = joined("start") + self.duration + np.repeat(bases, self.counts)
        self.of_rank = [rows for _, rows in groups(self.rank)]
        self._group_size = joined("group_size")
        begins = {each.span[0] + base for each, base in zip(recordings, bases, strict=True)}
        # Groups that keep pace with each other look like one group on two clocks. These tell them apart.
        if align_clocks and len(self.end) and max(begins) - min(begins) > _SKEW_NS and not self._has_whole_groups():
            self._align_clocks()

    def _has_whole_groups(self) -> bool:
        """Whether, on the clocks as they are, nearly every call meets as many others as the trace says it should."""
        if not self._group_size.any():
            return False
        collective = self.collectives_by_time()
        return bool(np.mean(np.bincount(collective)[collective] == self._group_size) > 0.9)

    def _align_clocks(self) -> None:
        shifts, stated = [0], self.end.copy()
        for place, rows in enumerate(self.of_rank[1:], start=1):
            # Neighbours share a group more often than not. The first rank of a machine may share one with rank 0.
            found = ((other, self._clock_behind(rows, self.of_rank[other], stated)) for other in (place - 1, 0))
            shifts.append(next((shifts[other] + shift for other, shift in found if shift is not None), 0))
            self.end[rows] += shifts[-1]

    def _clock_behind(self, rows: Ints, others: Ints, end: Ints) -> int | None:
        """What to add to one rank's clock so that its calls end with another's. None if nothing makes them."""
        theirs = {kernel: np.sort(end[others[at]]) for kernel, at in groups(self.kernel[others])}
        shared = [(rows[at], theirs[kernel]) for kernel, at in groups(self.kernel[rows]) if kernel in theirs]

        def ending_together(shift: int) -> int:
            count = 0
            for own, ends in shared:
                after = np.searchsorted(ends, end[own] + shift).clip(max=len(ends) - 1)
                apart = np.minimum(*(abs(ends[near] - end[own] - shift) for near in (after, (after - 1).clip(0))))
                count += int(np.count_nonzero(apart <= _TOGETHER_NS))
            return count

        # The stage in the middle of a pipeline makes only half of its calls with each neighbour.
        if shared and 3 * ending_together(0) >= min(len(rows), len(others)):
            return 0
        guesses = []
        for own, ends in shared:
            count, own_ends = min(len(own), len(ends)), np.sort(end[own])
            # One recording may have begun or stopped later than the other.
            for part in (slice(count), slice(-count, None)):
                differences = ends[part] - own_ends[part]
                shift = int(np.sort(differences)[count // 2])
                agreeing = np.count_nonzero(abs(differences - shift) <= _TOGETHER_NS)
                if agreeing >= max(count / 2, _FEWEST_FOR_A_CLOCK):
                    guesses.append(shift)
        return max([0, *guesses], key=ending_together) if guesses else None

    def collectives_by_time(self) -> Ints:
        """For each call, the number of its collective."""
        order = np.lexsort((self.end, self.kernel))
        end, duration, member = self.end[order], self.duration[order], self.member[order]
        allowed = np.maximum(_TOGETHER_NS, _TOGETHER_SHARE * np.minimum(duration[1:], duration[:-1]))
        begins = run_starts(self.kernel[order])
        begins[1:] |= np.diff(end) > np.minimum(allowed, duration[1:] + _SKEW_NS)
        # Short calls that follow each other closely run together so far. A GPU makes one call in each collective.
        number = np.cumsum(begins)
        pairs = np.sort(number * (int(member.max()) + 1) + member)
        crowded = np.flatnonzero(np.isin(number, pairs[~run_starts(pairs)] // (int(member.max()) + 1)))
        present: set[int] = set()
        for row, gpu, is_first in zip(
            crowded.tolist(), member[crowded].tolist(), begins[crowded].tolist(), strict=True
        ):
            if is_first or gpu in present:
                begins[row], present = True, set()
            present.add(gpu)
        collective = np.empty(len(order), np.int64)
        collective[order] = np.cumsum(begins) - 1
        return self._without_coincidences(collective)

    def _without_coincidences(self, collective: Ints) -> Ints:
        """Parts the calls of two groups that only happened to end together.

        The nth call of a step meets the same GPUs in every step. If rank 0's usually meets rank 1's, and rank 2's meets
        rank 3's, then all four at once are two collectives. A set of GPUs is known by the sum of their random tags.
        """
        tag = np.random.default_rng(0).integers(1 << 40, size=int(self.member.max()) + 1)[self.member]

        def gpus_of(number: Ints) -> Ints:
            return sum_by(number, tag, int(number.max()) + 1)[number]

        recording = np.repeat(np.arange(len(self.counts)), self.counts)
        in_step = _numbered(recording, self.member, self.step)
        order = np.argsort(in_step, kind="stable")
        nth = np.empty(len(order), np.int64)
        nth[order] = np.arange(len(order)) - np.searchsorted(in_step[order], in_step[order])
        place, gpus = _numbered(self.member, self.kernel, nth), gpus_of(collective)
        meeting = _numbered(place, gpus)
        order = np.lexsort((gpus, -np.bincount(meeting)[meeting], place))
        usual = gpus[order[run_starts(place[order])]][place]
        is_as_usual = np.bincount(collective, gpus_of(_numbered(collective, usual)) != usual) == 0
        return _numbered(collective, usual * is_as_usual[collective])

    def collectives_by_order(self) -> Ints | None:
        first, *others = (self.kernel[rows] for rows in self.of_rank)
        if not all(np.array_equal(first, other) for other in others):
            return None
        collective = np.empty(len(self.kernel), np.int64)
        collective[np.concatenate(self.of_rank)] = np.tile(np.arange(len(first)), len(self.of_rank))
        return collective

    def last_to_join(self, collective: Ints) -> Ints:
        """For each call, the row of the shortest call of its collective; or -1 if no other rank takes part."""
        order = np.lexsort((self.duration, collective))
        shortest = order[run_starts(collective[order])][collective]
        has_others = np.bincount(collective, self.rank != self.rank[shortest]) > 0
        return np.where(has_others[collective], shortest, -1)


def _numbered(*columns: Ints) -> Ints:
    """Numbers the distinct rows of a table from 0."""
    order = np.lexsort(columns[::-1])
    number = np.empty(len(order), np.int64)
    number[order] = np.cumsum(np.any([run_starts(column[order]) for column in columns], axis=0)) - 1
    return number


def split_calls(recordings: Sequence[RankActivity], ranks: Sequence[int], is_one_job: bool) -> JobCalls:
    """`ranks` has each recording's. Unless they are known to be one job, only their times, as stated, pair calls."""
    calls = _AllCalls(recordings, ranks, align_clocks=is_one_job)
    last = calls.last_to_join(calls.collectives_by_time()) if len(calls.end) else ints([])
    has_all_ranks = all((each.world_size or 0) <= len(set(ranks)) for each in recordings)
    if is_one_job and has_all_ranks and any(np.mean(last[rows] >= 0) < 0.5 for rows in calls.of_rank):
        by_order = calls.collectives_by_order()
        last = last if by_order is None else calls.last_to_join(by_order)

    is_split = last >= 0
    transfer = np.where(is_split, calls.duration[last], calls.duration)
    is_pipeline = _is_pipeline(calls, last, recordings)
    if is_pipeline:
        # A stage's send may end before the next has received it, and one kernel may serve both of its neighbours.
        usual = int(np.median(transfer[calls.is_point_to_point & is_split]))
        transfer[calls.is_point_to_point & (transfer > _UNUSUAL_MESSAGE * usual)] = usual
        is_split |= calls.is_point_to_point
    cuts = np.cumsum(calls.counts)[:-1]
    columns = (np.split(column, cuts) for column in (is_split, transfer, np.where(last >= 0, calls.rank[last], -1)))
    return JobCalls([SplitCalls(*own) for own in zip(*columns, strict=True)], is_pipeline)


def _is_pipeline(calls: _AllCalls, last: Ints, recordings: Sequence[RankActivity]) -> bool:
    """Whether, in most steps, a rank that has hardly begun its work waits for a message while its sender computes.

    That is how a pipeline fills. The ranks of an all-to-all have each done the same work when they meet.
    """
    work = np.concatenate([each.step_work for each in recordings])
    if not len(last) or not len(work):
        return False
    wait, senders_work = calls.duration - calls.duration[last], calls.work_before[last]
    fills = calls.is_point_to_point & (last >= 0) & (calls.step >= 0) & (10 * calls.work_before < senders_work)
    # Even of a hundred micro-batches, one is more of a step's work than this.
    fills &= (2 * wait > senders_work) & (500 * senders_work > np.median(work))
    of_recordings = zip(recordings, np.split(fills, np.cumsum(calls.counts)[:-1]), strict=True)
    return any(2 * len(np.unique(each.step[own])) > len(each.step_work) for each, own in of_recordings)
