"""Everything that is measured in one file. The result is small, and holds no id or correlation of that file."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, structs

from trace_tools.analyse.compare.collectives import RankActivity, rank_activity
from trace_tools.analyse.compare.step_kernels import StepKernels, step_kernels
from trace_tools.analyse.elapsed.pooling import main_groups, step_info
from trace_tools.analyse.elapsed.sweep import StepTimes
from trace_tools.analyse.findings.evidence import Evidence, gather
from trace_tools.analyse.group_by import GROUPINGS, InstanceKey, group_events
from trace_tools.analyse.metrics import metrics_of_the_table, wanted_metrics
from trace_tools.analyse.metrics.base import GroupedEvents, Metric
from trace_tools.analyse.metrics.idle import sweep_steps
from trace_tools.analyse.metrics.overlap import overlap, replay_spans
from trace_tools.analyse.metrics.per_step import (
    EventsAndTime,
    KernelKey,
    KernelsByPath,
    needs_its_kernels,
    samples_per_path,
)
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.overview import Overview, overview
from trace_tools.analyse.results import Record, Unit
from trace_tools.analyse.samples import Samples
from trace_tools.analyse.select import Selected, Units, select
from trace_tools.analyse.tree import Tree
from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import ROOT, Path
from trace_tools.util.arrays import Bools, Ints, sum_by, take, windows


class ReplayFigures(Struct, frozen=True):
    """A row per selected replay."""

    names: tuple[str, ...]
    number: Ints
    graph: Ints
    partial: Bools
    duration: Ints
    #: The figures that a `GraphRow` sums, by field.
    sums: dict[str, Ints]


class UnitSamples(Struct, frozen=True):
    """The time of each label, and of each kernel if that was asked for, in every step or in every replay."""

    labels: dict[Path, Samples]
    kernels: dict[KernelKey, Samples]


class Measured(NamedTuple):
    file: str
    #: What a trace that no GPU recorded says of itself.
    simulated: str | None
    #: Whether `nn.Module` events were labels.
    modules: bool
    #: Which of "engine_steps", "repeats" and "fold" were asked for and made a difference.
    applied: frozenset[str]
    #: As in `LabelledTrace`.
    options_without_effect: tuple[str, ...]
    #: The root first.
    paths: list[Path]
    #: The fields of the metrics and those of `_private_columns`, with a row for each path.
    columns: dict[str, Ints]
    #: What each metric says of the whole file, by its option.
    facts: dict[str, Record]
    overview: Overview
    unit: Unit
    steps: int
    step_times: StepTimes
    per_step: UnitSamples
    per_replay: UnitSamples
    kernels: dict[KernelKey, EventsAndTime]
    #: The time and the calls of each.
    instances: dict[InstanceKey, tuple[int, int]]
    replays: ReplayFigures
    activity: RankActivity
    #: Only for a diff.
    step_kernels: StepKernels | None
    evidence: Evidence
    warnings: Counter[str]
    main_steps: MainSteps | None = None


class MainSteps(NamedTuple):
    """The steps that the headline is about, measured by themselves so that a table can be per step."""

    #: As in "decode step" or "cycle", and how many of them have an elapsed time.
    noun: str
    timed: int
    #: Whether the events are just those that begin in these steps' elapsed time, as the account's are.
    is_by_time: bool
    #: The time of the selected events that are neither measured here nor launched by a step of this kind.
    left_out_ns: int
    #: Its paths, columns, facts, overview, kernels and instances are of those alone. The rest is the whole file's.
    measured: Measured


def measure(labelled: LabelledTrace, options: MeasureOptions, evidence: Evidence | None = None) -> Measured:
    """A report passes in the `evidence` of the tree that its findings come from, so that it is gathered once."""
    selected = select(labelled, options.filter)
    events, sums = _measure_tree(labelled, selected, options, wanted_metrics(options))
    warnings = labelled.warnings + Counter(
        outside_steps=selected.outside_steps if options.per_step or options.filter.whole_steps else 0
    )
    for metric in wanted_metrics(options):
        warnings += metric.warnings(events)

    def samples(units: Units, wanted: bool) -> UnitSamples:
        found = samples_per_path(labelled, events.path, events.tree, units) if wanted else {}
        of_kernels = events.once(KernelsByPath).samples(units) if wanted and options.kernel_spreads else {}
        return UnitSamples({events.paths.parts[n]: times for n, times in found.items()}, of_kernels)

    if (unknown := GROUPINGS[options.by].unknown) and (unknown,) in sums["paths"]:
        warnings["origin_unknown"] += int(sums["columns"]["events"][sums["paths"].index((unknown,))])
    applied = {
        "engine_steps": labelled.steps.from_engine,
        "repeats": sums["overview"].sources["inferred"],
        "fold": len(sums["instances"]) > len({folded for folded, _ in sums["instances"]}),
    }
    whole = Measured(
        file=labelled.trace.origin,
        simulated=labelled.trace.note or None,
        modules=bool(labelled.options.modules),
        applied=frozenset(name for name, made_a_difference in applied.items() if made_a_difference),
        options_without_effect=labelled.options_without_effect,
        unit=selected.unit,
        steps=len(selected.steps),
        step_times=_step_times(events),
        per_step=samples(selected.steps, options.per_step),
        per_replay=samples(selected.replays, options.per_replay),
        replays=_replay_figures(events),
        activity=rank_activity(events),
        step_kernels=step_kernels(events) if options.filter.whole_steps else None,
        evidence=evidence or gather(events),
        warnings=warnings,
        **sums,
    )
    # A diff and `--by step` keep the kinds of step apart themselves, and the spreads have their own tables.
    has_own_unit = options.filter.whole_steps or options.by == "step" or options.per_replay or options.per_step
    is_wanted = options.by != "step" if options.for_report else options.auto and not has_own_unit
    if is_wanted and selected.unit != "trace":
        return whole._replace(main_steps=_main_steps(events, whole))
    return whole


def _measure_tree(
    labelled: LabelledTrace,
    selected: Selected,
    options: MeasureOptions,
    metrics: list[type[Metric]],
    path_in_any_step: Ints | None = None,
) -> tuple[GroupedEvents, dict[str, Any]]:
    """The selected events in their tree, and the fields of `Measured` that are sums over them."""
    (paths, path, calls), instances = group_events(labelled, selected, options)
    events = GroupedEvents(labelled, options, selected, paths, Tree(paths), path, calls, path_in_any_step)
    columns, facts = _private_columns(events), {}
    for metric in metrics:
        columns |= metric.measure(events)
        if metric.option and (described := metric.describe(events)):
            facts[metric.option] = described
    kept = np.append(ROOT, np.flatnonzero(columns["events"][1:-1]) + 1)
    whole = overview(events)
    wants_kernels = options.kernels or not whole.labelled_ns or options.auto and needs_its_kernels(columns).any()
    return events, {
        "paths": [paths.parts[n] for n in kept.tolist()],
        "columns": {name: column[kept] for name, column in columns.items()},
        "facts": facts,
        "overview": whole,
        "kernels": events.once(KernelsByPath).sums() if wants_kernels else {},
        "instances": instances,
    }


def _main_steps(everything: GroupedEvents, whole: Measured) -> MainSteps | None:
    """The events that begin within their elapsed time, so that the table is a mean of just what the headline is.

    But where the CPU runs ahead, that time begins with work from before the trace, which has no labels, and ends before
    the last step's own work has run. Every label would seem too short, so the steps' own events take that work's place.
    """
    labelled, selected, options = everything.labelled, everything.selected, everything.options
    info, launches = step_info(whole.unit, [(None, whole.step_times)]), labelled.launches
    of_the_kind = main_groups(info, whole.step_times)
    if not len(groups := of_the_kind[(whole.step_times.devices[of_the_kind] > 0).all(axis=1)]):
        return None
    is_main, is_of_the_kind = np.zeros((2, len(selected.steps) + 1), bool)
    is_main[groups], is_of_the_kind[of_the_kind] = True, True
    events = is_main[everything.once(sweep_steps).begins_in]
    is_earlier = np.repeat((launches.call < 0) & (selected.all_steps.of_launch < 0), launches.count)
    is_by_time = not (events & is_earlier).any()
    if not is_by_time:
        events = events & ~is_earlier | np.repeat(is_main[selected.steps.of_launch], launches.count)
    left_out = ~events & np.repeat(~is_of_the_kind[selected.steps.of_launch], launches.count)
    if selected.events is not None:
        events, left_out = events & selected.events, left_out & selected.events
    left_out_ns = int(labelled.trace.gpu.duration.sum(where=left_out, dtype=np.int64))
    counted = selected.counted_steps.copy()
    counted[selected.counted_steps] = is_main[:-1]
    narrowed = structs.replace(
        selected,
        launches=np.logical_or.reduceat(events, labelled.launches.first),
        events=events,
        counted_steps=counted,
        steps=selected.all_steps.only(counted),
    )
    metrics = metrics_of_the_table(options)
    _, sums = _measure_tree(labelled, narrowed, options._replace(tree_only=True), metrics, everything.path)
    return MainSteps(info.noun(), len(groups), is_by_time, left_out_ns, whole._replace(**sums))


def _private_columns(events: GroupedEvents) -> dict[str, Ints]:
    """What no row shows: when each path first ran, for sorting, and its time in whole steps, for comparing ranks."""
    gpu = events.labelled.trace.gpu
    in_step = np.repeat(events.selected.steps.of_launch >= 0, events.labelled.launches.count)
    first = np.full(len(events.tree), np.iinfo(np.int64).max)
    for rows in windows(len(gpu)):
        np.minimum.at(first, events.path[rows].astype(np.intp), gpu.start[rows].astype(np.int64))
    return {
        "first": events.tree.least(first),
        "step_ns": events.time(where=in_step),
        "step_comm_ns": events.time(where=in_step & events.table.signature_communicates[gpu.signature]),
    }


def _step_times(events: GroupedEvents) -> StepTimes:
    launches, steps, selected = events.labelled.launches, events.selected.steps, events.selected.events
    duration = events.labelled.trace.gpu.duration
    # The spare row at -1 takes the events of no step.
    times = sum_by(
        launches.per_event(steps.of_launch), duration if selected is None else duration * selected, len(steps) + 1
    )
    return events.once(sweep_steps).step_times(times[:-1])


def _replay_figures(events: GroupedEvents) -> ReplayFigures:
    labelled, spans = events.labelled, events.once(replay_spans)
    replays, calls = labelled.replays, labelled.trace.calls
    call = labelled.launches.call[replays.launch]
    sums = {
        "events": spans.events,
        "time_ns": spans.time,
        "launches": (call >= 0).astype(np.int8),
        "launch_cpu_ns": take(calls.duration, call, 0),
        # The two clocks are aligned only roughly, so a kernel may seem to start before its launch.
        "launch_wait_ns": np.where(call >= 0, np.maximum(spans.start - take(calls.start, call, 0), 0), 0),
        "gap_ns": spans.gap,
        "idle_before_ns": events.once(overlap).idle_before,
    }
    rows = np.flatnonzero(spans.events)
    figures = {name: column[rows] for name, column in sums.items()}
    duration = (spans.end - spans.start)[rows]
    return ReplayFigures(replays.names, rows, replays.graph[rows], replays.partial[rows], duration, figures)
