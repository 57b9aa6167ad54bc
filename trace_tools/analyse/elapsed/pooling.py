"""From the step times of one file or many to the `steps` of a summary.

A set of figures is taken over *groups* of steps: a table of rows of `StepTimes`, with a line for each group. A group is
a single step, or the steps of one cycle, whose times are added up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from trace_tools.analyse.elapsed.account import Account, cpu_rows, mean_account
from trace_tools.analyse.elapsed.sweep import PARTS, StepTimes
from trace_tools.analyse.elapsed.waits import LONG_NS
from trace_tools.analyse.results import (
    Breakdown,
    IdleReasons,
    OneOffWork,
    Record,
    SlowStepRow,
    StepBatch,
    StepCycle,
    StepFigures,
    StepInfo,
    StepKind,
    WarmUp,
)
from trace_tools.analyse.samples import Samples, spread
from trace_tools.attribute.steps import Unit
from trace_tools.util.arrays import Bools, Ints

#: Each file's steps, with its rank if there are several.
RankedSteps = Sequence[tuple[int | None, StepTimes]]


def step_info(unit: Unit, ranked: RankedSteps) -> StepInfo:
    files = _named_alike([steps for _, steps in ranked])
    ranked = [(rank, steps) for (rank, _), steps in zip(ranked, files, strict=True)]
    names = Counter(kind for steps in files for kind in steps.kinds)
    has_kinds = len(names) > 1 or (any(names) and any(steps.from_engine for steps in files))
    kinds = sorted((_of_kind(ranked, name) for name in names if has_kinds), key=_prominence, reverse=True)
    everything = [np.ones(len(steps.number), bool) for steps in files]
    return StepInfo(
        unit=unit,
        devices=max(int(steps.devices.max(initial=0)) for steps in files),
        spare_devices=tuple(dict.fromkeys(device for steps in files for device in steps.spare_devices)),
        kinds=tuple(kinds),
        cycle=_cycle(ranked),
        warm_up=_warm_up([steps.warm_up for steps in files]),
        slow=_slow_steps(ranked),
        one_off=_one_off(ranked, everything),
        **_figures(ranked, list(map(_singly, everything))),
    )


def _named_alike(files: Sequence[StepTimes]) -> list[StepTimes]:
    """A file whose steps are all of one kind does not name it. Beside files that have kinds, it is their usual one."""
    named = Counter(kind for steps in files if not steps.from_engine for kind in steps.kinds if kind)
    usual = max(named, key=named.__getitem__, default="")
    return [steps if any(steps.kinds) else steps._replace(kinds=(usual,) * len(steps.kinds)) for steps in files]


def whole_cycles(steps: StepTimes) -> Ints:
    """A line for each whole cycle, with the rows of its steps. No lines if the kinds form no cycle."""
    rows = np.flatnonzero(steps.cycle >= 0)
    return rows.reshape(len(np.unique(steps.cycle[rows])), -1) if len(rows) else rows.reshape(0, 1)


def main_groups(info: StepInfo, steps: StepTimes) -> Ints:
    """The groups of one file that `info.main` is taken over: its cycles, its steps of one kind, or all its steps."""
    if info.cycle:
        return whole_cycles(steps)
    has_kinds = info.kinds and any(steps.kinds)
    return _singly(_is_of_kind(steps, info.kinds[0].kind) if has_kinds else np.ones(len(steps.number), bool))


def accounts(info: StepInfo, files: Sequence[StepTimes]) -> dict[str, Account]:
    """For all steps, each kind and the cycle, by `info.noun`."""
    files = _named_alike(files)
    return {info.noun(figures): account_of(figures, files) for figures in (info, *info.kinds, info.cycle) if figures}


def account_of(figures: StepFigures, files: Sequence[StepTimes]) -> Account:
    """The owners of the mean step of `figures`, which are those of all steps, of a kind or of the cycle."""
    if isinstance(figures, StepCycle):
        groups = [whole_cycles(steps) for steps in files]
    elif isinstance(figures, StepKind):
        groups = [_singly(_is_of_kind(steps, figures.kind)) for steps in files]
    else:
        groups = [_singly(np.ones(len(steps.number), bool)) for steps in files]
    return mean_account([(steps.owners, _timed(steps, rows)) for steps, rows in zip(files, groups, strict=True)])


def _timed(steps: StepTimes, groups: Ints) -> Ints:
    """The groups all of whose steps have an elapsed time."""
    timed: Ints = groups[(steps.devices[groups] > 0).all(axis=1)]
    return timed


def _singly(chosen: Bools) -> Ints:
    return np.flatnonzero(chosen)[:, None]


def _is_of_kind(steps: StepTimes, kind: str) -> Bools:
    return np.array([(each or "unknown") == (kind or "unknown") for each in steps.kinds], bool)


def _prominence(kind: StepKind) -> tuple[int, int]:
    """By elapsed time in all. But a kind with one step, which may be a warm-up, comes after those with several."""
    return (min(kind.count, 2), kind.elapsed.mean_ns * kind.count) if kind.elapsed else (0, 0)


def _of_kind(ranked: RankedSteps, kind: str) -> StepKind:
    chosen = [_is_of_kind(steps, kind) for _, steps in ranked]
    sizes = sorted({size for (_, s), rows in zip(ranked, chosen, strict=True) for size in s.batch[rows].tolist()} - {0})
    batches = []
    for size in sizes:
        of_size = [rows & (steps.batch == size) for (_, steps), rows in zip(ranked, chosen, strict=True)]
        figures = _figures(ranked, list(map(_singly, of_size)), with_cpu=False)
        batches.append(StepBatch(batch=size, **_tokens(ranked, of_size), **figures))
    return StepKind(
        kind=kind or "unknown",
        min_batch=min(sizes, default=None),
        max_batch=max(sizes, default=None),
        batches=tuple(batches),
        one_off=_one_off(ranked, chosen),
        **_tokens(ranked, chosen),
        **_figures(ranked, list(map(_singly, chosen))),
    )


def _tokens(ranked: RankedSteps, chosen: Sequence[Bools]) -> dict[str, Any]:
    """The rate is that of one rank: the ranks of a tensor-parallel engine all work on the same tokens."""
    tokens, elapsed = (
        np.concatenate([getattr(steps, name)[rows] for (_, steps), rows in zip(ranked, chosen, strict=True)])
        for name in ("tokens", "elapsed")
    )
    if not len(tokens) or not tokens.all():
        return {"tokens": None, "tokens_per_second": None}
    rate = round(1e9 * int(tokens[elapsed > 0].sum()) / int(elapsed.sum()), 1) if elapsed.any() else None
    return {"tokens": round(float(tokens.mean()), 2), "tokens_per_second": rate}


def _cycle(ranked: RankedSteps) -> StepCycle | None:
    """None unless every file has the same cycle, and one cycle at least has an elapsed time."""
    groups = [whole_cycles(steps) for _, steps in ranked]
    if not all(map(len, groups)):
        return None
    first, *others = (Counter(s.kinds[row] for row in rows[0]) for (_, s), rows in zip(ranked, groups, strict=True))
    if any(other != first for other in others):
        return None
    cycle = StepCycle(steps=dict(first), **_figures(ranked, groups))
    return cycle if cycle.elapsed else None


def _one_off(ranked: RankedSteps, chosen: Sequence[Bools]) -> tuple[OneOffWork, ...]:
    """The mean over the files. Only where each has a single such step, which cannot be set aside as warm-up."""
    if any(rows.sum() > 1 for rows in chosen):
        return ()
    times: Counter[str] = Counter()
    for (_, steps), rows in zip(ranked, chosen, strict=True):
        times.update(dict(steps.causes[rows.argmax()] if rows.any() else ()))
    count = sum(int(rows.sum()) for rows in chosen)
    return tuple([OneOffWork(name, time // count) for name, time in times.most_common()])


def _slow_steps(ranked: RankedSteps) -> tuple[SlowStepRow, ...]:
    """The slowest first."""
    rows = [
        SlowStepRow(number, elapsed, usual, name, time, title or None, rank)
        for rank, steps in ranked
        for _, number, elapsed, usual, cause, title in steps.slow
        for name, time in [cause or (None, None)]
    ]
    return tuple(sorted(rows, key=lambda row: row.usual_ns - row.elapsed_ns))


def _warm_up(of_files: Sequence[WarmUp]) -> WarmUp:
    """Steps are counted over all ranks, as `StepInfo.count` is."""
    causes = dict.fromkeys(cause for each in of_files for cause in each.causes)
    return WarmUp(sum(each.count for each in of_files), sum(each.elapsed_ns for each in of_files), tuple(causes))


def _figures(ranked: RankedSteps, groups: Sequence[Ints], with_cpu: bool = True) -> dict[str, Any]:
    """The fields of `StepFigures`, over the `groups` of each file."""
    samples, parts, count, time, longest_gap = [], [], 0, 0, 0
    for (rank, steps), rows in zip(ranked, groups, strict=True):
        count, time = count + len(rows), time + int(steps.time[rows].sum())
        if len(timed := _timed(steps, rows)):
            elapsed = steps.elapsed[timed].sum(axis=1)
            samples.append((rank, Samples(elapsed, int(steps.number[timed[elapsed.argmax(), 0]]))))
            parts.append(steps.parts[timed].sum(axis=1))
            longest_gap = max(longest_gap, int(steps.longest_gap[timed].max()))
    figures: dict[str, Any] = {"count": count, "time_ns": time, "elapsed": spread(samples), "cpu": None}
    if not parts:
        return figures | dict.fromkeys(("breakdown", "idle", "graph_saving_ns", "long_waits_ns", "longest_gap_ns"))
    means = dict(zip(PARTS, map(round, np.concatenate(parts).mean(axis=0).tolist()), strict=True))
    if with_cpu:
        tallies = [(steps.owners.cpu, _timed(steps, rows)) for (_, steps), rows in zip(ranked, groups, strict=True)]
        figures["cpu"] = cpu_rows(tallies, means["launch_ns"] + means["sync_ns"])
    return figures | {
        "breakdown": Breakdown(*(means[name] for name in Breakdown.__struct_fields__)),
        "idle": IdleReasons(*(means[name] for name in IdleReasons.__struct_fields__)),
        "graph_saving_ns": means["graph_saving_ns"],
        "long_waits_ns": means["long_waits_ns"],
        "longest_gap_ns": longest_gap,
    }


class LoneGap(Record, frozen=True):
    """A single gap that is so much of the mean step that the mean would mislead."""

    gap_ns: int
    #: The mean elapsed time of a step, had that gap not been.
    without_ns: int


def lone_gap(longest_gap: int, windows: int, mean_elapsed: int, mean_idle: int) -> LoneGap | None:
    """The longest gap, if it is over a third of all elapsed time and over two thirds of all idle time.

    The means are over `windows`: one for each step on each device.
    """
    added = longest_gap // windows
    if longest_gap > LONG_NS and 3 * added > mean_elapsed and 3 * added > 2 * mean_idle:
        return LoneGap(longest_gap, mean_elapsed - added)
    return None
