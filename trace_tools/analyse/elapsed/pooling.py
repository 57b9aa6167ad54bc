"""From the step times of one file or many to the `steps` of a summary."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from trace_tools.analyse.elapsed.sweep import PARTS, StepTimes
from trace_tools.analyse.results import Breakdown, IdleReasons, StepInfo, StepKind, Unit
from trace_tools.analyse.samples import Samples, spread
from trace_tools.util.arrays import Bools

#: Each file's steps, with its rank if there are several.
RankedSteps = Sequence[tuple[int | None, StepTimes]]


def step_info(unit: Unit, ranked: RankedSteps) -> StepInfo:
    names = Counter(kind for _, steps in ranked for kind in steps.kinds)
    kinds = [_of_kind(ranked, name) for name in names] if any(names) else []
    kinds.sort(key=_prominence, reverse=True)
    everything = _figures(ranked, [np.ones(len(steps.number), bool) for _, steps in ranked])
    devices = max(int(steps.devices.max(initial=0)) for _, steps in ranked)
    return StepInfo(unit=unit, devices=devices, kinds=tuple(kinds), **everything)


def _prominence(kind: StepKind) -> tuple[int, int]:
    """By elapsed time in all. But a kind with one step, which may be a warm-up, comes after those with several."""
    return (min(kind.count, 2), kind.elapsed.mean_ns * kind.count) if kind.elapsed else (0, 0)


def _of_kind(ranked: RankedSteps, kind: str) -> StepKind:
    chosen = [np.array([each == kind for each in steps.kinds], bool) for _, steps in ranked]
    titles = {
        title for _, steps in ranked for title, each in zip(steps.titles, steps.kinds, strict=True) if each == kind
    }
    sizes = [int(size) for title in titles for size in re.findall(r"bs=(\d+)", title)]
    least, most = min(sizes, default=None), max(sizes, default=None)
    return StepKind(kind=kind or "unknown", min_batch=least, max_batch=most, **_figures(ranked, chosen))


def _figures(ranked: RankedSteps, chosen: Sequence[Bools]) -> dict[str, Any]:
    """The fields that `StepInfo` and `StepKind` share, over the `chosen` steps of each file."""
    samples, parts, count, time, longest_gap = [], [], 0, 0, 0
    for (rank, steps), rows in zip(ranked, chosen, strict=True):
        count, time = count + int(rows.sum()), time + int(steps.time[rows].sum())
        if (timed := rows & (steps.devices > 0)).any():
            elapsed = steps.elapsed[timed]
            samples.append((rank, Samples(elapsed, int(steps.number[timed][elapsed.argmax()]))))
            parts.append(steps.parts[timed])
            longest_gap = max(longest_gap, int(steps.longest_gap[timed].max()))
    figures: dict[str, Any] = {"count": count, "time_ns": time, "elapsed": spread(samples)}
    if not parts:
        return figures | dict.fromkeys(("breakdown", "idle", "graph_saving_ns", "long_waits_ns", "longest_gap_ns"))
    means = dict(zip(PARTS, map(round, np.concatenate(parts).mean(axis=0).tolist()), strict=True))
    return figures | {
        "breakdown": Breakdown(*(means[name] for name in Breakdown.__struct_fields__)),
        "idle": IdleReasons(*(means[name] for name in IdleReasons.__struct_fields__)),
        "graph_saving_ns": means["graph_saving_ns"],
        "long_waits_ns": means["long_waits_ns"],
        "longest_gap_ns": longest_gap,
    }
