"""From what was measured in one file or many to a summary."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..attribute.sources.match import Source
from ..model.paths import ROOT, Path
from ..model.recordings import Recordings
from ..model.warnings import notices
from ..util.arrays import Interner, Ints, groups
from .compare.outliers import odd_one_out
from .compare.ranks import compare_ranks
from .elapsed.pooling import step_info
from .findings import findings
from .findings.evidence import Evidence
from .group_by import GROUPINGS
from .measure import Measured, UnitSamples
from .metrics import FIELDS, METRICS, LabelRow
from .options import MeasureOptions, ViewOptions
from .overview import Overview
from .overview.blocks import block_patterns
from .results import CategoryRow, GraphRow, KernelRow
from .samples import Samples, spread
from .sort_filter import arranged
from .summary import SummaryData

#: For each path or kernel, the optional fields of its row.
_Extras = dict[Any, dict[str, Any]]


def combine(found: Recordings[Measured], options: MeasureOptions, view: ViewOptions | None = None) -> SummaryData:
    view = view or ViewOptions()
    numbers = [each.rank for each in found.counted]
    files = [replace(each.result, file=each.file) for each in found.counted]
    ranked = [(rank if found.several else None, file) for rank, file in zip(numbers, files, strict=True)]

    interner: Interner[Path] = Interner()
    places_of = [interner.numbers(file.paths) for file in files]
    paths = list(interner)
    first = np.full(len(paths), np.iinfo(np.int64).max)
    for file, at in zip(files, places_of, strict=True):
        first[at] = np.minimum(first[at], file.columns["first"] - file.columns["first"][ROOT])

    warnings: Counter[str] = Counter()
    for file in files:
        warnings.update(file.warnings)
    stepped = _with_like_steps(ranked, warnings)
    steps = step_info(stepped[0][1].unit, [(rank, file.step_times) for rank, file in stepped])
    overviews = [file.overview for file in files]
    labelled_ns = sum(each.labelled_ns for each in overviews)
    extras: _Extras = defaultdict(dict)
    _add_spreads(extras, "per_step", stepped, steps.count)
    _add_spreads(extras, "per_replay", ranked, 0)
    instances = _summed([file.instances for file in files])
    for path, sums in instances.items():
        extras[path] |= {"instances": len(sums), "outlier": odd_one_out(sums)}
    inverted = GROUPINGS[options.by].inverted
    if options.kernels or not labelled_ns and not inverted:
        _add_kernels(extras, files)
    ranks = None
    if found.several:
        ranks, over_ranks = compare_ranks(files, numbers, paths, places_of)
        for path, figures in zip(paths, over_ranks, strict=True):
            extras[path]["ranks"] = figures

    table = zip(*_combined_fields(files, places_of, len(paths)), strict=True)
    rows = [LabelRow(path, *row, **extras.get(path, {})) for path, row in zip(paths, table, strict=True)]
    graphs = _graph_rows(ranked)
    categories = _category_rows(overviews)
    in_graph_ns = sum(each.labelled_in_graph_ns for each in overviews)
    kernel_ns: Counter[tuple[str, str]] = Counter()
    for each in overviews:
        kernel_ns.update(each.kernel_ns)
    label_rows = rows[:1] if inverted else rows
    evidence = Evidence(label_rows, graphs, steps, ranks, categories, kernel_ns, in_graph_ns, files[0].facts)
    return SummaryData(
        labels=arranged(rows, view, dict(zip(paths, first.tolist(), strict=True))),
        graphs=graphs,
        sources={name: sum(each.sources[name] for each in overviews) for name in map(str.lower, Source.__members__)},
        warnings=(*found.warnings, *notices(warnings)),
        labelled_ns=labelled_ns,
        labelled_in_graph_ns=in_graph_ns,
        devices=tuple(dict.fromkeys(name for each in overviews for name in each.devices)),
        applied=tuple(sorted(frozenset().union(*(file.applied for file in files)))),
        steps=steps,
        categories=categories,
        blocks=block_patterns([each.blocks for each in overviews]),
        findings=findings(evidence),
        ranks=ranks,
        simulated=next((file.simulated for file in files if file.simulated), None),
        _files=tuple(file.file for file in files),
        _facts=files[0].facts,
        _sole_names={
            path: names.pop() for path, sums in instances.items() if len(names := {each[-1] for each in sums}) == 1
        },
        _left_out_domains=overviews[0].left_out_domains,
        _options=options,
        _view=view,
    )


def combine_also(found: Recordings[Measured], options: MeasureOptions) -> list[SummaryData]:
    """A summary for each of `options.also`."""
    each_tree = zip(*(recording.result.also for recording in found.counted), strict=True)
    return [
        combine(
            replace(found, counted=[replace(r, result=m) for r, m in zip(found.counted, trees, strict=True)]), other
        )
        for trees, other in zip(each_tree, options.also, strict=True)
    ]


def _combined_fields(files: Sequence[Measured], places_of: Sequence[Ints], count: int) -> list[list[Any]]:
    """A list for each field of the metrics, with a value for each path. A field that any file lacks is None."""
    how = {name: function for metric in METRICS for name, function in metric.combine.items()}
    places = np.concatenate(places_of)
    order = np.argsort(places, kind="stable")
    first = np.searchsorted(places[order], np.arange(count))
    return [
        how.get(name, np.add).reduceat(np.concatenate([file.columns[name] for file in files])[order], first).tolist()
        if all(name in file.columns for file in files)
        else [None] * count
        for name in FIELDS
    ]


def _with_like_steps(
    ranked: list[tuple[int | None, Measured]], warnings: Counter[str]
) -> list[tuple[int | None, Measured]]:
    """The files whose steps are of the most common kind. A whole trace cannot be averaged with a step."""
    units = Counter(file.unit for _, file in ranked if file.steps) or Counter([ranked[0][1].unit])
    ((unit, count),) = units.most_common(1)
    warnings["unlike_steps"] += units.total() - count
    return [(rank, file) for rank, file in ranked if file.unit == unit]


def _add_spreads(extras: _Extras, field: str, ranked: Sequence[tuple[int | None, Measured]], count: int) -> None:
    parts: dict[Any, list[tuple[int | None, Samples]]] = defaultdict(list)
    for rank, file in ranked:
        measured: UnitSamples = getattr(file, field)
        for table in (measured.labels, measured.kernels):
            for key, samples in table.items():
                parts[key].append((rank, samples))
    for key, found in parts.items():
        extras[key][field] = spread(found, count)


def _summed(tables: Sequence[Mapping[tuple[Path, Any], tuple[int, int]]]) -> dict[Path, dict[Any, tuple[int, int]]]:
    sums: dict[Path, dict[Any, tuple[int, int]]] = defaultdict(dict)
    for table in tables:
        for (path, key), (a, b) in table.items():
            known = sums[path].get(key, (0, 0))
            sums[path][key] = (known[0] + a, known[1] + b)
    return sums


def _add_kernels(extras: _Extras, files: Sequence[Measured]) -> None:
    for path, sums in _summed([file.kernels for file in files]).items():
        kernels = (KernelRow(name, *figures, **extras.get((path, name), {})) for name, figures in sums.items())
        extras[path]["kernels"] = tuple(sorted(kernels, key=lambda kernel: (-kernel.time_ns, kernel.name)))


def _category_rows(overviews: Sequence[Overview]) -> tuple[CategoryRow, ...]:
    events, times = Counter[str](), Counter[str]()
    for each in overviews:
        events.update(each.category_events)
        times.update(each.category_ns)
    return tuple(CategoryRow(name, events[name], time) for name, time in times.most_common() if events[name])


def _graph_rows(ranked: Sequence[tuple[int | None, Measured]]) -> tuple[GraphRow, ...]:
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    durations: dict[str, list[tuple[int | None, Samples]]] = defaultdict(list)
    for rank, file in ranked:
        replays = file.replays
        for graph, rows in groups(replays.graph):
            name, whole = replays.names[graph], rows[~replays.partial[rows]]
            sums[name].update({field: int(column[rows].sum()) for field, column in replays.sums.items()})
            sums[name].update(replays=len(rows), partial_replays=len(rows) - len(whole))
            if len(whole):
                times = replays.duration[whole]
                durations[name].append((rank, Samples(times, int(replays.number[whole[times.argmax()]]))))
    return tuple(GraphRow(name=name, duration=spread(durations[name]), **figures) for name, figures in sums.items())
