"""What changed between two traces: in the elapsed time of a step, and in each label's time per step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.choices import By, Gate
from trace_tools.analyse.compare.like_steps import Pairing, pair_steps
from trace_tools.analyse.compare.noise import Series, Verdict, judge
from trace_tools.analyse.compare.shapes import WorkChange, work_change
from trace_tools.analyse.compare.sides import MeasuredSide
from trace_tools.analyse.elapsed.lone_gap import LoneGap
from trace_tools.analyse.measure import Measured
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.results import Breakdown, Record, Unit
from trace_tools.analyse.samples import divide
from trace_tools.analyse.sort_filter import in_tree_order, narrowed
from trace_tools.attribute import without_effect_in_all
from trace_tools.model.paths import Path
from trace_tools.model.recordings import Recordings
from trace_tools.model.warnings import TraceWarning, notices
from trace_tools.util.arrays import Bools, Interner, Ints, groups
from trace_tools.util.errors import InputError

#: In percent.
THRESHOLD = 2.0
#: So many of the kernels that changed most are listed, besides all that came or went.
_KERNELS = 20


class Limits(NamedTuple):
    """In percent."""

    threshold: float
    fail_above: float | None
    gate: Gate


class DiffRow(Record, frozen=True):
    """docs/reference/diff.md defines the fields of this record and the next ones."""

    path: Path
    before_ns: int | None
    after_ns: int | None
    verdict: Verdict
    noise_ns: int | None
    kernels_added: tuple[str, ...]
    kernels_removed: tuple[str, ...]

    @property
    def change_ns(self) -> int:
        return (self.after_ns or 0) - (self.before_ns or 0)


class ElapsedChange(Record, frozen=True):
    before_ns: int
    after_ns: int
    noise_ns: int | None
    verdict: Verdict
    before_breakdown: Breakdown
    after_breakdown: Breakdown
    #: Of an engine's steps, in `DiffData.kinds`.
    kind: str | None = None
    before_lone_gap: LoneGap | None = None
    after_lone_gap: LoneGap | None = None

    @property
    def change_ns(self) -> int:
        return self.after_ns - self.before_ns


class KernelChange(Record, frozen=True):
    name: str
    before_ns: int | None
    after_ns: int | None


class Side(Record, frozen=True):
    file: str
    unit: Unit
    steps: int
    simulated: str | None = None


@dataclass(frozen=True, repr=False)
class DiffData:
    """The public attributes are the fields of the diff JSON."""

    elapsed: ElapsedChange | None
    kinds: tuple[ElapsedChange, ...]
    #: The row for the whole step first.
    labels: tuple[DiffRow, ...]
    kernels: tuple[KernelChange, ...]
    #: Only with `roofline`.
    roofline: WorkChange | None
    before: Side
    after: Side
    by: By
    applied: tuple[str, ...]
    threshold_percent: float
    fail_above_percent: float | None
    gate: Gate
    #: The paths that are slower by more than that.
    failed: tuple[Path, ...]
    warnings: tuple[TraceWarning, ...]
    #: The same, with a warning about both traces given once.
    _merged_warnings: tuple[TraceWarning, ...]
    #: A sentence for each option that found nothing to act on in either trace.
    options_without_effect: tuple[str, ...]
    options: MeasureOptions
    view: ViewOptions


def compare(
    found: Sequence[Recordings[Measured]], limits: Limits, options: MeasureOptions, view: ViewOptions
) -> DiffData:
    before, after = (MeasuredSide(side, by_title=True) for side in found)
    threshold = limits.threshold / 100
    pairing = pair_steps(before.titles, after.titles)
    rows = list(_label_rows(before, after, pairing, threshold, options.by))
    elapsed = _elapsed(before, after, before.has_elapsed, after.has_elapsed, threshold)
    kinds = tuple(_elapsed_by_kind(before, after, threshold))

    left_out = len(before.titles) + len(after.titles) - len(pairing.before) - len(pairing.after)
    of_both = notices(
        Counter(
            unlike_steps=int(before.unit != after.unit),
            unlike_batches=2 * (not pairing.alike),
            unmatched_steps=left_out,
        )
    )
    old, new = ((*side.warnings, *notices(own.warnings)) for side, own in zip(found, (before, after), strict=True))
    return DiffData(
        elapsed=elapsed,
        kinds=kinds,
        labels=tuple(in_tree_order(narrowed(rows, view), lambda row: (-abs(row.change_ns), row.path), view.top)),
        # Kernels are summed over all steps, which says nothing of the ones that are compared.
        kernels=() if left_out else _kernel_changes(before, after),
        roofline=work_change(before, after) if options.roofline else None,
        before=Side(before.file, before.unit, len(pairing.before), before.first.simulated),
        after=Side(after.file, after.unit, len(pairing.after), after.first.simulated),
        by=options.by,
        applied=tuple(sorted(before.first.applied | after.first.applied)),
        threshold_percent=limits.threshold,
        fail_above_percent=limits.fail_above,
        gate=limits.gate,
        failed=_failed(rows, [change for change in (elapsed, *kinds) if change], limits, view),
        warnings=(*of_both, *_said_of("before", old), *_said_of("after", new)),
        _merged_warnings=(*of_both, *_merged(old, new)),
        options_without_effect=without_effect_in_all(
            [each.result.options_without_effect for side in found for each in side.counted]
        ),
        options=options,
        view=view,
    )


def _label_rows(
    before: MeasuredSide, after: MeasuredSide, pairing: Pairing, threshold: float, by: By
) -> Iterator[DiffRow]:
    series_before, series_after = _series_of(before, pairing.before, by), _series_of(after, pairing.after, by)
    for path in dict.fromkeys([*before.paths, *after.paths]):
        old, new = series_before(path), series_after(path)
        if old or new:
            verdict, noise = judge(old, new, threshold)
            came = _only_in(after.kernels[path], before.kernels[path])
            went = _only_in(before.kernels[path], after.kernels[path])
            yield DiffRow(path, old.mean if old else None, new.mean if new else None, verdict, noise, came, went)


def _series_of(side: MeasuredSide, compared: Ints, by: By) -> Callable[[Path], Series | None]:
    """Gives a path's time in each of the `compared` steps."""
    usual = side.places(compared), len(compared)
    # Under --by step, a title's labels are means over the steps with that title, not diluted by the others.
    by_title = _places_by_title(side) if by == "step" else {}

    def series(path: Path) -> Series | None:
        places, count = by_title.get(path[0], usual) if path else usual
        return side.series(path, places, count)

    return series


def _places_by_title(side: MeasuredSide) -> dict[str, tuple[Ints, int]]:
    titles: Interner[str] = Interner()
    numbers = titles.numbers(side.titles)
    return {title: (side.places(rows), len(rows)) for title, (_, rows) in zip(titles, groups(numbers), strict=True)}


def _only_in(kernels: Counter[str], others: Counter[str]) -> tuple[str, ...]:
    """The longest-running first."""
    return tuple(sorted(kernels.keys() - others.keys(), key=lambda name: (-kernels[name], name)))


def _elapsed(
    before: MeasuredSide, after: MeasuredSide, old: Bools, new: Bools, threshold: float, kind: str | None = None
) -> ElapsedChange | None:
    """Over those of the steps `old` and `new` that are like each other."""
    old_rows, new_rows = np.flatnonzero(old), np.flatnonzero(new)
    if not len(old_rows) or not len(new_rows):
        return None
    pairing = pair_steps([before.titles[row] for row in old_rows], [after.titles[row] for row in new_rows])
    old_rows, new_rows = old_rows[pairing.before], new_rows[pairing.after]
    was, now = Series.whole(before.elapsed[old_rows]), Series.whole(after.elapsed[new_rows])
    verdict, noise = judge(was, now, threshold)
    return ElapsedChange(
        before_ns=was.mean,
        after_ns=now.mean,
        noise_ns=noise,
        verdict=verdict,
        before_breakdown=before.breakdown(old_rows),
        after_breakdown=after.breakdown(new_rows),
        kind=kind,
        before_lone_gap=before.lone_gap(old_rows),
        after_lone_gap=after.lone_gap(new_rows),
    )


def _elapsed_by_kind(before: MeasuredSide, after: MeasuredSide, threshold: float) -> Iterator[ElapsedChange]:
    """The kind that takes the most time first."""
    totals: Counter[str] = Counter()
    for kind, elapsed in zip(before.kinds, before.elapsed.tolist(), strict=True):
        totals[kind] += elapsed
    for kind, _ in totals.most_common():
        old, new = (side.has_elapsed & (np.array(side.kinds) == kind) for side in (before, after))
        if kind and (change := _elapsed(before, after, old, new, threshold, kind)):
            yield change


def _kernel_changes(before: MeasuredSide, after: MeasuredSide) -> tuple[KernelChange, ...]:
    def per_step(side: MeasuredSide) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for kernels in side.kernels.values():
            totals.update(kernels)
        return {name: divide(time, len(side.titles)) for name, time in totals.items()}

    old, new = per_step(before), per_step(after)
    changes = sorted((-abs(new.get(name, 0) - old.get(name, 0)), name) for name in old.keys() | new.keys())
    largest = {name for change, name in changes[:_KERNELS] if change}
    kept = largest | (old.keys() ^ new.keys())
    return tuple(KernelChange(name, old.get(name), new.get(name)) for _, name in changes if name in kept)


def _failed(
    rows: Sequence[DiffRow], elapsed: Sequence[ElapsedChange], limits: Limits, view: ViewOptions
) -> tuple[Path, ...]:
    if (percent := limits.fail_above) is None:
        return ()

    def fails(change: DiffRow | ElapsedChange) -> bool:
        return change.verdict == "slower" and 100 * change.change_ns > percent * (change.before_ns or 0)

    if limits.gate == "elapsed":
        if not elapsed:
            raise InputError("--gate elapsed", "a trace has no step with an elapsed time", "Profile more steps")
        return ((),) if any(map(fails, elapsed)) else ()
    if not (checked := narrowed(rows, view, ancestors=False)[1 if view.match else 0 :]):
        raise InputError("--match", "no label matches, so --fail-above would check nothing", "Check the pattern")
    return tuple(row.path for row in sorted(filter(fails, checked), key=lambda row: -row.change_ns))


def _said_of(side: str, warnings: Sequence[TraceWarning]) -> list[TraceWarning]:
    return [replace(warning, message=f"{side}: {warning.message}") for warning in warnings]


def _merged(before: Sequence[TraceWarning], after: Sequence[TraceWarning]) -> list[TraceWarning]:
    """A message begins with its count, so two become one as in "before and after: 3 and 5 replays ..."."""
    old_counts, shared = {old.code: old.count for old in before}, {w.code for w in before} & {w.code for w in after}
    merged = []
    for new in (warning for warning in after if warning.code in shared):
        lead = (
            "each trace: " if old_counts[new.code] == new.count else f"before and after: {old_counts[new.code]:,} and "
        )
        merged.append(replace(new, message=lead + new.message))
    only_before, only_after = ([w for w in side if w.code not in shared] for side in (before, after))
    return [*merged, *_said_of("before", only_before), *_said_of("after", only_after)]
