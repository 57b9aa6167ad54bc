"""What changed between two traces, per label and per step."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trace_tools.model.paths import Path
from trace_tools.model.warnings import TraceWarning, notices
from trace_tools.util.arrays import Ints
from trace_tools.util.errors import InputError

from ..measure import Measured
from ..samples import divide
from ..options import ViewOptions
from ..results import Record, Unit
from ..sort_filter import in_tree_order, narrowed
from .noise import shifts

Verdict = Literal["slower", "faster", "same", "added", "removed"]

#: In percent.
THRESHOLD = 2.0


class DiffRow(Record, frozen=True):
    """docs/guide/compare.md defines each field."""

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


class Side(Record, frozen=True):
    file: str
    unit: Unit
    steps: int
    simulated: str | None = None


@dataclass(frozen=True, repr=False)
class DiffData:
    """GPU time per step and label in two traces. The public attributes are the fields of the JSON."""

    #: The row for the whole step first.
    labels: tuple[DiffRow, ...]
    before: Side
    after: Side
    threshold_percent: float
    fail_above_percent: float | None
    #: The paths that are slower by more than that.
    failed: tuple[Path, ...]
    warnings: tuple[TraceWarning, ...]
    _view: ViewOptions


def compare(
    before: Measured, after: Measured, threshold: float, fail_above: float | None, view: ViewOptions
) -> DiffData:
    """Both sides were measured per step, with kernels, over whole steps only."""
    for side in (before, after):
        if side.warnings["no_gpu_events"]:
            raise InputError(side.file, "it has no GPU events to compare", "Profile with ProfilerActivity.CUDA")
        if not side.steps:
            remedy = "Profile more steps, after a warm-up step, or choose another range with --step-label"
            raise InputError(side.file, f"it has no whole {side.unit} with GPU work to compare", remedy)
    old_kernels, new_kernels = _kernels(before), _kernels(after)
    rows = []
    for path in dict.fromkeys([*before.paths, *after.paths]):
        old, new = _times(before, path), _times(after, path)
        means = (None if times is None else divide(int(times.sum()), len(times)) for times in (old, new))
        came = tuple(name for name in new_kernels[path] if name not in old_kernels[path])
        went = tuple(name for name in old_kernels[path] if name not in new_kernels[path])
        rows.append(DiffRow(path, next(means), next(means), *_verdict(old, new, threshold / 100), came, went))

    checked = narrowed(rows, view, ancestors=False)[1 if view.match else 0 :]
    if fail_above is not None and not checked:
        raise InputError("--match", "no label matches, so --fail-above would check nothing", "Check the pattern")
    failed = sorted(
        (r for r in checked if fail_above is not None and _slower_by(r, fail_above)), key=lambda r: -r.change_ns
    )
    warnings = [
        replace(notice, message=f"{name}: {notice.message}")
        for name, side in (("before", before), ("after", after))
        for notice in notices(side.warnings)
    ]
    ordered = in_tree_order(narrowed(rows, view), lambda row: (-abs(row.change_ns), row.path), view.top)
    return DiffData(
        labels=tuple(ordered),
        before=Side(before.file, before.unit, before.steps, before.simulated),
        after=Side(after.file, after.unit, after.steps, after.simulated),
        threshold_percent=threshold,
        fail_above_percent=fail_above,
        failed=tuple(row.path for row in failed),
        warnings=(*notices(Counter(unlike_steps=int(before.unit != after.unit))), *warnings),
        _view=view,
    )


def _slower_by(row: DiffRow, percent: float) -> bool:
    return row.verdict == "slower" and 100 * row.change_ns > percent * (row.before_ns or 0)


def _kernels(side: Measured) -> dict[Path, dict[str, None]]:
    """The kernel names at exactly each path, the longest-running first."""
    names: dict[Path, dict[str, None]] = defaultdict(dict)
    for path, name in sorted(side.kernels, key=lambda key: (-side.kernels[key][1], key)):
        names[path][name] = None
    return names


def _times(side: Measured, path: Path) -> Ints | None:
    if path not in side.per_step.labels:
        return None
    times = np.zeros(side.steps, np.int64)
    times[: len(side.per_step.labels[path].times)] = side.per_step.labels[path].times
    return times


def _verdict(old: Ints | None, new: Ints | None, threshold: float) -> tuple[Verdict, int | None]:
    if old is None or new is None:
        return "added" if old is None else "removed", None
    least = threshold * int(old.sum()) / len(old)
    plain = next(others := shifts(old, new))
    decisive = plain if plain.beyond(least) else None
    if not decisive and abs(plain.size) > least:
        decisive = next((other for other in others if other.beyond(least) and other.size * plain.size > 0), None)
    noise = (decisive or plain).noise
    return "same" if not decisive else "slower" if plain.size > 0 else "faster", None if noise is None else round(noise)
