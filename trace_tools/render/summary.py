"""A summary as people read it."""

from __future__ import annotations

import heapq
import os
from collections import Counter
from collections.abc import Iterator, Sequence

from ..analyse.fold import fold_name
from ..analyse.metrics import LabelRow
from ..analyse.metrics.base import TableColumn
from ..analyse.results import GraphRow, KernelRow, Ranks
from ..analyse.sort_filter import children
from ..analyse.summary import SummaryData
from ..model.kernel_names import short_name
from ..model.paths import ROOT, Path, join
from ..util.words import NO_LABEL, ShortPathNamer, counted, duration, share
from .document import Block, Document, Row, Style, Text, TextTable
from .label_columns import slowest, views

#: Unless an option says which rows to show, a longer tree is cut to its largest rows, and to so many under one label.
_ROWS, _SIBLINGS = 50, 12
#: Of numbered siblings it then shows so many, and only the first one's children.
_INSTANCES = 4
_KERNELS, _GRAPHS, _RANKS = 10, 10, 16

HOW_TO_LABEL = (
    "This trace has no labels. To get them, run the program with `graphlabel run`, or capture with "
    "graphlabel.capture() and mark regions with graphlabel.label(). For a trace that you already have, pass --labels "
    "with a label map or a trace of the same step run eagerly, or try --modules."
)


def summary_document(summary: SummaryData) -> Document:
    root = summary.labels[ROOT]
    if not root.events:
        return [_heading(summary)]
    rows = _largest(summary)
    document = [_heading(summary)]
    for view in views(summary, rows):
        shown = _flat(summary, rows, view.columns) if summary._view.flat else _tree(summary, rows, view.columns)
        first = "Label" if summary._options.by == "label" else f"{summary._options.by.capitalize()}, then label"
        table = TextTable((first, *(column.heading for column in view.columns)), list(shown))
        document.append([Text(view.caption, "dim"), table] if view.caption else [table])
    document[-1] += _notes(summary, rows)
    document += [_outliers(rows), _graphs(summary), _ranks(summary.ranks, summary._view.all_rows)]
    if not summary.labelled_ns:
        document.append([Text(HOW_TO_LABEL)])
    if summary.findings:
        document.append([Text("Findings", "bold"), *(Text(f.message, bullet=True) for f in summary.findings)])
    return document


def _heading(summary: SummaryData) -> list[Block]:
    root, steps, files = summary.labels[ROOT], summary.steps, summary._files
    lines: list[Block] = [Text(os.path.basename(files[0]) if len(files) == 1 else f"{len(files)} traces", "bold")]
    if summary.simulated:
        lines.append(Text(summary.simulated, "yellow"))
    if not root.events:
        return [*lines, Text("No GPU events.")]
    total = f"{duration(root.time_ns)} of GPU time in {counted(root.events, 'event')}"
    total += f", {share(summary.labelled_ns, root.time_ns)} labelled"
    if steps.count and steps.unit != "trace":
        total += f"; {duration(steps.time_ns / steps.count)} per {steps.unit}"
    return [*lines, Text(total)]


def _largest(summary: SummaryData) -> Sequence[LabelRow]:
    rows, shape = summary.labels, summary._view
    if shape.all_rows or shape.cuts or len(rows) <= _ROWS:
        return rows
    if shape.flat:
        return rows[:_ROWS]
    below = children(rows)
    kept: set[Path] = set()
    repeats: set[Path] = set()
    place = {row.path: index for index, row in enumerate(rows)}
    pending = [(0, ROOT)]
    while pending and len(kept) < _ROWS:
        row = rows[heapq.heappop(pending)[1]]
        kept.add(row.path)
        alike: Counter[str] = Counter()
        shown = []
        for child in below[row.path] if row.path not in repeats else ():
            alike[name := fold_name(child.path[-1])] += 1
            if alike[name] > 1:
                repeats.add(child.path)
            if alike[name] <= _INSTANCES or summary._options.by != "label" and not row.path:
                shown.append(child)
        for child in shown[:_SIBLINGS]:
            heapq.heappush(pending, (-child.time_ns, place[child.path]))
    return [row for row in rows if row.path in kept]


def _label(summary: SummaryData, row: LabelRow, name: str, columns: list[TableColumn], path: Path) -> Row:
    is_kernel = summary._options.by == "kernel" and len(path) == 1
    if row.instances and row.instances > 1 and "*" in row.path[-1]:
        name += f" ×{row.instances}"
    cells = tuple(column.of_label(row) for column in columns)
    return Row(short_name(name) if is_kernel else name, cells, path, "" if row.path else "bold", clip=is_kernel)


def _part(part: KernelRow, columns: list[TableColumn], under: Path, style: Style) -> Row:
    return Row(part.name, tuple(column.of_part(part) for column in columns), (*under, part.name), style, clip=True)


def _kernels(summary: SummaryData, row: LabelRow, columns: list[TableColumn], under: Path) -> Iterator[Row]:
    kernels = row.kernels or ()
    shown = kernels if summary._view.all_rows or summary._view.top else kernels[:_KERNELS]
    for kernel in shown:
        yield _part(KernelRow(short_name(kernel.name), kernel.events, kernel.time_ns), columns, under, "cyan")
    if shown and (events := row.self_events - sum(kernel.events for kernel in shown)):
        rest = KernelRow("… other kernels", events, row.self_ns - sum(kernel.time_ns for kernel in shown))
        yield _part(rest, columns, under, "dim")


def _tree(summary: SummaryData, rows: Sequence[LabelRow], columns: list[TableColumn]) -> Iterator[Row]:
    below, everything = children(rows), children(summary.labels)
    has_parts = any(column.of_part(KernelRow("", 1, 1)) for column in columns)

    def walk(row: LabelRow) -> Iterator[Row]:
        path, shown = row.path, below[row.path]
        yield _label(summary, row, path[-1] if path else "(all)", columns, path)
        for child in shown:
            yield from walk(child)
        is_cut = row.events - row.self_events > sum(child.events for child in shown)
        if shown and is_cut and (has_parts or not summary._view.cuts):
            name = "… others" if summary._view.cuts else f"… {len(everything[path]) - len(shown):,} more"
            rest = KernelRow(name, 0, row.time_ns - row.self_ns - sum(child.time_ns for child in shown))
            yield _part(rest, columns, path, "dim")
        if not path and row.self_events and has_parts:
            yield _part(KernelRow(NO_LABEL, 0, row.self_ns), columns, path, "dim")
        if has_parts:
            yield from _kernels(summary, row, columns, path or (NO_LABEL,))

    return walk(rows[ROOT])


def _flat(summary: SummaryData, rows: Sequence[LabelRow], columns: list[TableColumn]) -> Iterator[Row]:
    named = ShortPathNamer(row.path for row in rows) if summary._options.by == "label" else join
    for row in rows:
        path = (short_name(row.path[0]), *row.path[1:]) if summary._options.by == "kernel" and row.path else row.path
        yield _label(summary, row, named(path) if path else "(all)", columns, ())
        if row.path:
            yield from _kernels(summary, row, columns, ())
    if rows[ROOT].self_events:
        yield _part(KernelRow(NO_LABEL, 0, rows[ROOT].self_ns), columns, (), "dim")._replace(path=())
        yield from _kernels(summary, rows[ROOT], columns, ())


def _notes(summary: SummaryData, rows: Sequence[LabelRow]) -> Iterator[Text]:
    if summary._view.match and len(rows) == 1:
        yield Text("No label matches. A pattern must match a whole name or path, as '*attn*' does.", "dim")
    shows_kernels = summary._options.by == "kernel" or any(row.kernels for row in rows)
    if not shows_kernels and any(warning.code == "unlabelled_graph" for warning in summary.warnings):
        yield Text("To see inside a graph that has no labels, add --kernels or --by kernel.", "dim")
    if hidden := len(summary.labels) - len(rows):
        names = {row.path[-1] for row in summary.labels[1:]}
        folds = not summary._options.fold and len(set(map(fold_name, names))) < len(names)
        advice = "--all shows every row" + (", and --fold merges numbered labels." if folds else ".")
        yield Text(f"{counted(hidden, 'more row')}: {advice}", "dim")


def _outliers(rows: Sequence[LabelRow]) -> list[Block]:
    odd = sorted(filter(None, (row.outlier for row in rows)), key=lambda odd: odd.others_ns - odd.call_ns)
    named = ShortPathNamer(outlier.path for outlier in odd)
    shown = [Row(named(o.path), (duration(o.call_ns), duration(o.others_ns))) for o in odd[:_SIBLINGS]]
    return [TextTable(("Stands out", "Per call", "Siblings"), shown)] if shown else []


def _graphs(summary: SummaryData) -> list[Block]:
    def mean(total: int, count: int) -> str:
        return duration(total / count) if count else "-"

    def replays(graph: GraphRow) -> str:
        return f"{graph.replays:,}" + (f" ({graph.partial_replays:,} partial)" if graph.partial_replays else "")

    def plain(graph: GraphRow) -> tuple[str, ...]:
        span = graph.duration
        spread = (duration(span.median_ns), duration(span.max_ns), slowest(span)) if span else ("-",) * 3
        return replays(graph), duration(graph.time_ns), *spread

    def idle(graph: GraphRow) -> tuple[str, ...]:
        launch = (mean(total, graph.launches) for total in (graph.launch_cpu_ns, graph.launch_wait_ns))
        return (
            f"{graph.replays:,}",
            *launch,
            mean(graph.gap_ns, graph.replays),
            mean(graph.idle_before_ns, graph.replays),
        )

    graphs = sorted(summary.graphs, key=lambda graph: -graph.time_ns)
    if not graphs:
        return []
    shown = graphs if summary._view.all_rows else graphs[: max(_GRAPHS, summary._view.top or 0)]
    if summary._view.idle:
        headings = ("Graph (mean per replay)", "Replays", "Launch CPU", "Wait", "Gaps", "Idle before")
    else:
        headings = ("Graph", "Replays", "Time", "Median span", "Max span", "Slowest")
    table = TextTable(headings, [Row(graph.name, (idle if summary._view.idle else plain)(graph)) for graph in shown])
    more = len(graphs) - len(shown)
    return [table, Text(f"{counted(more, 'more graph')}: --all shows them.", "dim")] if more else [table]


def _ranks(ranks: Ranks | None, every: bool) -> list[Block]:
    if not ranks:
        return []
    slow = ranks.straggler.rank if ranks.straggler else None
    busiest = sorted(ranks.files, key=lambda rank: (rank.rank != slow, -rank.work_ns))[: None if every else _RANKS]
    folder = os.path.dirname(os.path.commonprefix([rank.file for rank in ranks.files]))
    rows = [
        Row(
            rank.file[len(folder) :].lstrip(os.sep),
            (
                str(rank.rank),
                f"{rank.steps:,}",
                duration(rank.work_ns),
                duration(rank.comm_ns) if rank.comm_ns else "-",
            ),
            style="red" if rank.rank == slow else "",
        )
        for rank in sorted(busiest, key=lambda rank: rank.rank)
    ]
    blocks: list[Block] = [TextTable((f"File (per {ranks.unit})", "Rank", "Steps", "Work", "Comm"), rows)]
    if more := len(ranks.files) - len(rows):
        blocks.append(Text(f"{counted(more, 'more rank')} with less work: --all shows them.", "dim"))
    return blocks if ranks.straggler else [*blocks, Text("No rank stands out.")]
