"""What --roofline adds to a diff: whether the work itself changed, or only the time that it takes."""

from __future__ import annotations

from collections import Counter

from trace_tools.analyse.compare.sides import MeasuredSide
from trace_tools.analyse.metrics.roofline import SHAPES_LISTED, RooflineFacts
from trace_tools.analyse.results import Record
from trace_tools.analyse.samples import divide
from trace_tools.model.paths import ROOT


class ShapeTime(Record, frozen=True):
    shape: str
    time_ns: int


class WorkPerStep(Record, frozen=True):
    """Means over all of a trace's whole steps."""

    flops: int
    bytes: int
    ideal_ns: int | None
    rated_ns: int
    #: Those that the other trace lacks, the longest-running first.
    own_shapes: tuple[ShapeTime, ...]


class WorkChange(Record, frozen=True):
    before: WorkPerStep
    after: WorkPerStep


def work_change(before: MeasuredSide, after: MeasuredSide) -> WorkChange:
    return WorkChange(_work(before, after), _work(after, before))


def _work(side: MeasuredSide, other: MeasuredSide) -> WorkPerStep:
    steps = len(side.titles)

    def mean(field: str) -> int:
        return divide(sum(int(process.columns[field][ROOT]) for process in side.processes), steps)

    theirs = _shape_times(other)
    # Only the longest-running shapes are listed, so a shorter one may be there unseen.
    unseen = min(theirs.values()) / len(other.titles) if len(theirs) >= SHAPES_LISTED else 0
    own = tuple(
        ShapeTime(shape, divide(time, steps))
        for shape, time in _shape_times(side).most_common()
        if shape not in theirs and time / steps > 2 * unseen
    )
    has_peaks = all("ideal_ns" in process.columns for process in side.processes)
    return WorkPerStep(mean("flops"), mean("bytes"), mean("ideal_ns") if has_peaks else None, mean("rated_ns"), own)


def _shape_times(side: MeasuredSide) -> Counter[str]:
    times: Counter[str] = Counter()
    for process in side.processes:
        facts = process.facts["roofline"]
        assert isinstance(facts, RooflineFacts)
        times.update({row.shape: row.time_ns for row in facts.shapes})
    return times
