"""Compares ranks. A collective lasts longest on the ranks that reach it first, so its time is held against none.

"Work" is GPU time less communication.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from trace_tools.analyse.compare.outliers import stands_out
from trace_tools.analyse.measure import Measured
from trace_tools.analyse.results import OverRanks, RankRow, Ranks, Straggler, Unit
from trace_tools.analyse.samples import divide
from trace_tools.model.blocks import proven
from trace_tools.model.paths import ROOT, Path
from trace_tools.util.arrays import Ints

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
Key = TypeVar("Key")


def compare_ranks(
    files: Sequence[Measured], numbers: Sequence[int], paths: Sequence[Path], rows: Sequence[Ints]
) -> tuple[Ranks, list[OverRanks]]:
    """`numbers` are the files' ranks, and may repeat. `rows` says where each file's paths are in `paths`."""
    unit = _unit(files)
    work: list[_ByRank] = [{} for _ in paths]
    comm = [0] * len(paths)
    ranks: list[RankRow] = []
    for number, indexes in _files_of_ranks(numbers).items():
        own = [files[index] for index in indexes]
        means = _means(own, [rows[index].tolist() for index in indexes], unit)
        for path, (worked, waited) in means.items():
            work[path][len(ranks)] = worked
            comm[path] += waited
        first, *more = dict.fromkeys(file.file for file in own)
        ranks.append(RankRow(number, first, _count(own, unit), *means[ROOT], tuple(more)))

    late = _last_to_arrive(ranks)
    least = _LEAST_WORK * statistics.median(rank.work_ns + rank.comm_ns for rank in ranks)
    if late and late.rank == max(ranks, key=lambda rank: rank.work_ns).rank:
        least /= 2  # that the others wait for it is a second piece of evidence
    labels = [_over_ranks(ranks, work[n], comm[n], least if n == ROOT else 0) for n in range(len(paths))]
    unlike = _unlike_blocks(files)
    labels = [
        replace(label, straggler=None, excess_ns=0) if path in unlike else label
        for path, label in zip(paths, labels, strict=True)
    ]
    comparable = [{} if path in unlike else times for path, times in zip(paths, work, strict=True)]
    return Ranks(unit, tuple(ranks), _straggler(ranks, labels[ROOT], late, paths, comparable)), labels


def work_by_rank(files: Sequence[Measured], numbers: Sequence[int]) -> dict[Path, dict[int, int]]:
    """For each label, the work of each rank that has it: the figures that `compare_ranks` compares."""
    unit = _unit(files)
    work: dict[Path, dict[int, int]] = defaultdict(dict)
    for number, indexes in _files_of_ranks(numbers).items():
        own = [files[index] for index in indexes]
        for path, (worked, _) in _means(own, [file.paths for file in own], unit).items():
            work[path][number] = worked
    unlike = _unlike_blocks(files)
    return {path: times for path, times in work.items() if path not in unlike}


def _unlike_blocks(files: Sequence[Measured]) -> set[Path]:
    """The paths of inferred blocks, unless every file has the same ones.

    Each file's blocks are inferred by themselves. If they differ, one rank's third block need not be another's.
    """
    inferred = {frozenset(path for path in file.paths if proven(path) != path) for file in files}
    return set().union(*inferred) if len(inferred) > 1 else set()


def _files_of_ranks(numbers: Sequence[int]) -> dict[int, list[int]]:
    indexes: dict[int, list[int]] = defaultdict(list)
    for index, number in enumerate(numbers):
        indexes[number].append(index)
    return indexes


def _count(files: Sequence[Measured], unit: Unit) -> int:
    return len(files) if unit == "trace" else sum(file.steps for file in files)


def _means(files: Sequence[Measured], keys: Sequence[Sequence[Key]], unit: Unit) -> dict[Key, tuple[int, int]]:
    """Each label's work and communication per `unit`, over the files of one rank. `keys` name each file's labels."""
    names = ("time_ns", "comm_ns") if unit == "trace" else ("step_ns", "step_comm_ns")
    work: Counter[Key] = Counter()
    comm: Counter[Key] = Counter()
    for file, labels in zip(files, keys, strict=True):
        for key, time, waited in zip(labels, *(file.columns[name].tolist() for name in names), strict=True):
            work[key] += time - waited
            comm[key] += waited
    count = _count(files, unit)
    return {key: (divide(work[key], count), divide(comm[key], count)) for key in work}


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
    ranks: Sequence[RankRow], total: OverRanks, late: Straggler | None, paths: Sequence[Path], work: Sequence[_ByRank]
) -> Straggler | None:
    """The rank with the most work or the one that arrives last, whichever keeps the others waiting longer."""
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
