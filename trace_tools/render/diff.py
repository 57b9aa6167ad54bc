"""A diff as people read it: its sentences, and the tables of owners, labels, ranks and kernels behind them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trace_tools.analyse.compare.labels import plain_name
from trace_tools.analyse.compare.results import DiffData, DiffRow, KernelChange, TimeChange
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.kernel_names import distinct_short_names
from trace_tools.model.paths import Path, ShortPathNamer, join
from trace_tools.render.diff_words import (
    change_percent,
    check_lines,
    circumstances,
    conclusion,
    elapsed_changes,
    opening,
    reason_name,
    steps_per_unit,
    unit_of,
)
from trace_tools.render.document import Block, Document, Row, Style, Text, TextTable
from trace_tools.render.largest import most_rows_asked_for
from trace_tools.util.words import NO_LABEL, counted, duration, share

#: The most labels: on the first screen, without --auto, and in a pull request.
_FIRST_SCREEN, _ROWS, _BRIEF = 25, 50, 10
#: The most rows of kernels that came and went, of kernels or shapes that changed, and of ranks.
_KERNEL_ROWS, _KERNEL_CHANGES, _RANKS = 20, 8, 8
#: A kernel that both sides have is listed under its label if it has this share of that label's change.
_MUCH_OF_ITS_LABEL = 0.25
_STYLES: dict[str, Style] = {"slower": "red", "faster": "green", "added": "yellow", "removed": "yellow"}
HEADINGS = ("Before", "After", "Change", "Noise", "Verdict")


def diff_document(diff: DiffData, brief: bool = False) -> Document:
    """With `brief`, for a pull request: the outcome comes first, and the tables keep to what changed."""
    top: list[Block] = [*opening(diff)]
    sentences: list[Block] = [Text(line, "" if n else "bold") for n, line in enumerate(conclusion(diff))]
    sentences += circumstances(diff)
    check: list[Block] = [*check_lines(diff)]
    if not diff.comparable:
        return [check, sentences, top] if brief else [top, sentences, check]
    if brief and not diff.view.all_rows:
        tables = [label_table(diff, brief), kernel_table(diff, _BRIEF // 2), work_tables(diff)]
        return [check, sentences, *tables, [line for line in top if isinstance(line, Text) and line.style != "dim"]]
    tables = [elapsed_table(diff), label_table(diff), rank_changes_table(diff), kernel_table(diff), work_tables(diff)]
    return [top, sentences, *tables, check]


def _times(before: int | None, after: int | None, scale: int) -> tuple[str, ...]:
    return *("-" if ns is None else duration(ns * scale) for ns in (before, after)), change_percent(before, after)


def change_cells(change: TimeChange | DiffRow, scale: int = 1) -> tuple[str, ...]:
    """A cell for each of `HEADINGS`, from the times that the verdict judges. `scale` is from `steps_per_unit`."""
    before, after = change.judged_before_ns, change.judged_after_ns
    noise = f"±{change.noise_ns / before:.1%}" if change.noise_ns is not None and before else ""
    return *_times(before, after, scale), noise, change.verdict


def kernel_cells(kernel: KernelChange, scale: int = 1) -> tuple[str, ...]:
    before, after, change = _times(kernel.judged_before_ns, kernel.judged_after_ns, scale)
    return before, after, "came" if kernel.before_ns is None else "went" if kernel.after_ns is None else change


def elapsed_table(diff: DiffData) -> list[Block]:
    """Below a step that changed come the owners of that change, which add up to it."""
    main, rows = elapsed_changes(diff), []
    for change in (*main, *(kind for kind in diff.kinds if kind not in main)):
        name, scale = (
            f"{change.kind} step" if change.kind else f"(whole {unit_of(diff)})",
            steps_per_unit(diff, change.kind),
        )
        cells = (*_times(change.before_ns, change.after_ns, scale), *change_cells(change)[3:])
        rows.append(Row(name, cells, style=_STYLES.get(change.verdict, "")))
        for reason in change.reasons if change in main and len(change.reasons) > 1 else ():
            if reason.before_ns or reason.after_ns:
                moved = f"{'+' if reason.change_ns > 0 else ''}{duration(reason.change_ns * scale)}"
                owner, times = reason_name(diff, reason, True), _times(reason.before_ns, reason.after_ns, scale)
                rows.append(Row(owner, (*times[:2], moved, "", ""), 1, full_name=f"{name}: {owner}"))
    return [TextTable(("Elapsed time", *HEADINGS), rows, dispensable=("Noise",))] if rows else []


def label_table(diff: DiffData, brief: bool = False) -> list[Block]:
    shown = _what_changed(diff) if brief else _worth_showing(diff)
    short = distinct_short_names(row.path[0] for row in shown if row.path and diff.by == "kernel")
    rows = []
    for row in shown:
        path = (short.get(row.path[0], row.path[0]), *row.path[1:]) if row.path else ("(all)",)
        cells = change_cells(row, steps_per_unit(diff))
        rows.append(Row(path[-1], cells, len(row.path), _STYLES.get(row.verdict, ""), join(path)))
    first = "Label" if diff.by == "label" else f"{diff.by.capitalize()}, then label"
    blocks: list[Block] = [Text(label_caption(diff), "dim"), TextTable((first, *HEADINGS), rows)]
    if hidden := len(diff.labels) - len(shown):
        blocks.append(Text(f"{counted(hidden, 'more row')}: --all shows every row.", "dim"))
    if any(row.verdict == "added" for row in shown) and any(w.code == "unlabelled_graph" for w in diff.warnings):
        blocks.append(Text("To compare label by label with a graph, pass the eager trace to --labels.", "dim"))
    return blocks


def label_caption(diff: DiffData) -> str:
    text = f"Kernel time per {unit_of(diff)}"
    sums = ((row.before_ns, row.judged_before_ns, row.after_ns, row.judged_after_ns) for row in diff.labels)
    if any(abs((a or 0) - (b or 0)) + abs((c or 0) - (d or 0)) > 0.02 * (a or 0) + 1 for a, b, c, d in sums):
        text += ", without lone stalls or the time that a kernel waits for the one before it"
    if not diff.noise_is_measured:
        text += ". No two steps of a run are alike, so the noise is assumed and not measured"
    return text + "."


def _what_changed(diff: DiffData) -> list[DiffRow]:
    """The whole step, and the largest changes that no single row below them holds nearly all of."""
    changed = _changes(diff)
    passed_on = {row.path[:-1]: row for row in reversed(changed)}
    own = (
        row
        for row in changed
        if row.path not in passed_on or abs(passed_on[row.path].judged_change_ns) < 0.9 * abs(row.judged_change_ns)
    )
    return [diff.labels[0], *own][:_BRIEF]


def _changes(diff: DiffData) -> list[DiffRow]:
    """The rows that failed a check, and then the largest. Under a label that came or went, the labels are no news."""
    gone_or_new = {row.path for row in diff.labels if row.verdict in ("added", "removed")}
    least = 0.005 * (diff.labels[0].judged_before_ns or 0)
    changed = (
        row
        for row in diff.labels[1:]
        if row.verdict != "same" and row.path[:-1] not in gone_or_new
        if row.verdict != "unclear" or abs(row.judged_change_ns) > least
    )
    failed = set(diff.failed)
    return sorted(changed, key=lambda row: (row.path not in failed, -abs(row.judged_change_ns)))


def _worth_showing(diff: DiffData) -> list[DiffRow]:
    """A short tree whole. Of a long one, the largest changes, the labels above them, and then the top level."""
    view = diff.view
    if view.cuts:
        most = shown_whole = most_rows_asked_for(view)
    else:
        most, shown_whole = _FIRST_SCREEN if view.auto else _ROWS, _FIRST_SCREEN
    if view.all_rows or len(diff.labels) <= shown_whole:
        return list(diff.labels)
    top_level = sorted((row for row in diff.labels if len(row.path) == 1), key=lambda row: -(row.after_ns or 0))
    kept: set[Path] = {()}
    for row in [*_changes(diff), *top_level[: most // 5]]:
        if len(kept) < most:
            kept.update(row.path[: depth + 1] for depth in range(len(row.path)))
    return [row for row in diff.labels if row.path in kept]


def rank_changes_table(diff: DiffData) -> list[Block]:
    if not diff.job or all(rank.verdict == "same" for rank in diff.job.ranks) and not diff.view.all_rows:
        return []
    ranks = sorted(diff.job.ranks, key=lambda rank: -abs(rank.change_ns))[: None if diff.view.all_rows else _RANKS]
    has_waits, scale, rows = diff.job.wait is not None, steps_per_unit(diff), []
    for rank in sorted(ranks, key=lambda rank: rank.rank):
        waits = _times(rank.before_wait_ns, rank.after_wait_ns, scale)[: 2 * has_waits]
        rows.append(Row(f"rank {rank.rank}", (*change_cells(rank, scale), *waits), style=_STYLES.get(rank.verdict, "")))
    headings = ("Work", *HEADINGS, *("Wait before", "after")[: 2 * has_waits])
    blocks: list[Block] = [TextTable(headings, rows)] if rows else []
    if more := len(diff.job.ranks) - len(rows):
        blocks.append(Text(f"{counted(more, 'more rank')} that changed less: --all shows them.", "dim"))
    return blocks


def kernel_table(diff: DiffData, most: int | None = None) -> list[Block]:
    """Under --by kernel, the tree has said it all."""
    if diff.by == "kernel":
        return []
    if len(diff.labels) == 1 and not diff.view.cuts:
        return _largest_kernel_changes(diff, most or _KERNEL_CHANGES)
    most = None if diff.view.all_rows else most or _KERNEL_ROWS
    has_moved, named = _moves(diff.labels), ShortPathNamer((row.path for row in diff.labels), 70)
    # Under a label that came or went as a whole, its kernels are no news.
    lists = {
        row.path: [
            kernel for kernel in diff.kernels_at[row.path] if _is_news(kernel, row) and not has_moved(row, kernel)
        ]
        for row in diff.labels
        if row.verdict not in ("added", "removed")
    }
    paths = sorted((path for path in lists if lists[path]), key=lambda path: -abs(lists[path][0].judged_change_ns))
    short = distinct_short_names(kernel.name for path in paths[:most] for kernel in lists[path])
    rows: list[Row] = []
    for path in paths[:most]:
        rows.append(Row(label := named(path) or NO_LABEL, ("",) * 3))
        for kernel in lists[path]:
            cells, name = kernel_cells(kernel, steps_per_unit(diff)), short[kernel.name]
            rows.append(Row(name, cells, 1, "cyan", f"{label}: {name}"))
    shown = rows[:most]
    shown = shown if not shown or shown[-1].depth else shown[:-1]
    more = [Text("More kernels came, went or changed: --all shows them.", "dim")] if len(shown) < len(rows) else []
    return [TextTable(("Kernels that came, went or changed", *HEADINGS[:3]), shown), *more] if rows else []


def _is_news(kernel: KernelChange, row: DiffRow) -> bool:
    if kernel.before_ns is None or kernel.after_ns is None:
        return True
    is_all_of_it = kernel.before_ns == row.before_ns and kernel.after_ns == row.after_ns
    is_much = kernel.judged_change_ns * row.judged_change_ns > _MUCH_OF_ITS_LABEL * row.judged_change_ns**2
    return row.verdict in ("slower", "faster") and is_much and not is_all_of_it


def _moves(rows: Sequence[DiffRow]) -> Callable[[DiffRow, KernelChange], bool]:
    """Gives a test of whether a kernel that came or went only has a finer or a coarser label than before.

    If one trace has `gemm` under `model` and the other under `model/attention`, it runs as it did.
    """
    at = {(row.path, plain_name(name), True) for row in rows for name in row.kernels_added}
    at |= {(row.path, plain_name(name), False) for row in rows for name in row.kernels_removed}
    at_or_below = {(path[:depth], name, came) for path, name, came in at for depth in range(len(path) + 1)}

    def has_moved(row: DiffRow, kernel: KernelChange) -> bool:
        opposite = plain_name(kernel.name), kernel.after_ns is None
        is_near = (row.path, *opposite) in at_or_below or any(
            (row.path[:n], *opposite) in at for n in range(len(row.path))
        )
        return is_near and None in (kernel.before_ns, kernel.after_ns)

    return has_moved


def _largest_kernel_changes(diff: DiffData, most: int) -> list[Block]:
    """Where nothing has a label. A kernel that moved the step by under a thousandth is not worth a row."""
    least = 0 if diff.view.all_rows else 0.001 * (diff.labels[0].before_ns or 0)
    shown = [kernel for kernel in diff.kernels if abs(kernel.judged_change_ns) > least]
    shown = shown[: None if diff.view.all_rows else most]
    short = distinct_short_names(kernel.name for kernel in shown)
    rows = [Row(short[kernel.name], kernel_cells(kernel, steps_per_unit(diff))) for kernel in shown]
    table = TextTable(("Kernels that changed most", *HEADINGS[:3]), rows)
    return [table, Text("--by kernel tests each against its noise.", "dim")] if rows else []


def work_tables(diff: DiffData) -> list[Block]:
    if not diff.roofline:
        return []
    sides = (diff.roofline.before, diff.roofline.after)
    limits = (share(side.ideal_ns, side.rated_ns, digits=0) if side.ideal_ns else "-" for side in sides)
    totals = [
        Row("GFLOP", tuple(f"{side.flops / 1e9:,.1f}" for side in sides)),
        Row("MB moved", tuple(f"{side.bytes / 1e6:,.1f}" for side in sides)),
        Row("Of the hardware's limit", tuple(limits)),
    ]
    blocks: list[Block] = [
        TextTable((f"Work with a formula, per {unit_noun(diff.after.unit)}", "Before", "After"), totals)
    ]
    most = None if diff.view.all_rows else _KERNEL_CHANGES
    went, came = (side.own_shapes[:most] for side in sides)
    rows = [Row(each.shape, (duration(each.time_ns), "-")) for each in went]
    rows += [Row(each.shape, ("-", duration(each.time_ns))) for each in came]
    if not rows:
        return [*blocks, Text("No shape came or went.")] if all(side.bytes or side.flops for side in sides) else blocks
    # An op's old shape and its new one come next to each other.
    rows.sort(key=lambda row: row.name.split()[0])
    blocks.append(TextTable(("Shapes that came and went", "Before", "After"), rows))
    if more := sum(len(side.own_shapes) for side in sides) - len(rows):
        blocks.append(Text(f"{counted(more, 'more shape')}: --all shows them.", "dim"))
    return blocks
