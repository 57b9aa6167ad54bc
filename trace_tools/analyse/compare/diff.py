"""What changed between two runs: in the elapsed time of a step and why, in each label, and on each rank.

sides      which steps are compared, and what each counts for
labels     each label's time in those steps, under names that mean the same on both sides
noise      each change and its error
verdicts   what is proven, and the outcome of a check
reasons    the owners of the change in elapsed time
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from trace_tools.analyse.choices import Gate
from trace_tools.analyse.compare.block_letters import with_common_letters
from trace_tools.analyse.compare.circumstances import described_side, differences, merged_warnings, said_of, work_change
from trace_tools.analyse.compare.labels import (
    SiteMeans,
    Sites,
    added,
    drop_unlike_blocks,
    estimate_labels,
    new_names,
    totals,
)
from trace_tools.analyse.compare.noise import Estimates, estimate, joined
from trace_tools.analyse.compare.reasons import reasons
from trace_tools.analyse.compare.results import (
    DiffData,
    DiffRow,
    ElapsedChange,
    GateResult,
    JobChange,
    KernelChange,
    RankChange,
    TimeChange,
)
from trace_tools.analyse.compare.sides import Run, Weights, weigh_alike, weigh_plainly
from trace_tools.analyse.compare.verdicts import LARGE, JudgedRows, Subject, gate_result
from trace_tools.analyse.elapsed.pooling import LoneGap, lone_gap
from trace_tools.analyse.measure import Measured
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.results import Breakdown
from trace_tools.analyse.sort_filter import in_tree_order, narrowed
from trace_tools.attribute import without_effect_in_all
from trace_tools.model.paths import Path, join, matcher
from trace_tools.model.recordings import Recordings
from trace_tools.model.warnings import notices
from trace_tools.util.arrays import Bools
from trace_tools.util.errors import InputError

#: In percent.
THRESHOLD = 2.0
#: So many of the kernels that changed most are listed, besides all that came or went.
_KERNELS = 20
#: A whole trace is like a step only if neither has this many times the other's events.
_OTHER_LENGTH = 1.5

#: The kernels at exactly each path.
_Means = dict[Path, dict[str, SiteMeans]]


class Limits(NamedTuple):
    """In percent."""

    threshold: float
    fail_above: float | None
    gate: Gate


def compare(
    found: Sequence[Recordings[Measured]],
    names: Sequence[str],
    limits: Limits,
    options: MeasureOptions,
    view: ViewOptions,
) -> DiffData:
    """`names` are what the user called the two sides."""
    files = iter(with_common_letters([each.result._replace(file=each.file) for side in found for each in side.counted]))
    before, after = (Run([next(files) for _ in side.counted], [each.rank for each in side.counted]) for side in found)
    threshold = limits.threshold / 100
    labels = _Labels(before, after, options, threshold)
    elapsed = _Elapsed(labels.sides, threshold) if labels.are_comparable else None
    check = None if limits.fail_above is None else _check(labels, elapsed, limits.fail_above / 100, limits.gate, view)
    changes = elapsed.changes() if elapsed else []
    rows, kernels = labels.rows(), _kernel_changes(*map(_by_kernel, labels.means))
    matched = labels.matching(view.match) if view.match else set(labels.paths)
    shown = {path[:depth] for path in matched for depth in range(len(path) + 1)} | {()}
    rows = list(narrowed([row for row in rows if row.path in shown], view._replace(match=())))

    counted = labels.weights if labels.have_like_steps else (None, None)
    old, new = (described_side(*each) for each in zip(names, (before, after), counted, strict=True))
    is_engine = before.from_engine and after.from_engine
    of_both = notices(
        Counter(
            unlike_steps=int(before.unit != after.unit and not {before.unit, after.unit} <= {"step", "inferred"}),
            unlike_batches=2 * (not labels.have_like_steps),
            unmatched_steps=is_engine * labels.have_like_steps * sum(k.steps for k in (*old.left_out, *new.left_out)),
        )
    )
    own = [(*side.warnings, *notices(run.warnings)) for side, run in zip(found, (before, after), strict=True)]
    largest = {kernel.name for kernel in kernels[:_KERNELS] if kernel.judged_change_ns}
    cycles = {run.cycle.total() for run in (before, after)}
    return DiffData(
        elapsed=changes[0] if changes else None,
        kinds=tuple(changes[1:]),
        labels=tuple(in_tree_order(rows, lambda row: (-abs(row.judged_change_ns), row.path), view.top)),
        kernels=tuple(k for k in kernels if k.name in largest or k.before_ns is None or k.after_ns is None),
        job=labels.job_change(),
        roofline=work_change(before, after) if options.roofline else None,
        before=old,
        after=new,
        comparable=labels.are_comparable,
        cycle_steps=(cycles.pop() or None) if len(cycles) == 1 and not is_engine else None,
        differences=differences(before, after),
        by=options.by,
        applied=tuple(sorted(labels.applied)),
        threshold_percent=limits.threshold,
        fail_above_percent=limits.fail_above,
        gate=limits.gate,
        check=check,
        failed=tuple(dict.fromkeys(row.path for row in check.rows if row.verdict == "failed")) if check else (),
        warnings=(*of_both, *said_of("before", own[0]), *said_of("after", own[1])),
        merged_warnings=(*of_both, *merged_warnings(*own)),
        all_kernels=kernels,
        kernels_at={row.path: _kernel_changes(*(side.get(row.path, {}) for side in labels.means)) for row in rows},
        tokens_are_stated=bool(before.tokens.any() and after.tokens.any()),
        noise_is_measured=labels.noise_is_measured,
        options_without_effect=without_effect_in_all(
            [each.result.options_without_effect for side in found for each in side.counted]
        ),
        options=options,
        view=view,
    )


class _Labels:
    """The rows of the labels, judged together with the work of each rank and each kind of an engine's steps."""

    def __init__(self, before: Run, after: Run, options: MeasureOptions, threshold: float) -> None:
        self._runs, self.sides, self._threshold = (before, after), (Sites(before), Sites(after)), threshold
        alike = weigh_alike(before, after, before.is_usable, after.is_usable)
        self.have_like_steps = alike is not None
        self.weights = alike or (weigh_plainly(before, before.is_usable), weigh_plainly(after, after.is_usable))
        self.applied = {name for run in self._runs for file in run.files for name in file.applied}
        if "repeats" in self.applied and not drop_unlike_blocks(self.sides, self.weights):
            self.applied.remove("repeats")
        self.means: list[_Means] = [side.means(own) for side, own in zip(self.sides, self.weights, strict=True)]
        #: For each path of `before`, what `after` calls it.
        self._names = {path: path for path in totals(self.means[0])}
        if options.by in ("label", "graph"):
            self._names = new_names(*self.means)
            self.sides[0].rename(lambda path: self._names.get(path, path))
            self.means[0] = self.sides[0].means(self.weights[0])
        self.totals = list(map(totals, self.means))
        events = sorted(side[()].events for side in self.totals)
        has_one_whole_trace = (before.unit == "trace") != (after.unit == "trace")
        self.are_comparable = self.have_like_steps and not (
            has_one_whole_trace and events[1] > _OTHER_LENGTH * events[0]
        )

        parts = list(self._estimates(options.by == "step")) if self.are_comparable else []
        self.subjects = [subject for subjects, _ in parts for subject in subjects]
        self.paths = list(self.totals[0] | self.totals[1])
        self.noise_is_measured = bool(parts and parts[0][1].is_measured[0])
        if parts:
            found = joined([own for _, own in parts])
            share = np.array([self._share_of_steps(subject.kind) for subject in self.subjects])
            is_large = (
                share * np.maximum(found.before / max(found.before[0], 1), found.after / max(found.after[0], 1))
                >= LARGE
            )
            self.verdicts = JudgedRows(found, is_large, found.before[0], threshold)

    def _estimates(self, by_title: bool) -> Iterator[tuple[list[Subject], Estimates]]:
        """The whole step comes first."""
        before, after = self._runs
        shared = [(), *(path for path in self.totals[0] if path and path in self.totals[1])]
        titles = sorted({*before.titles, *after.titles} - {""}) if by_title else []
        shared = shared[:1] if titles else shared
        yield list(map(Subject, shared)), estimate_labels(self.sides, self.weights, shared)
        # Under --by step, a title's labels are means over the steps with that title, not diluted by the others.
        for title in titles:
            chosen = [np.array(run.titles) == title for run in self._runs]
            alike = weigh_alike(before, after, *chosen)
            for side, run in enumerate(self._runs):
                if chosen[side].any():
                    means = self.sides[side].means(alike[side] if alike else weigh_plainly(run, chosen[side]))
                    self.totals[side] |= {path: own for path, own in totals(means).items() if path[:1] == (title,)}
            shared = [path for path in self.totals[0] if path[:1] == (title,) and path in self.totals[1]]
            if alike and shared:
                yield list(map(Subject, shared)), estimate_labels(self.sides, alike, shared)
        # Each kind of an engine's steps is some user's wait, so a slower one must not be lost among the others.
        kinds = sorted({*before.kinds} & {*after.kinds}) if before.from_engine and after.from_engine else []
        for kind in kinds if len(kinds) > 1 else ():
            if alike := weigh_alike(before, after, *(np.array(run.kinds) == kind for run in self._runs)):
                yield [Subject(kind=kind)], estimate_labels(self.sides, alike, [()])
        for rank, alike in self._weights_of_ranks():
            observed = (own.observed_in_each_step(side.work, 0) for side, own in zip(self.sides, alike, strict=True))
            yield [Subject(rank=rank)], estimate(*observed)

    def _share_of_steps(self, kind: str | None) -> float:
        return self.weights[0].mean(np.array(self._runs[0].kinds) == kind) if kind else 1

    def _weights_of_ranks(self) -> Iterator[tuple[int, tuple[Weights, Weights]]]:
        """Rank n of one job is like rank n of another only if they have the same ranks."""
        before, after = self._runs
        for rank in before.ranks if len(before.ranks) > 1 and before.ranks == after.ranks else ():
            if alike := weigh_alike(before, after, before.rank == rank, after.rank == rank):
                yield rank, alike

    def rows(self) -> list[DiffRow]:
        row_of = {subject: row for row, subject in enumerate(self.subjects)}
        renamed = {new: old for old, new in self._names.items() if old and new != (*self._names[old[:-1]], old[-1])}
        rows = []
        for path in self.paths:
            old, new = (side.get(path) for side in self.totals)
            fields: dict[str, Any] = {
                "before_ns": old and round(old.time),
                "after_ns": new and round(new.time),
                "verdict": "added" if not old else "removed" if not new else "unclear",
                "noise_ns": None,
                "kernels_added": _only_in(self.means[1].get(path, {}), self.means[0].get(path, {})),
                "kernels_removed": _only_in(self.means[0].get(path, {}), self.means[1].get(path, {})),
                "judged_before_ns": old and round(old.own_time),
                "judged_after_ns": new and round(new.own_time),
            }
            if (row := row_of.get(Subject(path))) is not None:
                fields |= self.verdicts.of_row(row)
            rows.append(DiffRow(path, **fields, renamed_from=renamed.get(path)))
        return rows

    def matching(self, patterns: Sequence[str], side: int | None = None) -> set[Path]:
        """The rows at or below a label that matches by the name that it has on one `side`, or on either."""
        matches, found, renamed = matcher(patterns), set(), set(self._names.values())
        for own in (0, 1) if side is None else (side,):
            names = {path: path for path in self.totals[own] if own or path not in renamed}
            kept: set[Path] = set()
            for path, row in sorted((names | ({} if own else self._names)).items(), key=lambda pair: len(pair[0])):
                if path and (path[:-1] in kept or matches(path[-1]) or matches(join(path))):
                    kept.add(path)
                    found.add(row)
        return found

    def job_change(self) -> JobChange | None:
        before, after = self._runs
        if not self.are_comparable or min(len(before.ranks), len(after.ranks)) < 2:
            return None
        row_of = {subject.rank: row for row, subject in enumerate(self.subjects)}
        ranks = []
        for rank, alike in self._weights_of_ranks():
            work = self.verdicts.time_change(row_of[rank])
            old, new = (
                run.waits and round(own.mean(run.waits.wait)) for run, own in zip(self._runs, alike, strict=True)
            )
            path = self._mostly_in(alike, work.change_ns) if work.verdict in ("slower", "faster") else ()
            ranks.append(
                RankChange(**structs.asdict(work), rank=rank, path=path, before_wait_ns=old, after_wait_ns=new)
            )
        paired = before.waits and after.waits and weigh_alike(before, after, before.waits.known, after.waits.known)
        if not paired:
            return JobChange(tuple(ranks), None, None)

        def change(field: str) -> TimeChange:
            times = (getattr(run.waits, field) for run in self._runs)
            found = estimate(*(own.observed_in_each_step(each, 1) for own, each in zip(paired, times, strict=True)))
            return JudgedRows(found, np.ones(1, bool), self.totals[0][()].own_time, self._threshold).time_change(0)

        return JobChange(tuple(ranks), change("transfer"), change("wait"))

    def _mostly_in(self, weights: Sequence[Weights], change: float) -> Path:
        """The deepest label that has over half of a change in work."""
        old, new = (totals(side.means(own, work_only=True)) for side, own in zip(self.sides, weights, strict=True))
        held = (path for path in old if path in new and 2 * (new[path].own_time - old[path].own_time) / change > 1)
        return max(held, key=len, default=()) if change else ()


class _Elapsed:
    """The elapsed time of all steps that are alike, and then that of each kind, the one that takes most time first."""

    def __init__(self, sides: Sequence[Sites], threshold: float) -> None:
        self._sides, (before, after) = sides, (side.run for side in sides)
        time: Counter[str] = Counter()
        for kind, elapsed in zip(before.kinds, before.elapsed.tolist(), strict=True):
            time[kind] += elapsed
        self.subjects, self._weights, found, shares = [], [], [], []
        for each in (None, *(kind for kind, _ in time.most_common() if kind)):
            chosen = ((run.devices > 0) & (each is None or np.array(run.kinds) == each) for run in (before, after))
            if alike := weigh_alike(before, after, *chosen):
                observed = []
                for run, own in zip((before, after), alike, strict=True):
                    computing = own.mean(run.parts[:, 0]) / max(own.mean(run.elapsed), 1)
                    observed.append(own.observed_in_each_step(run.elapsed, 1 - computing))
                self.subjects.append(Subject(kind=each))
                self._weights.append(alike)
                found.append(estimate(*observed))
                shares.append(1 if each is None else time[each] / max(time.total(), 1))
        if found:
            step_ns = min(float(own.before[0]) for own in found)
            self.verdicts = JudgedRows(joined(found), np.array(shares) >= LARGE, step_ns, threshold)

    def changes(self) -> list[ElapsedChange]:
        changes = []
        for row, (subject, weights) in enumerate(zip(self.subjects, self._weights, strict=True)):
            change = self.verdicts.time_change(row)
            old, new = (_breakdown(side.run, own) for side, own in zip(self._sides, weights, strict=True))
            why = reasons(self._sides, weights, change.before_ns, change.after_ns) if change.verdict != "same" else ()
            changes.append(
                ElapsedChange(
                    **structs.asdict(change),
                    before_breakdown=old[0],
                    after_breakdown=new[0],
                    reasons=why,
                    kind=subject.kind,
                    before_lone_gap=old[1],
                    after_lone_gap=new[1],
                )
            )
        return changes


def _breakdown(run: Run, weights: Weights) -> tuple[Breakdown, LoneGap | None]:
    parts = Breakdown(*map(round, (weights.of_step @ run.parts)[: len(Breakdown.__struct_fields__)].tolist()))
    step = int(np.argmax(run.longest_gap * weights.of_step))
    windows = round(int(run.devices[step]) / weights.of_step[step]) if weights.of_step[step] else 1
    gap = int(run.longest_gap[step]) * bool(weights.of_step[step])
    return parts, lone_gap(gap, windows, round(weights.mean(run.elapsed)), parts.idle_ns)


def _check(labels: _Labels, elapsed: _Elapsed | None, limit: float, gate: Gate, view: ViewOptions) -> GateResult:
    if view.match and gate == "time" and not labels.matching(view.match):
        raise InputError("--match", "no label matches, so --fail-above would check nothing", "Check the pattern")
    obstacles = [
        f"--match {pattern} matches a label only {'before' if was_there else 'after'}"
        for pattern in view.match
        if (was_there := bool(labels.matching([pattern], 0))) != bool(labels.matching([pattern], 1))
    ]
    runs = [side.run for side in labels.sides]
    steps = min(run.count(own.of_step > 0) for run, own in zip(runs, labels.weights, strict=True))
    if not elapsed:
        return gate_result([], 0, ["no step of one run is like a step of the other", *obstacles])
    if gate == "elapsed":
        if not elapsed.subjects:
            return gate_result([], 0, ["no steps that are alike have an elapsed time on both sides", *obstacles])
        # An engine's kinds are each some user's wait. Other kinds only make up a cycle.
        is_engine = all(run.from_engine for run in runs)
        checked: Bools = np.array([is_engine or subject.kind is None for subject in elapsed.subjects])
        return gate_result(*elapsed.verdicts.check(limit, checked, elapsed.subjects, steps), obstacles)

    paths = labels.matching(view.match) if view.match else set(labels.paths)
    paths = {path for path in paths if view.depth is None or len(path) <= view.depth}
    if not paths:
        raise InputError("--match", "no label within --depth matches, so nothing would be checked", "Raise --depth")
    checked = np.array([subject.path in paths for subject in labels.subjects])
    # A new label counts through the labels above it, if one of those is checked.
    old, new = labels.totals
    unjudged = (path for path in sorted(paths - old.keys()) if path[:-1] not in paths)
    large = [path for path in unjudged if not checked.any() or new[path].own_time >= LARGE * new[()].own_time]
    if large and not obstacles:
        obstacles.append(f"{join(large[0])} is new, and nothing that ran before is like it")
    return gate_result(*labels.verdicts.check(limit, checked, labels.subjects, steps), obstacles)


def _only_in(kernels: Mapping[str, SiteMeans], others: Mapping[str, SiteMeans]) -> tuple[str, ...]:
    """The longest-running first."""
    return tuple(sorted(kernels.keys() - others.keys(), key=lambda name: (-kernels[name].time, name)))


def _by_kernel(means: _Means) -> dict[str, SiteMeans]:
    parts: dict[str, list[SiteMeans]] = defaultdict(list)
    for kernels in means.values():
        for name, own in kernels.items():
            parts[name].append(own)
    return {name: added(own) for name, own in parts.items()}


def _kernel_changes(before: Mapping[str, SiteMeans], after: Mapping[str, SiteMeans]) -> tuple[KernelChange, ...]:
    def change(name: str) -> KernelChange:
        sides = before.get(name), after.get(name)
        times = (None if own is None else round(getattr(own, field)) for field in ("time", "own_time") for own in sides)
        return KernelChange(name, *times)

    return tuple(
        sorted(map(change, {*before, *after}), key=lambda kernel: (-abs(kernel.judged_change_ns), kernel.name))
    )
