"""From what was measured in one file or many to a summary."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..attribute.sources.match import Source
from ..model.paths import ROOT, Path
from ..model.warnings import TraceWarning, notices
from ..util.arrays import Interner, groups
from .compare.outliers import stands_out
from .compare.ranks import compare_ranks
from .findings import findings
from .measure import Measured
from .metrics.per_step import Samples, divide, spread
from .options import MeasureOptions, ViewOptions
from .results import SUMS, GraphRow, KernelRow, LabelRow, Outlier, StepInfo
from .sort_filter import shaped
from .summary import Summary

#: An instance of a folded label stands out only if it is this much slower than its siblings.
_OUTLIER_MARGIN = 0.10

_Extras = dict[Path, dict[str, Any]]


def combine(
    given: Sequence[Measured | TraceWarning], question: MeasureOptions, shape: ViewOptions | None = None
) -> Summary:
    """`given` has a warning in place of each file that could not be read. At least one was."""
    shape = shape or ViewOptions()
    ordered = by_rank(given)
    numbers, files = [number for number, _ in ordered], [file for _, file in ordered]
    ranked: list[tuple[int | None, Measured]] = [(None, files[0])] if len(given) == 1 else list(ordered)

    interner: Interner[Path] = Interner()
    places_of = [interner.numbers(file.paths) for file in files]
    paths = list(interner)
    sums = np.zeros((len(paths), len(SUMS)), np.int64)
    first = np.full(len(paths), np.iinfo(np.int64).max)
    for file, at in zip(files, places_of, strict=True):
        sums[at] += np.stack([file.columns[name] for name in SUMS], axis=1)
        first[at] = np.minimum(first[at], file.columns["first"] - file.columns["first"][ROOT])

    warnings: Counter[str] = sum((file.warnings for file in files), Counter())
    stepped = _with_like_steps(ranked, warnings)
    steps = StepInfo(
        stepped[0][1].unit,
        sum(file.steps for _, file in stepped),
        sum(int(file.columns["step_ns"][ROOT]) for _, file in stepped),
    )
    labelled_ns = sum(file.labelled_ns for file in files)
    extras: _Extras = defaultdict(dict)
    _add_spreads(extras, "per_step", stepped, steps.count)
    _add_spreads(extras, "per_replay", ranked, 0)
    _add_instances(extras, files)
    if question.kernels or not labelled_ns and not question.inverted:
        _add_kernels(extras, files)
    ranks = None
    if len(given) > 1:
        ranks, over_ranks = compare_ranks(files, numbers, paths, places_of)
        for path, figures in zip(paths, over_ranks, strict=True):
            extras[path]["ranks"] = figures

    table: list[list[Any]] = sums.tolist()
    rows = [LabelRow(path, *row, **extras.get(path, {})) for path, row in zip(paths, table, strict=True)]
    graphs = _graph_rows(ranked)
    return Summary(
        labels=shaped(rows, shape, dict(zip(paths, first.tolist(), strict=True))),
        graphs=graphs,
        sources={name: sum(file.sources[name] for file in files) for name in map(str.lower, Source.__members__)},
        warnings=(*(item for item in given if isinstance(item, TraceWarning)), *notices(warnings)),
        labelled_ns=labelled_ns,
        steps=steps,
        findings=findings(rows, graphs, ranks, of_labels=not question.inverted),
        ranks=ranks,
        simulated=next((file.simulated for file in files if file.simulated), None),
        _files=tuple(file.file for file in files),
        _question=question,
        _shape=shape,
    )


def by_rank(given: Sequence[Measured | TraceWarning]) -> list[tuple[int, Measured]]:
    """The files under the ranks that they state, if each states another; else under their places in `given`."""
    placed = [(place, file) for place, file in enumerate(given) if isinstance(file, Measured)]
    stated = {file.rank: file for _, file in placed if file.rank is not None}
    return sorted(stated.items()) if len(stated) == len(placed) else placed


def _with_like_steps(
    ranked: list[tuple[int | None, Measured]], warnings: Counter[str]
) -> list[tuple[int | None, Measured]]:
    """The files whose steps are of the most common kind. A whole trace cannot be averaged with a step."""
    units = Counter(file.unit for _, file in ranked if file.steps) or Counter([ranked[0][1].unit])
    ((unit, count),) = units.most_common(1)
    warnings["unlike_steps"] += units.total() - count
    return [(rank, file) for rank, file in ranked if file.unit == unit]


def _add_spreads(extras: _Extras, field: str, ranked: Sequence[tuple[int | None, Measured]], count: int) -> None:
    parts: dict[Path, list[tuple[int | None, Samples]]] = defaultdict(list)
    for rank, file in ranked:
        for path, samples in getattr(file, field).items():
            parts[path].append((rank, samples))
    for path, found in parts.items():
        extras[path][field] = spread(found, count)


def _summed(tables: Sequence[dict[tuple[Path, Any], tuple[int, int]]]) -> dict[Path, dict[Any, tuple[int, int]]]:
    sums: dict[Path, dict[Any, tuple[int, int]]] = defaultdict(dict)
    for table in tables:
        for (path, key), (a, b) in table.items():
            known = sums[path].get(key, (0, 0))
            sums[path][key] = (known[0] + a, known[1] + b)
    return sums


def _add_kernels(extras: _Extras, files: Sequence[Measured]) -> None:
    for path, sums in _summed([file.kernels for file in files]).items():
        kernels = (KernelRow(name, *figures) for name, figures in sums.items())
        extras[path]["kernels"] = tuple(sorted(kernels, key=lambda kernel: (-kernel.time_ns, kernel.name)))


def _add_instances(extras: _Extras, files: Sequence[Measured]) -> None:
    for path, sums in _summed([file.instances for file in files]).items():
        extras[path]["instances"] = len(sums)
        names = sorted(sums)
        per_call = [divide(sums[name][0], max(sums[name][1], 1)) for name in names]
        # Of two, neither can be called the odd one.
        if len(names) > 2 and (found := stands_out(per_call, _OUTLIER_MARGIN)):
            extras[path]["outlier"] = Outlier(names[found[0]], per_call[found[0]], found[1])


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
