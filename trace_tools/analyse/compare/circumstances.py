"""What a diff says of its two runs besides their times: what was left out, how they were set up, and their work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trace_tools.analyse.compare.results import Difference, ShapeTime, Side, StepsOfKind, WorkChange, WorkPerStep
from trace_tools.analyse.compare.sides import Run, Weights
from trace_tools.analyse.metrics.roofline import SHAPES_LISTED, RooflineFacts
from trace_tools.analyse.results import WarmUp
from trace_tools.analyse.samples import divide
from trace_tools.model.paths import ROOT
from trace_tools.model.warnings import TraceWarning
from trace_tools.util.arrays import Bools


def described_side(name: str, run: Run, weights: Weights | None) -> Side:
    """`weights` is None if none of its steps is compared."""
    counts = weights.of_step > 0 if weights else np.zeros(len(run.rank), bool)
    # Of a job, a step is left out only if it is on every rank. The others were merely recorded for longer on some.
    kinds = np.array(run.kinds)
    left_out = ~counts if run.from_engine else ~np.isin(kinds, kinds[counts])
    warm_ups = [file.step_times.warm_up for file in run.files if file.step_times.warm_up.count]
    causes = tuple(dict.fromkeys(cause for each in warm_ups for cause in each.causes))
    warm_up = WarmUp(sum(each.count for each in warm_ups), sum(each.elapsed_ns for each in warm_ups), causes)
    return Side(
        file=run.files[0].file if len({file.file for file in run.files}) == 1 else name,
        unit=run.unit,
        steps=run.count(counts),
        simulated=next((file.simulated for file in run.files if file.simulated), None),
        ranks=len(run.ranks),
        warm_up=warm_up if warm_ups else None,
        left_out=tuple(
            [_steps_of_kind(run, each, left_out & (kinds == each)) for each in sorted(set(kinds[left_out]))]
        ),
    )


def _steps_of_kind(run: Run, kind: str, steps: Bools) -> StepsOfKind:
    timed = steps & (run.devices > 0)
    elapsed = round(float(run.elapsed[timed].mean())) if timed.any() else None
    tokens = round(float(run.tokens[timed if elapsed else steps].mean()), 2) if run.tokens[steps].all() else None
    batch = round(float(run.batch[steps].mean()), 2) or None
    per_token = round(elapsed / tokens) if elapsed and tokens else None
    return StepsOfKind(str(kind), run.count(steps), batch, tokens, elapsed, per_token)


def differences(before: Run, after: Run) -> tuple[Difference, ...]:
    """Only in what both traces state."""
    old, new = dict(_set_up(before)), dict(_set_up(after))
    found = {(old[what], new[what], "rank" in what or what): what for what in reversed(old) if what in new}
    return tuple(Difference(what, was, now) for (was, now, _), what in reversed(found.items()) if was != now)


def _set_up(run: Run) -> Iterator[tuple[str, str]]:
    if gpus := sorted({name for file in run.files for name in file.overview.devices}):
        yield "GPU", ", ".join(gpus)
    stated = max(file.activity.world_size or 0 for file in run.files)
    yield "number of ranks", str(max(stated, len(run.ranks)))
    yield "ranks in the traces", f"{len(run.ranks)}"
    versions = [file.step_kernels.versions for file in run.files if file.step_kernels]
    for name in dict.fromkeys(name for own in versions for name in own):
        yield f"{name} version", ", ".join(sorted({own[name] for own in versions if name in own}))


def said_of(side: str, warnings: Sequence[TraceWarning]) -> list[TraceWarning]:
    return [replace(warning, message=f"{side}: {warning.message}") for warning in warnings]


def merged_warnings(before: Sequence[TraceWarning], after: Sequence[TraceWarning]) -> list[TraceWarning]:
    """A message begins with its count, so two become one as in "before and after: 3 and 5 replays ..."."""
    old_counts, shared = {old.code: old.count for old in before}, {w.code for w in before} & {w.code for w in after}
    merged = []
    for new in (warning for warning in after if warning.code in shared):
        lead = (
            "each trace: " if old_counts[new.code] == new.count else f"before and after: {old_counts[new.code]:,} and "
        )
        merged.append(replace(new, message=lead + new.message))
    only_before, only_after = ([w for w in side if w.code not in shared] for side in (before, after))
    return [*merged, *said_of("before", only_before), *said_of("after", only_after)]


def work_change(before: Run, after: Run) -> WorkChange:
    """What `--roofline` adds: whether the work itself changed, or only the time that it takes."""
    return WorkChange(_work(before, after), _work(after, before))


def _work(run: Run, other: Run) -> WorkPerStep:
    steps = len(run.titles)

    def mean(field: str) -> int:
        return divide(sum(int(file.columns[field][ROOT]) for file in run.files), steps)

    theirs = _shape_times(other)
    # Only the longest-running shapes are listed, so a shorter one may be there unseen.
    unseen = min(theirs.values()) / len(other.titles) if len(theirs) >= SHAPES_LISTED else 0
    own = tuple(
        ShapeTime(shape, divide(time, steps))
        for shape, time in _shape_times(run).most_common()
        if shape not in theirs and time / steps > 2 * unseen
    )
    has_peaks = all("ideal_ns" in file.columns for file in run.files)
    return WorkPerStep(mean("flops"), mean("bytes"), mean("ideal_ns") if has_peaks else None, mean("rated_ns"), own)


def _shape_times(run: Run) -> Counter[str]:
    times: Counter[str] = Counter()
    for file in run.files:
        facts = file.facts["roofline"]
        assert isinstance(facts, RooflineFacts)
        times.update({row.shape: row.time_ns for row in facts.shapes})
    return times
