"""From what was measured in one file or many to a summary."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from trace_tools.analyse.compare.block_letters import with_common_letters
from trace_tools.analyse.compare.outliers import odd_one_out
from trace_tools.analyse.compare.ranks import Job
from trace_tools.analyse.elapsed.account import NOT_SELECTED, at_or_below
from trace_tools.analyse.elapsed.pooling import accounts, step_info
from trace_tools.analyse.findings import findings
from trace_tools.analyse.findings.observations import Observations
from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.measure import MainSteps, Measured, UnitSamples
from trace_tools.analyse.metrics import FIELDS, METRICS, LabelRow
from trace_tools.analyse.metrics.per_step import KernelKey, needs_its_kernels
from trace_tools.analyse.options import MeasureOptions, ViewOptions
from trace_tools.analyse.overview import block_patterns, pooled
from trace_tools.analyse.results import GraphRow, KernelRow, OverRanks
from trace_tools.analyse.samples import Samples, spread
from trace_tools.analyse.sort_filter import arranged
from trace_tools.analyse.summary import SummaryData
from trace_tools.attribute import without_effect_in_all
from trace_tools.model.paths import ROOT, Path
from trace_tools.model.recordings import Recordings
from trace_tools.model.warnings import notices
from trace_tools.util.arrays import Interner, Ints, groups

#: Each file with its rank, or with None if it is the only one.
_Ranked = list[tuple[int | None, Measured]]
#: For each path or kernel, the optional fields of its row.
_Extras = dict[Any, dict[str, Any]]


def combine(found: Recordings[Measured], options: MeasureOptions, view: ViewOptions | None = None) -> SummaryData:
    view = view or ViewOptions()
    numbers = [each.rank for each in found.counted]
    files = with_common_letters([each.result._replace(file=each.file) for each in found.counted])
    ranked = [(rank if found.several else None, file) for rank, file in zip(numbers, files, strict=True)]
    whole = pooled([file.overview for file in files])
    warnings: Counter[str] = Counter()
    for file in files:
        warnings.update(file.warnings)
    job = Job(files, numbers) if found.several else None
    unmarked = job.ranks_with_unmarked_steps() if job else ()
    stepped = _with_like_steps([(rank, file) for rank, file in ranked if rank not in unmarked], warnings)
    steps = step_info(stepped[0][1].unit, [(rank, file.step_times) for rank, file in stepped])

    extras: _Extras = defaultdict(dict)
    _add_spreads(extras, "per_step", stepped, _steps_counted(stepped, options))
    _add_spreads(extras, "per_replay", ranked, lambda path: 0)
    ranks, over_ranks = job.compare(steps) if job else (None, {})
    rows, sole_names = _label_rows(files, options, extras, over_ranks)

    graphs, blocks = _graph_rows(ranked), block_patterns(whole.blocks)
    owners = accounts(steps, [file.step_times for _, file in stepped])
    seen = Observations(
        steps=steps,
        account=owners[steps.noun()],
        files=[(file.step_times, file.evidence) for _, file in stepped],
        rows=rows[:1] if GROUPINGS[options.by].inverted else rows,
        graphs=graphs,
        blocks=blocks,
        ranks=ranks,
        activities=[file.activity for file in files],
        overview=whole,
        facts=files[0].facts,
        sole_names=sole_names,
    )
    cpu_of_findings = {} if options.tree_only else findings(seen)
    summary = SummaryData(
        labels=arranged(rows, view, _first_runs(files)),
        graphs=graphs,
        sources=dict(whole.sources),
        warnings=(*found.warnings, *notices(warnings)),
        labelled_ns=whole.labelled_ns,
        labelled_in_graph_ns=whole.labelled_in_graph_ns,
        devices=whole.devices,
        applied=tuple(sorted(frozenset().union(*(file.applied for file in files)))),
        steps=steps,
        categories=whole.categories,
        blocks=blocks,
        findings=tuple(cpu_of_findings),
        ranks=ranks,
        simulated=next((file.simulated for file in files if file.simulated), None),
        files=tuple(file.file for file in files),
        options_without_effect=without_effect_in_all([file.options_without_effect for file in files]),
        facts=files[0].facts,
        sole_names=sole_names,
        accounts=owners,
        cpu_of_findings=cpu_of_findings,
        overview=whole,
        options=options,
        view=view,
    )
    main = [(rank or 0, each) for rank, file in stepped if (each := file.main_steps) and each.noun == steps.noun()]
    return replace(summary, per_step=_per_step(summary, files, main, job, over_ranks)) if main else summary


def _per_step(
    summary: SummaryData,
    files: list[Measured],
    main: list[tuple[int, MainSteps]],
    job: Job | None,
    over_ranks: Mapping[Path, OverRanks],
) -> SummaryData | None:
    """None if `--match` finds its labels only in other steps."""
    # The blocks keep the letters that they have in the whole files.
    parts = with_common_letters([*files, *(each.measured for _, each in main)])[len(files) :]
    if job and summary.steps.kinds:
        over_ranks = job.in_some_steps(
            [(rank, part, each.timed) for (rank, each), part in zip(main, parts, strict=True)]
        )
    rows, sole_names = _label_rows(parts, summary.options, defaultdict(dict), over_ranks)
    count = sum(each.timed for _, each in main)
    if all(each.is_by_time for _, each in main):
        # Wall time is that of the account, as in findings: of what runs in these steps' time, whoever launched it.
        wall = at_or_below(summary.account.labels)
        wall[()] -= wall[NOT_SELECTED]
        rows = [structs.replace(row, wall_ns=round(wall[row.path] * count * summary.steps.devices)) for row in rows]
    labels, whole = arranged(rows, summary.view, _first_runs(parts)), pooled([part.overview for part in parts])
    if summary.view.match and len(labels) == 1:
        return None
    return replace(
        summary,
        labels=labels,
        labelled_ns=whole.labelled_ns,
        labelled_in_graph_ns=whole.labelled_in_graph_ns,
        categories=whole.categories,
        facts=parts[0].facts,
        sole_names=sole_names,
        overview=whole,
        mean_of=count,
        left_out_ns=sum(each.left_out_ns for _, each in main),
    )


def _label_rows(
    files: Sequence[Measured], options: MeasureOptions, extras: _Extras, over_ranks: Mapping[Path, OverRanks]
) -> tuple[list[LabelRow], dict[Path, str]]:
    """A row for each path of any file, with its `extras`; and the `sole_names` of `SummaryData`."""
    interner: Interner[Path] = Interner()
    places_of = [interner.numbers(file.paths) for file in files]
    paths = list(interner)
    sole_names = _add_instances(extras, files)
    inverted = GROUPINGS[options.by].inverted
    # With no labels, kernels are all that there is to show.
    has_room_for_kernels = not inverted or (options.auto and options.by == "category")
    if options.kernels or (not any(file.overview.labelled_ns for file in files) and has_room_for_kernels):
        _add_kernels(extras, files)
    elif options.auto and not inverted and len(files) == 1:
        _add_kernels(extras, files, only={paths[n] for n in np.flatnonzero(needs_its_kernels(files[0].columns))})
    table = zip(paths, zip(*_combined_fields(files, places_of, len(paths)), strict=True), strict=True)
    return [LabelRow(path, *row, ranks=over_ranks.get(path), **extras.get(path, {})) for path, row in table], sole_names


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


def _with_like_steps(ranked: _Ranked, warnings: Counter[str]) -> _Ranked:
    """The files whose steps are of the most common kind. A whole trace cannot be averaged with a step."""
    units = Counter(file.unit for _, file in ranked if file.steps) or Counter([ranked[0][1].unit])
    ((unit, count),) = units.most_common(1)
    warnings["unlike_steps"] += units.total() - count
    return [(rank, file) for rank, file in ranked if file.unit == unit]


def _steps_counted(stepped: _Ranked, options: MeasureOptions) -> Callable[[Path], int]:
    """Over how many steps a path's time is spread. Under --by step, only those with the title that it is under."""
    count = sum(file.steps for _, file in stepped)
    titles = Counter(title for _, file in stepped for title in file.step_times.titles if options.by == "step")
    return lambda path: titles.get(path[0], count) if path else count


def _add_spreads(extras: _Extras, field: str, ranked: _Ranked, count: Callable[[Path], int]) -> None:
    of_labels: dict[Path, list[tuple[int | None, Samples]]] = defaultdict(list)
    of_kernels: dict[KernelKey, list[tuple[int | None, Samples]]] = defaultdict(list)
    for rank, file in ranked:
        measured: UnitSamples = getattr(file, field)
        for path, samples in measured.labels.items():
            of_labels[path].append((rank, samples))
        for key, samples in measured.kernels.items():
            of_kernels[key].append((rank, samples))
    for path, parts in of_labels.items():
        extras[path][field] = spread(parts, count(path))
    for key, parts in of_kernels.items():
        extras[key][field] = spread(parts, count(key[0]))


def _summed(tables: Sequence[Mapping[tuple[Path, Any], tuple[int, int]]]) -> dict[Path, dict[Any, tuple[int, int]]]:
    sums: dict[Path, dict[Any, tuple[int, int]]] = defaultdict(dict)
    for table in tables:
        for (path, key), (a, b) in table.items():
            known = sums[path].get(key, (0, 0))
            sums[path][key] = (known[0] + a, known[1] + b)
    return sums


def _add_kernels(extras: _Extras, files: Sequence[Measured], only: Container[Path] | None = None) -> None:
    for path, sums in _summed([file.kernels for file in files]).items():
        if only is None or path in only:
            kernels = (KernelRow(name, *figures, **extras.get((path, name), {})) for name, figures in sums.items())
            extras[path]["kernels"] = tuple(sorted(kernels, key=lambda kernel: (-kernel.time_ns, kernel.name)))


def _add_instances(extras: _Extras, files: Sequence[Measured]) -> dict[Path, str]:
    """Also gives, for each folded path whose instances all end in one name, that name."""
    sole_names = {}
    for path, sums in _summed([file.instances for file in files]).items():
        extras[path] |= {"instances": len(sums), "outlier": odd_one_out(sums)}
        if len(names := {instance[-1] for instance in sums}) == 1:
            sole_names[path] = names.pop()
    return sole_names


def _first_runs(files: Sequence[Measured]) -> dict[Path, int]:
    """How long after the first event of a file each path first ran."""
    first: dict[Path, int] = {}
    for file in files:
        for path, time in zip(file.paths, (file.columns["first"] - file.columns["first"][ROOT]).tolist(), strict=True):
            first[path] = min(time, first.get(path, time))
    return first


def _graph_rows(ranked: _Ranked) -> tuple[GraphRow, ...]:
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
