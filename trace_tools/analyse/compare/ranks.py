"""Compares the ranks of one job: their work, their waits for each other, and whether one holds the others up.

"Work" is GPU time less communication. A collective lasts longest on the ranks that reach it first, so its time is held
against none.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trace_tools.analyse.compare.collectives import SplitCalls, split_calls
from trace_tools.analyse.compare.outliers import stands_out
from trace_tools.analyse.elapsed.pooling import main_groups
from trace_tools.analyse.measure import Measured
from trace_tools.analyse.results import OverRanks, RankRow, Ranks, StepInfo, Straggler
from trace_tools.attribute.steps import Unit
from trace_tools.model.blocks import proven
from trace_tools.model.paths import Path
from trace_tools.util.arrays import Bools, Ints, sum_by

#: A rank stands out in a label only if it is this much slower than the others there.
_MARGIN = 0.05
#: More work makes a straggler only from this share of a step's GPU time on, communication included.
_LEAST_WORK = 0.02
#: And so does arriving late. Waits vary more than work does.
_LEAST_LATENESS = 0.05
#: A rank is the last to arrive, however the others' waits scatter, if each of them waits this many times as long.
_CLEARLY_LONGER = 1.5
#: A straggler is behind in this share of the steps, by this share of each. Two ranks that take turns reach a half.
_MOST_STEPS, _BEHIND = 0.75, 0.005
#: A step's communication is split into transfer and wait if this share of it was found on other ranks too.
_NEARLY_ALL = 0.9
#: Two counts of calls or events are the same within this share, since recordings begin and end a little apart.
_SAME_COUNT = 0.1

#: For one label, a time for each rank that has the label, by the rank's row. Ranks may have labels of their own, so a
#: full table of labels by ranks would grow with the square of their number.
_ByRank = dict[int, int]
#: For one rank, each label's work and communication.
_Means = dict[Path, tuple[int, int]]


class _Rank(NamedTuple):
    number: int
    #: Its recordings, and the calls of each.
    files: list[Measured]
    calls: list[SplitCalls]
    #: What its figures are divided by, and whether they are taken over whole recordings and not just their steps.
    steps: float
    is_whole: bool

    def means(self) -> _Means:
        """Each label's work and communication per step."""
        names = ("time_ns", "comm_ns") if self.is_whole else ("step_ns", "step_comm_ns")
        work: Counter[Path] = Counter()
        comm: Counter[Path] = Counter()
        for file in self.files:
            for path, time, waited in zip(file.paths, *(file.columns[name].tolist() for name in names), strict=True):
                work[path] += time - waited
                comm[path] += waited
        return {path: (round(work[path] / self.steps), round(comm[path] / self.steps)) for path in work}

    def per_step(self, field: str) -> Ints:
        return np.concatenate([getattr(file.activity, field) for file in self.files])


class StepWaits(NamedTuple):
    """A row for each step of each recording, in the order in which those were given."""

    transfer: Ints
    wait: Ints
    #: The part of the wait that no compute hides, as a mean over the step's devices.
    exposed: Ints
    #: Whether nearly all of the step's communication could be split.
    known: Bools


class Job:
    """`numbers` are the files' ranks, and may repeat."""

    def __init__(self, files: Sequence[Measured], numbers: Sequence[int]) -> None:
        self._files, self.unit = files, _unit(files)
        is_stated = _is_stated_to_be_one_job(files, numbers)
        calls = split_calls([file.activity for file in files], numbers, is_stated)
        self.is_pipeline, self._calls = calls.is_pipeline, calls.split
        places: dict[int, list[int]] = defaultdict(list)
        for place, number in enumerate(numbers):
            places[number].append(place)
        self._ranks = []
        for number, own in places.items():
            steps = len(own) if self.unit == "trace" else sum(files[n].steps for n in own)
            rank = _Rank(number, [files[n] for n in own], [calls.split[n] for n in own], steps, self.unit == "trace")
            self._ranks.append(rank)
        if self.unit != "trace" and not self.is_pipeline:
            most_marked = max(self._ranks, key=lambda rank: rank.steps)
            self._ranks = [_with_unmarked_steps(rank, most_marked) for rank in self._ranks]
        self._is_one_job = is_stated or _are_connected(self._ranks)
        self._means = [rank.means() for rank in self._ranks]

    def ranks_with_unmarked_steps(self) -> tuple[int, ...]:
        """Their ranges say neither how many steps they ran nor how long one takes."""
        return tuple(rank.number for rank in self._ranks if rank.is_whole and self.unit != "trace")

    def work(self, of_ranks: Sequence[_Means] = ()) -> dict[Path, _ByRank]:
        """Each file's blocks are inferred by themselves. If they differ, one rank's third need not be another's."""
        inferred = {frozenset(path for path in file.paths if proven(path) != path) for file in self._files}
        work: dict[Path, _ByRank] = defaultdict(dict)
        for row, means in enumerate(of_ranks or self._means):
            for path, (worked, _) in means.items():
                if len(inferred) == 1 or proven(path) == path:
                    work[path][row] = worked
        return work

    def rows(self) -> list[RankRow]:
        """Either every rank has a transfer and a wait, or none has."""
        waits = [_waits(rank) for rank in self._ranks]
        rows = []
        for rank, means, wait in zip(self._ranks, self._means, waits, strict=True):
            first, *more = dict.fromkeys(file.file for file in rank.files)
            transfer, waited, waited_for = wait if wait and all(waits) else (None, None, None)
            # Many of a pipeline's messages end together, so they do not tell which stage one was for.
            waited_for = None if self.is_pipeline else waited_for
            work, comm = means[()]
            figures = round(rank.steps), work, comm, transfer, waited, waited_for
            rows.append(RankRow(rank.number, first, *figures, tuple(more)))
        return rows

    def compare(self, steps: StepInfo) -> tuple[Ranks, dict[Path, OverRanks]]:
        rows, work = self.rows(), self.work()
        straggler = self._straggler(rows, work) if self._is_one_job else None
        labels = self._over_ranks(self._means)
        if straggler and straggler.reason == "work":
            labels[()] = replace(labels[()], straggler=straggler.rank, excess_ns=straggler.excess_ns)
        is_split = rows[0].wait_ns is not None
        return Ranks(
            unit=self.unit,
            files=tuple(rows),
            straggler=straggler,
            world_size=max(file.activity.world_size or 0 for file in self._files) or None,
            transfer_ns=round(statistics.fmean(row.transfer_ns or 0 for row in rows)) if is_split else None,
            wait_ns=round(statistics.fmean(row.wait_ns or 0 for row in rows)) if is_split else None,
            exposed_wait_ns=self._exposed_wait(steps) if is_split else None,
            pipeline=self.is_pipeline,
            unmarked=self.ranks_with_unmarked_steps(),
            one_job=self._is_one_job,
        ), labels

    def in_some_steps(self, parts: Sequence[tuple[int, Measured, int]]) -> dict[Path, OverRanks]:
        """The labels in the steps of one kind, or in whole cycles. Each part has its rank, and how many it holds."""
        means = []
        for rank in self._ranks:
            files = [part for number, part, _ in parts if number == rank.number]
            count = sum(count for number, _, count in parts if number == rank.number)
            means.append(rank._replace(files=files, steps=count, is_whole=False).means() if count else {})
        return self._over_ranks(means)

    def _over_ranks(self, means: Sequence[_Means]) -> dict[Path, OverRanks]:
        """A rank with no `means` at all ran no such step, and does not count."""
        work, count, labels = self.work(means), sum(map(bool, means)), {}
        figures: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for own in means:
            for path, pair in own.items():
                figures[path].append(pair)
        for path, of_ranks in figures.items():
            times, comm = zip(*of_ranks, strict=True)
            can_stand_out = path and self._is_one_job and count == len(means)
            found = _most_work(work.get(path, {}), count, 0) if can_stand_out else None
            slow, excess = (self._ranks[found[0]].number, found[1]) if found else (None, 0)
            mean, mean_comm = (round(sum(each) / count) for each in (times, comm))
            labels[path] = OverRanks(mean, min(times) * (len(times) == count), max(times), mean_comm, slow, excess)
        return labels

    def step_waits(self) -> StepWaits | None:
        if self.rows()[0].wait_ns is None:
            return None
        return StepWaits(*map(np.concatenate, zip(*map(_step_waits, self._files, self._calls), strict=True)))

    def _exposed_wait(self, steps: StepInfo) -> int | None:
        """The waiting that no compute hides, over the steps or cycles that the headline is about."""
        means = []
        for rank in self._ranks:
            for file, calls in zip(rank.files, rank.calls, strict=True):
                if file.unit == steps.unit and (self.unit == "trace" or not rank.is_whole):
                    rows = main_groups(steps, file.step_times)
                    rows = rows[(file.step_times.devices[rows] > 0).all(axis=1)]
                    means += _step_waits(file, calls).exposed[rows].sum(axis=1).tolist()
        return round(statistics.fmean(means)) if means else None

    def _straggler(self, rows: Sequence[RankRow], work: dict[Path, _ByRank]) -> Straggler | None:
        """The rank with the most work or the one that arrives last, whichever keeps the others waiting longer."""
        # The stages of a pipeline all wait for each other, so none of them is late.
        last = None if self.is_pipeline else _last_to_arrive(rows)
        late = None
        if last and self._is_so_in_most_steps(last[0], "step_comm", -1):
            late = Straggler(rows[last[0]].rank, rows[last[0]].file, "late", last[1], ())
        least = _LEAST_WORK * statistics.median(row.work_ns + row.comm_ns for row in rows)
        if late and late.rank == max(rows, key=lambda row: row.work_ns).rank:
            least /= 2  # that the others wait for it is a second piece of evidence
        busiest = _most_work(work[()], len(rows), least)
        if not busiest or not self._is_so_in_most_steps(busiest[0], "step_work", 1):
            return late
        row, excess = busiest
        # A rank with more work also arrives late, and then its work says more.
        if late and late.rank != rows[row].rank and late.excess_ns > excess:
            return late
        culprits = (path for path, times in work.items() if 2 * _excess(times, row, len(rows)) > excess)
        return Straggler(rows[row].rank, rows[row].file, "work", excess, max(culprits, key=len, default=()))

    def _is_so_in_most_steps(self, row: int, field: str, sign: int) -> bool:
        """Whether a rank has more of `field` than the others (or with `sign` -1, less) step after step.

        If the ranks recorded different numbers of steps, each of its steps is set against the others' usual one.
        """
        if any(rank.is_whole for rank in self._ranks):
            return True
        rank = self._ranks[row]
        own, others = rank.per_step(field), [other.per_step(field) for other in self._ranks if other is not rank]
        in_step = all(len(times) == len(own) for times in others)
        usual = np.median(others if in_step else [np.median(times) for times in others], axis=0)
        is_behind = sign * (own - usual) > _BEHIND * (rank.per_step("step_work") + rank.per_step("step_comm"))
        return bool(is_behind.mean() >= _MOST_STEPS)


def work_by_rank(files: Sequence[Measured], numbers: Sequence[int]) -> dict[Path, dict[int, int]]:
    """For each label that can be compared, the work of each rank that has it."""
    ranks = list(dict.fromkeys(numbers))
    return {path: {ranks[row]: ns for row, ns in times.items()} for path, times in Job(files, numbers).work().items()}


def _unit(files: Sequence[Measured]) -> Unit:
    """Steps where every file has them. Replays leave out eager work, so they serve only to even out their number."""
    units = {file.unit if file.steps else "trace" for file in files}
    if units <= {"step", "inferred"}:
        return "step" if "step" in units else "inferred"
    return "replay" if units == {"replay"} and len({file.steps for file in files}) > 1 else "trace"


def _is_stated_to_be_one_job(files: Sequence[Measured], numbers: Sequence[int]) -> bool:
    """Who passes several files says so. One file may hold any processes, unless they state a job and ran together."""
    if len({file.file for file in files}) >= len(set(numbers)):
        return True
    starts, ends = zip(*(file.activity.span for file in files), strict=True)
    return all((file.activity.world_size or 0) > 1 for file in files) and max(starts) < min(ends)


def _are_connected(ranks: Sequence[_Rank]) -> bool:
    """Whether collectives join all the ranks, directly or through others."""
    circles = [
        {rank.number, *(n for calls in rank.calls for n in np.unique(calls.last_rank).tolist())} for rank in ranks
    ]
    reached, circles = {ranks[0].number}, [circle - {-1} for circle in circles]
    while more := [circle for circle in circles if circle & reached and circle - reached]:
        reached.update(*more)
    return len(reached) == len(ranks)


def _with_unmarked_steps(rank: _Rank, most_marked: _Rank) -> _Rank:
    """Counts the passes that a rank ran with no range of their own, which would make its other steps look long.

    A data-parallel engine's rank without requests runs such passes, in order to join the others' collectives. It then
    has fewer steps with more collectives in each or, if there are no collectives, fewer step ranges for the same work.
    """

    def calls(of: _Rank, in_steps: bool) -> int:
        return sum(int(np.count_nonzero((file.activity.step >= 0) | (not in_steps))) for file in of.files)

    def events_by_label(of: _Rank) -> Counter[Path]:
        counts: Counter[Path] = Counter()
        for file in of.files:
            for path, count in zip(file.paths, file.columns["self_events"].tolist(), strict=True):
                counts[proven(path)] += count
        return counts

    if (1 + _SAME_COUNT) * rank.steps >= most_marked.steps:
        return rank
    if usual := calls(most_marked, True) / most_marked.steps:
        has_more = calls(rank, True) / rank.steps > (1 + _SAME_COUNT) * usual
        return rank._replace(steps=calls(rank, False) / usual, is_whole=True) if has_more else rank
    if any(file.unit != "step" for file in rank.files):  # Inferred steps have no ranges that could be missing.
        return rank
    own, other = events_by_label(rank), events_by_label(most_marked)
    ran_the_same = (own & other).total() > (1 - _SAME_COUNT) * max(own.total(), other.total())
    return rank._replace(steps=most_marked.steps, is_whole=True) if ran_the_same else rank


def _step_waits(file: Measured, calls: SplitCalls) -> StepWaits:
    def by_step(times: Ints) -> Ints:
        return sum_by(file.activity.step, times, file.steps + 1)[:-1]

    transfer, total = by_step(calls.transfer), file.activity.step_comm
    exposed = by_step(np.maximum(file.activity.exposed - calls.transfer, 0)) // np.maximum(file.step_times.devices, 1)
    is_known = by_step(file.activity.duration * calls.is_split) >= _NEARLY_ALL * total
    return StepWaits(transfer, total - transfer, exposed, is_known)


def _waits(rank: _Rank) -> tuple[int, int, int | None] | None:
    """Its transfer and its wait per step, and the rank that it waits for longest. None if too few calls were paired."""
    transfer = wait = 0
    steps = 0.0
    waited_for: Counter[int] = Counter()
    for file, calls, (counts, weight) in zip(rank.files, rank.calls, _calls_of_paired_steps(rank), strict=True):
        waited = (file.activity.duration - calls.transfer) * counts
        transfer, wait, steps = transfer + int(calls.transfer[counts].sum()), wait + int(waited.sum()), steps + weight
        for other in set(np.unique(calls.last_rank[waited > 0]).tolist()) - {-1, rank.number}:
            waited_for[other] += int(waited[calls.last_rank == other].sum())
    if 3 * steps < rank.steps or not transfer + wait:
        return None
    return round(transfer / steps), round(wait / steps), max(waited_for, key=waited_for.__getitem__, default=None)


def _calls_of_paired_steps(rank: _Rank) -> Iterator[tuple[Bools, float]]:
    """For each recording, the calls in the steps that the other ranks recorded too, and how many steps those are."""
    for file, calls in zip(rank.files, rank.calls, strict=True):
        step, count = (np.zeros_like(file.activity.step), 1) if rank.is_whole else (file.activity.step, file.steps)
        total, paired = (sum_by(step, file.activity.duration * which, count + 1) for which in (True, calls.is_split))
        is_paired = paired >= _NEARLY_ALL * total
        is_paired[-1] = False  # the calls of no step
        yield is_paired[step], int(is_paired.sum()) * (rank.steps / len(rank.files) if rank.is_whole else 1)


def _most_work(work: _ByRank, count: int, least: float) -> tuple[int, int] | None:
    """The row of the rank that stands out among `count`, and its excess, if that is over `least`."""
    # A label that most ranks lack, such as a pipeline stage's, has nothing to be compared with.
    if 2 * len(work) <= count:
        return None
    times = [work.get(row, 0) for row in range(count)]
    found = stands_out(times, 0 if least else _MARGIN)
    return (found[0], times[found[0]] - found[1]) if found and 0 < found[1] < times[found[0]] - least else None


def _excess(times: _ByRank, row: int, count: int) -> float:
    """How far one rank is above the median of the others."""
    if row not in times or 2 * len(times) <= count:
        return times.get(row, 0)
    return times[row] - statistics.median(times.get(other, 0) for other in range(count) if other != row)


def _last_to_arrive(ranks: Sequence[RankRow]) -> tuple[int, int] | None:
    """A rank that its CPU or its data holds up does the same GPU work, but is the one that does not wait.

    Gives its row, and how much longer the others wait. That they do so in the same collectives must be known.
    """
    last, *others = sorted(ranks, key=lambda rank: rank.comm_ns)
    if not others or last.wait_ns is None or not any(rank.waited_for == last.rank for rank in others):
        return None
    usual_wait = round(statistics.median(rank.comm_ns for rank in others))
    least = _LEAST_LATENESS * (last.work_ns + usual_wait)
    # One that does less work as well is another kind of rank, and proves nothing.
    if usual_wait - last.comm_ns <= least or statistics.median(rank.work_ns for rank in others) - last.work_ns >= least:
        return None
    all_wait_for_it = others[0].comm_ns > max(_CLEARLY_LONGER * last.comm_ns, last.comm_ns + least)
    if all_wait_for_it or stands_out([-rank.comm_ns for rank in ranks], _MARGIN):
        return ranks.index(last), usual_wait - last.comm_ns
    return None
