"""Everything that is measured in one file. The result is small, and holds no id or correlation of that file."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ..attribute import NO_LAUNCH, LabelledTrace
from ..attribute.sources.match import Source
from ..model.paths import ROOT, Path, Paths
from ..util.arrays import Bools, Ints, sum_by, take, windows
from .fold import fold
from .group_by import UNKNOWN, Grouping, regroup
from .metrics.overlap import overlap
from .metrics.per_step import Samples, samples_per_path
from .metrics.replay_gaps import Spans, replay_spans
from .metrics.time import kernel_sums, path_sums
from .options import MeasureOptions
from .results import SUMS, Unit
from .select import Selected, Units, select
from .tree import Tree


@dataclass(frozen=True)
class ReplayFigures:
    """A row per selected replay."""

    names: tuple[str, ...]
    number: Ints
    graph: Ints
    partial: Bools
    duration: Ints
    #: The figures that a `GraphRow` sums, by field.
    sums: dict[str, Ints]


@dataclass(frozen=True)
class Measured:
    file: str
    #: What the trace says of itself.
    rank: int | None
    simulated: str | None
    #: Whether `nn.Module` events were labels.
    modules: bool
    #: The root first. `columns` holds `SUMS` and what else `path_sums` gives, with a row for each.
    paths: list[Path]
    columns: dict[str, Ints]
    labelled_ns: int
    unit: Unit
    steps: int
    per_step: dict[Path, Samples]
    per_replay: dict[Path, Samples]
    kernels: dict[tuple[Path, str], tuple[int, int]]
    #: (folded path, path) -> time and calls
    instances: dict[tuple[Path, Path], tuple[int, int]]
    replays: ReplayFigures
    sources: Counter[str]
    warnings: Counter[str]


def measure(labelled: LabelledTrace, question: MeasureOptions) -> Measured:
    selected = select(labelled, question.selection)
    grouping = regroup(labelled, question.by, selected.launches)
    if selected.events is not None:
        outside = np.int32(len(grouping.paths))
        grouping = Grouping(grouping.paths, np.where(selected.events, grouping.path, outside), grouping.calls)
    instances: dict[tuple[Path, Path], tuple[int, int]] = {}
    if question.fold:
        grouping, instances = _folded(labelled, grouping, question)
    paths, path, tree = grouping.paths, grouping.path, Tree(grouping.paths)

    columns = path_sums(labelled, path, tree, selected)
    spans = replay_spans(labelled, path, tree)
    overlaps = overlap(labelled, path, tree, spans)
    columns |= {
        "gap_ns": tree.totals(spans.gap_of_path),
        "busy_ns": overlaps.busy,
        "exposed_ns": overlaps.exposed,
        "exposed_comm_ns": overlaps.exposed_comm,
        "calls": columns["events"] if grouping.calls is None else np.append(grouping.calls, 0),
    }
    assert columns.keys() >= set(SUMS)
    kept = np.append(ROOT, np.flatnonzero(columns["events"][1:-1]) + 1)
    labelled_ns, sources = _coverage(labelled, selected)

    def samples(units: Units) -> dict[Path, Samples]:
        return {paths.parts[n]: found for n, found in samples_per_path(labelled, path, tree, units).items()}

    warnings = labelled.warnings + Counter(outside_steps=selected.outside_steps)
    if question.by in UNKNOWN and (UNKNOWN[question.by],) in paths.parts:
        warnings["origin_unknown"] += int(columns["events"][paths.parts.index((UNKNOWN[question.by],))])
    rank, simulated = _header(labelled, "distributedInfo", dict), _header(labelled, "simulated", str)
    return Measured(
        file=labelled.trace.origin,
        rank=rank["rank"] if rank and type(rank.get("rank")) is int and 0 <= rank["rank"] < 1 << 31 else None,
        simulated=simulated,
        modules=bool(labelled.options.modules),
        paths=[paths.parts[n] for n in kept.tolist()],
        columns={name: column[kept] for name, column in columns.items()},
        labelled_ns=labelled_ns,
        unit=selected.unit,
        steps=len(selected.steps),
        per_step=samples(selected.steps) if question.per_step else {},
        per_replay=samples(selected.replays) if question.per_replay else {},
        kernels=kernel_sums(labelled, path, paths) if question.kernels or not labelled_ns else {},
        instances=instances,
        replays=_replay_figures(labelled, spans, overlaps.idle_before),
        sources=sources,
        warnings=warnings,
    )


def _folded(
    labelled: LabelledTrace, grouping: Grouping, question: MeasureOptions
) -> tuple[Grouping, dict[tuple[Path, Path], tuple[int, int]]]:
    old, tree = grouping.paths, Tree(grouping.paths)
    paths, becomes = fold(old, keep_first=question.by != "label")
    time = tree.totals(sum_by(grouping.path, labelled.trace.gpu.duration, len(tree)))
    events = tree.totals(sum_by(grouping.path, np.ones(len(grouping.path), bool), len(tree)))
    calls = events if grouping.calls is None else grouping.calls
    instances = {
        (paths.parts[becomes[n]], old.parts[n]): (int(time[n]), int(calls[n]))
        for n in np.flatnonzero(events[:-1]).tolist()
        if paths.parts[becomes[n]] != old.parts[n]
    }
    path = np.append(becomes, len(paths)).astype(np.int32)[grouping.path]
    merged = None if grouping.calls is None else sum_by(becomes, grouping.calls, len(paths))
    return Grouping(paths, path, merged), instances


def _coverage(labelled: LabelledTrace, selected: Selected) -> tuple[int, Counter[str]]:
    """The selected time that has a label, and the number of selected events per source."""
    has_label = _has_label(labelled.paths)
    time, counts = 0, np.zeros(len(Source), np.int64)
    for rows in windows(len(labelled.path)):
        chosen = slice(None) if selected.events is None else selected.events[rows]
        duration = labelled.trace.gpu.duration[rows][chosen]
        time += int(duration.sum(where=has_label[labelled.path[rows][chosen]], dtype=np.int64))
        counts += np.bincount(labelled.source[rows][chosen], minlength=len(Source))
    return time, Counter({source.name.lower(): int(counts[source]) for source in Source})


def _has_label(paths: Paths) -> Bools:
    return np.array([parts not in ((), (NO_LAUNCH,)) for parts in paths.parts], bool)


def _replay_figures(labelled: LabelledTrace, spans: Spans, idle_before: Ints) -> ReplayFigures:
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
        "idle_before_ns": idle_before,
    }
    rows = np.flatnonzero(spans.events)
    figures = {name: column[rows] for name, column in sums.items()}
    duration = (spans.end - spans.start)[rows]
    return ReplayFigures(replays.names, rows, replays.graph[rows], replays.partial[rows], duration, figures)


def _header(labelled: LabelledTrace, key: str, kind: type) -> Any:
    try:
        return msgspec.json.decode(labelled.trace.header.get(key, b""), type=kind)
    except (ValueError, RecursionError):
        return None
