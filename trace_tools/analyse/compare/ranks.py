"""Compares ranks. A collective lasts longest on the ranks that reach it first, so its time is held against none.

"Work" is GPU time less communication.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from trace_tools.model.paths import ROOT, Path
from trace_tools.util.arrays import Ints

from ..measure import Measured
from ..samples import divide
from ..results import OverRanks, RankRow, Ranks, Straggler, Unit
from .outliers import stands_out

#: A rank stands out in a label only if it is this much slower than the others there.
_MARGIN = 0.05
#: More work makes a straggler only from this share of a step's GPU time on, communication included.
_LEAST_WORK = 0.02
#: And so does arriving late. Waits vary more than work does.
_LEAST_LATENESS = 0.05
#: A rank is the last to arrive, however the others' waits scatter, if each of them waits this many times as long.
_CLEARLY_LONGER = 1.5

#: For one label, a time for each rank that has the label, by the rank's row. Ranks may have labels of their own, so a
#: full table of labels by ranks would grow with the square of their number.
_ByRank = dict[int, int]


def compare_ranks(
    files: Sequence[Measured], numbers: Sequence[int], paths: Sequence[Path], rows: Sequence[Ints]
) -> tuple[Ranks, list[OverRanks]]:
    """`numbers` are the files' ranks, and may repeat. `rows` says where each file's paths are in `paths`."""
    of_rank: dict[int, list[int]] = defaultdict(list)
    for index, number in enumerate(numbers):
        of_rank[number].append(index)
    unit = _unit(files)
    time_column, comm_column = ("time_ns", "comm_ns") if unit == "trace" else ("step_ns", "step_comm_ns")

    work: list[_ByRank] = [{} for _ in paths]
    comm = [0] * len(paths)
    ranks: list[RankRow] = []
    for number, indexes in of_rank.items():
        count = len(indexes) if unit == "trace" else sum(files[index].steps for index in indexes)
        sums: dict[int, tuple[int, int]] = {}
        for index in indexes:
            columns = (rows[index], files[index].columns[time_column], files[index].columns[comm_column])
            for path, time, waited in zip(*(column.tolist() for column in columns), strict=True):
                earlier = sums.get(path, (0, 0))
                sums[path] = (earlier[0] + time - waited, earlier[1] + waited)
        for path, (worked, waited) in sums.items():
            work[path][len(ranks)] = divide(worked, count)
            comm[path] += divide(waited, count)
        names = tuple(dict.fromkeys(files[index].file for index in indexes))
        worked, waited = sums[ROOT]
        ranks.append(RankRow(number, names[0], count, divide(worked, count), divide(waited, count), names[1:]))

    least = _LEAST_WORK * statistics.median(rank.work_ns + rank.comm_ns for rank in ranks)
    labels = [_over_ranks(ranks, work[n], comm[n], least if n == ROOT else 0) for n in range(len(paths))]
    return Ranks(unit, tuple(ranks), _straggler(ranks, labels[ROOT], paths, work)), labels


def _unit(files: Sequence[Measured]) -> Unit:
    """Steps where every file has them. Replays leave out eager work, so they serve only to even out their number."""
    units = {file.unit if file.steps else "trace" for file in files}
    if units == {"step"}:
        return "step"
    return "replay" if units == {"replay"} and len({file.steps for file in files}) > 1 else "trace"


def _over_ranks(ranks: Sequence[RankRow], work: _ByRank, comm: int, least: float) -> OverRanks:
    """A label that a rank lacks takes no time there. An excess under `least` names no rank."""
    straggler, excess = None, 0
    # A label that most ranks lack, such as a pipeline stage's, has nothing to be compared with.
    if 2 * len(work) > len(ranks):
        times = [work.get(row, 0) for row in range(len(ranks))]
        found = stands_out(times, 0 if least else _MARGIN)
        if found and found[1] and times[found[0]] - found[1] > least:
            straggler, excess = ranks[found[0]].rank, times[found[0]] - found[1]
    lowest = min(work.values()) if len(work) == len(ranks) else 0
    mean = divide(sum(work.values()), len(ranks))
    return OverRanks(mean, lowest, max(work.values(), default=0), divide(comm, len(ranks)), straggler, excess)


def _straggler(
    ranks: Sequence[RankRow], total: OverRanks, paths: Sequence[Path], work: Sequence[_ByRank]
) -> Straggler | None:
    """The rank with the most work or the one that arrives last, whichever keeps the others waiting longer."""
    late = _last_to_arrive(ranks)
    if total.straggler is None:
        return late
    # A rank with more work also arrives late, and then its work says more.
    if late and late.rank != total.straggler and late.excess_ns > total.excess_ns:
        return late
    row = next(row for row, rank in enumerate(ranks) if rank.rank == total.straggler)
    culprits = (
        path for path, times in zip(paths, work, strict=True) if 2 * _excess(times, row, ranks) > total.excess_ns
    )
    return Straggler(total.straggler, ranks[row].file, "work", total.excess_ns, max(culprits, key=len, default=()))


def _excess(times: _ByRank, row: int, ranks: Sequence[RankRow]) -> float:
    """How far one rank is above the median of the others."""
    if row not in times or 2 * len(times) <= len(ranks):
        return times.get(row, 0)
    return times[row] - statistics.median(times.get(other, 0) for other in range(len(ranks)) if other != row)


def _last_to_arrive(ranks: Sequence[RankRow]) -> Straggler | None:
    """A rank that its CPU or its data holds up does the same GPU work, but is the one that does not wait."""
    last, *others = sorted(ranks, key=lambda rank: rank.comm_ns)
    if not others or not last.comm_ns:
        return None
    usual_wait = round(statistics.median(rank.comm_ns for rank in others))
    least = _LEAST_LATENESS * (last.work_ns + usual_wait)
    # One that does less work as well is another kind of rank, and proves nothing.
    if usual_wait - last.comm_ns <= least or statistics.median(rank.work_ns for rank in others) - last.work_ns >= least:
        return None
    next_wait = others[0].comm_ns
    all_wait_for_it = next_wait > max(_CLEARLY_LONGER * last.comm_ns, last.comm_ns + least)
    if all_wait_for_it or stands_out([-rank.comm_ns for rank in ranks], _MARGIN):
        return Straggler(last.rank, last.file, "late", usual_wait - last.comm_ns, ())
    return None
