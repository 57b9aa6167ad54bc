"""The tables that follow the labels: blocks, instances that stand out, graphs and ranks."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.results import BlockPattern, GraphRow, RankRow, Ranks
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_path
from trace_tools.attribute import NO_LAUNCH
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.blocks import proven
from trace_tools.model.paths import ROOT, ShortPathNamer, join
from trace_tools.render.document import Block, Row, Text, TextTable
from trace_tools.render.kernel_names import KernelNames
from trace_tools.render.label_columns import slowest
from trace_tools.util.words import NO_LABEL, counted, duration, share

#: The most that is shown of each without --all, and the most outliers on the first screen.
_PATTERNS, _POSITIONS, _OUTLIERS, _GRAPHS, _RANKS = 3, 60, 12, 10, 16
_FIRST_SCREEN = 2
#: An instance that stands out is worth a word if it adds this share to all kernel time.
_LEAST_EXCESS = 0.005


def block_tables(summary: SummaryData) -> Iterator[list[Block]]:
    view, shown = summary.view, summary.blocks
    if view.auto and not (view.all_rows or view.repeats):
        return
    for pattern in shown if view.all_rows else shown[:_PATTERNS]:
        yield _block(pattern, view.all_rows)


def category_mix(pattern: BlockPattern, most: int) -> str:
    """What its blocks consist of, as in `moe 63%, gemm 29%`."""
    times: Counter[str] = Counter()
    for kernel in pattern.kernels:
        times[kernel.category] += kernel.mean_ns * kernel.events
    return ", ".join(f"{name} {share(time, pattern.time_ns, digits=0)}" for name, time in times.most_common(most))


def _block(pattern: BlockPattern, every: bool) -> list[Block]:
    def shape(sizes: tuple[int, ...]) -> str:
        while len(sizes) > 1 and sizes[-1] == 1:
            sizes = sizes[:-1]
        return "×".join(map(str, sizes)) or "-"

    mix = category_mix(pattern, 3)
    where = f" in a {pattern.step_kind} step" if pattern.step_kind else ""
    title = f"{counted(pattern.repetitions, 'block')} of {counted(len(pattern.kernels), 'kernel')}{where}"

    kernels = sorted((*pattern.kernels, *pattern.labelled_kernels), key=lambda kernel: kernel.position)
    longest = sorted(kernels, key=lambda kernel: -kernel.mean_ns)
    longest = longest if every or len(longest) <= _POSITIONS else longest[: _POSITIONS // 2]
    kept = {kernel.position for kernel in longest}
    shown = [kernel for kernel in kernels if kernel.position in kept]
    has_shapes = any(kernel.grid or kernel.block for kernel in shown)
    headings = ("Kernel, in running order", "Category", "Mean", "Grid", "Block")[: 5 if has_shapes else 3]
    names = KernelNames(kernel.name for kernel in shown)
    rows = []
    for kernel in shown:
        cells = (kernel.category, duration(kernel.mean_ns), shape(kernel.grid), shape(kernel.block))
        number, mark = kernel.position.split()[0], " ~" * kernel.varies
        name, *shorter = (f"{number} {name}{mark}" for name in names[kernel.name])
        rows.append(Row(name, cells[: len(headings) - 1], shorter_names=tuple(shorter)))
    each = f"{duration(pattern.mean_ns)} {'on average, as they differ' if pattern.is_uneven else 'each'}"
    blocks: list[Block] = [
        Text(f"Block {pattern.pattern} (inferred): {title}, {each}: {mix}.", "bold"),
        TextTable(headings, rows),
    ]
    if labelled := pattern.labelled_kernels:
        time = duration(sum(kernel.mean_ns * kernel.events for kernel in labelled) / pattern.calls)
        first, *others = dict.fromkeys(join(fold_path(kernel.label or ())) or NO_LABEL for kernel in labelled)
        where = f"{first} and {counted(len(others), 'other label')}" if others else first
        text = f"+ marks {counted(len(labelled), 'more kernel')} per block, {time} together, counted under {where}."
        blocks.append(Text(text, "dim"))
    if any(kernel.varies for kernel in shown):
        blocks.append(Text("~ differs between blocks, in name or launch shape: the most common is shown.", "dim"))
    if more := len(kernels) - len(shown):
        blocks.append(Text(f"{counted(more, 'shorter kernel')} left out: --all shows them.", "dim"))
    if (odd := pattern.outlier) and not pattern.is_uneven:
        blocks.append(
            Text(f"{odd.path[-1]} stands out: {duration(odd.call_ns)}, the others {duration(odd.others_ns)}.")
        )
    return blocks


def outlier_matters(row: LabelRow, whole_ns: int) -> bool:
    if not row.outlier or row.path[0] == NO_LAUNCH:  # the start of the trace may have cut those calls short
        return False
    calls_of_one_instance = row.calls / (row.instances or 1)
    return (row.outlier.call_ns - row.outlier.others_ns) * calls_of_one_instance >= _LEAST_EXCESS * whole_ns


def outlier_table(summary: SummaryData, rows: Sequence[LabelRow]) -> list[Block]:
    """Blocks that stand out are named under their own table."""
    view = summary.view
    if GROUPINGS[summary.options.by].inverted and view.auto:
        return []
    shows_trifles = view.all_rows or not view.auto
    odd = [
        row.outlier
        for row in rows
        if row.outlier and proven(row.path) == row.path and (shows_trifles or outlier_matters(row, rows[ROOT].time_ns))
    ]
    odd.sort(key=lambda outlier: outlier.others_ns - outlier.call_ns)
    named = ShortPathNamer(outlier.path for outlier in odd)
    most = None if view.all_rows else _FIRST_SCREEN if view.auto else _OUTLIERS
    shown = [Row(named(each.path), (duration(each.call_ns), duration(each.others_ns))) for each in odd[:most]]
    return [TextTable(("Stands out", "Per call", "Siblings"), shown)] if shown else []


def graph_table(summary: SummaryData) -> list[Block]:
    def mean(total: int, count: int) -> str:
        return duration(total / count) if count else "-"

    def plain(graph: GraphRow) -> tuple[str, ...]:
        replays = f"{graph.replays:,}" + (f" ({graph.partial_replays:,} partial)" if graph.partial_replays else "")
        span = graph.duration
        spread = (duration(span.median_ns), duration(span.max_ns), slowest(span)) if span else ("-",) * 3
        return replays, duration(graph.time_ns), *spread

    def idle(graph: GraphRow) -> tuple[str, ...]:
        launch = (mean(total, graph.launches) for total in (graph.launch_cpu_ns, graph.launch_wait_ns))
        waits = (mean(total, graph.replays) for total in (graph.gap_ns, graph.idle_before_ns))
        return f"{graph.replays:,}", *launch, *waits

    view, graphs = summary.view, sorted(summary.graphs, key=lambda graph: -graph.time_ns)
    options = summary.options
    is_asked_for = view.all_rows or view.idle or options.per_replay or options.by == "graph" or options.filter.graph
    if not graphs or view.auto and not is_asked_for:
        return []
    shown = graphs if view.all_rows else graphs[: max(_GRAPHS, view.top or 0)]
    if view.idle:
        headings = ("Graph (mean per replay)", "Replays", "Launch CPU", "Wait", "Gaps", "Idle before")
    else:
        headings = ("Graph", "Replays", "Time", "Median span", "Max span", "Slowest")
    table = TextTable(headings, [Row(graph.name, (idle if view.idle else plain)(graph)) for graph in shown])
    more = len(graphs) - len(shown)
    return [table, Text(f"{counted(more, 'more graph')}: --all shows them.", "dim")] if more else [table]


def rank_table(summary: SummaryData) -> list[Block]:
    if not (ranks := summary.ranks):
        return []
    slow = ranks.straggler.rank if ranks.straggler else None
    folder = os.path.dirname(os.path.commonprefix([rank.file for rank in ranks.files]))
    is_split, has_steps = ranks.wait_ns is not None, ranks.unit != "trace"
    says_for_whom = any(rank.waited_for is not None for rank in ranks.files)

    def line(rank: RankRow) -> Row:
        name = rank.file[len(folder) :].lstrip(os.sep) + (
            f" and {len(rank.more_files)} more" if rank.more_files else ""
        )
        times = (rank.work_ns, rank.transfer_ns, rank.wait_ns) if is_split else (rank.work_ns, rank.comm_ns)
        cells = (str(rank.rank), *[f"{rank.steps:,}"] * has_steps, *(duration(time) if time else "-" for time in times))
        waited_for = "-" if rank.waited_for is None else f"rank {rank.waited_for}"
        return Row(name, (*cells, waited_for) if says_for_whom else cells, style="red" if rank.rank == slow else "")

    most = None if summary.view.all_rows else _RANKS
    busiest = sorted(ranks.files, key=lambda rank: (rank.rank != slow, -rank.work_ns))[:most]
    rows = [line(rank) for rank in sorted(busiest, key=lambda rank: rank.rank)]
    first = "File" if ranks.unit == "trace" else f"File (per {unit_noun(ranks.unit)})"
    headings = ("Transfer", "Wait", *["Mostly for"] * says_for_whom) if is_split else ("Comm",)
    blocks: list[Block] = [TextTable((first, "Rank", *["Steps"] * has_steps, "Work", *headings), rows)]
    if more := len(ranks.files) - len(rows):
        blocks.append(Text(f"{counted(more, 'more rank')} with less work: --all shows them.", "dim"))
    return [*blocks, Text(notes)] if (notes := " ".join(_rank_notes(ranks))) else blocks


def _rank_notes(ranks: Ranks) -> Iterator[str]:
    if ranks.world_size and ranks.world_size > len(ranks.files):
        yield f"The traces hold {len(ranks.files):,} of the job's {ranks.world_size:,} ranks."
    if ranks.unmarked:
        which = f"Rank {ranks.unmarked[0]}" if len(ranks.unmarked) == 1 else counted(len(ranks.unmarked), "rank")
        yield f"{which} also ran steps that no range marks. They count here, but a step's time is that of the others."
    if len(ranks.files) > 1 and ranks.wait_ns is None and any(rank.comm_ns for rank in ranks.files):
        yield "Too few of their collectives could be paired to tell waiting from transfers."
    if len(ranks.files) > 1 and ranks.one_job and not ranks.straggler:
        yield "No rank stands out."
