"""Compares ranks. A collective lasts longest on the ranks that reach it first, so its time is held against none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trace_tools.model.paths import ROOT, Path
from trace_tools.util.arrays import Ints

from ..measure import Measured
from ..results import OverRanks, RankRow, Ranks, Straggler, Unit
from ..samples import divide
from .outliers import stands_out

#: A rank stands out in a label only if it is this much slower than the others there.
_MARGIN = 0.05
#: It is the straggler only if it holds the others up by this share of a step.
_OF_STEP = 0.01


def compare_ranks(
    files: Sequence[Measured], numbers: Sequence[int], paths: Sequence[Path], rows: Sequence[Ints]
) -> tuple[Ranks, list[OverRanks]]:
    """`rows` says where each file's paths are in `paths`. A label that a rank lacks takes no time there."""
    unit = _unit(files)
    work, comm = np.zeros((2, len(paths), len(files)), np.int64)
    for index, (file, at) in enumerate(zip(files, rows, strict=True)):
        count = 1 if unit == "trace" else file.steps
        time, waits = (
            file.columns[n] for n in (("time_ns", "comm_ns") if unit == "trace" else ("step_ns", "step_comm_ns"))
        )
        work[at, index], comm[at, index] = ((2 * total + count) // (2 * count) for total in (time - waits, waits))

    labels = []
    for path, times, waited in zip(paths, work.tolist(), comm.sum(axis=1).tolist(), strict=True):
        # A label that most ranks lack, such as a pipeline stage's, has nothing to be compared with.
        found = stands_out(times, _MARGIN if path else _OF_STEP)
        rank, excess = (numbers[found[0]], times[found[0]] - found[1]) if found and found[1] else (None, 0)
        labels.append(
            OverRanks(divide(sum(times), len(files)), min(times), max(times), divide(waited, len(files)), rank, excess)
        )
    totals = [
        RankRow(number, file.file, 1 if unit == "trace" else file.steps, int(work[ROOT, i]), int(comm[ROOT, i]))
        for i, (number, file) in enumerate(zip(numbers, files, strict=True))
    ]
    return Ranks(unit, tuple(totals), _straggler(totals, paths, work)), labels


def _unit(files: Sequence[Measured]) -> Unit:
    """Steps where every rank has them. Replays leave out eager work, so they serve only to even out their number."""
    units = {file.unit if file.steps else "trace" for file in files}
    if units == {"step"}:
        return "step"
    return "replay" if units == {"replay"} and len({file.steps for file in files}) > 1 else "trace"


def _straggler(ranks: Sequence[RankRow], paths: Sequence[Path], work: Ints) -> Straggler | None:
    if found := stands_out([rank.work_ns for rank in ranks], _OF_STEP):
        index, usual = found
        excess = work[:, index] - np.median(np.delete(work, index, axis=1), axis=1)
        # The deepest label that explains most of it.
        path = max((paths[n] for n in np.flatnonzero(excess > excess[ROOT] / 2).tolist()), key=len)
        return Straggler(ranks[index].rank, ranks[index].file, "work", ranks[index].work_ns - usual, path)
    # A rank that its CPU or its data holds up does the same GPU work, but is the only one that does not wait.
    if found := stands_out([-rank.comm_ns for rank in ranks], _MARGIN):
        rank, usual = ranks[found[0]], -found[1]
        least = _MARGIN * (rank.work_ns + usual)
        works_alike = abs(rank.work_ns - np.median([other.work_ns for other in ranks if other is not rank])) < least
        if rank.comm_ns and works_alike and usual - rank.comm_ns > least:
            return Straggler(rank.rank, rank.file, "late", usual - rank.comm_ns, ())
    return None
