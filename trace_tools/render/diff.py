"""A diff as people read it: the elapsed time of a step first, then the labels and kernels behind it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from shlex import quote

from trace_tools.analyse.compare.diff import DiffData, DiffRow, ElapsedChange, Side
from trace_tools.analyse.compare.moves import without_moves
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.kernel_names import distinct_short_names
from trace_tools.model.paths import ROOT, Path, ShortPathNamer, join
from trace_tools.render.document import Block, Document, Row, Style, Text, TextTable
from trace_tools.render.headline import LEAST_PART, PART_NAMES, choices, filter_flags, without_the_gap
from trace_tools.render.largest import most_rows_asked_for
from trace_tools.util.words import NO_LABEL, counted, duration, durations_alike, share

#: The most labels: on the first screen, and without --auto.
_FIRST_SCREEN, _ROWS = 25, 50
#: The most rows of kernels that came and went, of kernels or shapes that changed, and of labels that failed.
_KERNEL_ROWS, _KERNEL_CHANGES, _FAILURES = 20, 8, 5
#: One part of the elapsed time is "why" it changed if it makes up more than this share of the change.
_MAIN_CAUSE = 0.8
_STYLES: dict[str, Style] = {"slower": "red", "faster": "green", "same": "", "added": "yellow", "removed": "yellow"}
_CAUSES = {"compute_ns": "Compute", "communication_ns": "Communication", "copy_ns": "Copying", "idle_ns": "Idle time"}
_UNITS = {"step": "a step", "inferred": "a step", "replay": "a replay", "trace": "the whole trace"}


def diff_document(diff: DiffData) -> Document:
    top: list[Block] = [_side("Before", diff.before), _side("After", diff.after)]
    top += [Text(note, "yellow") for note in dict.fromkeys((diff.before.simulated, diff.after.simulated)) if note]
    if flags := filter_flags(diff.options.filter):
        top.append(Text(f"Only the events that pass {flags}."))
    top += choices(diff.options, diff.view, diff.applied)
    verdicts: list[Block] = [Text(line, "" if n else "bold") for n, line in enumerate(conclusion(diff))]
    return [
        top,
        verdicts,
        _elapsed_table(diff),
        _label_table(diff),
        _kernels(diff),
        work_tables(diff),
        [*check_lines(diff)],
    ]


def conclusion(diff: DiffData) -> Iterator[str]:
    """What became of each kind of step and why, then of the summed kernel time."""
    for change in elapsed_changes(diff):
        yield f"{_subject(diff, change)} {_moved(change, diff.threshold_percent)}{_cause(change)}"
        yield from _lone_gaps(change)
    if not diff.elapsed:
        yield "A trace has no step with an elapsed time, so only kernel time is compared."
    in_replays = diff.before.unit == diff.after.unit == "replay"
    summed = "Summed kernel time" + (" of a replay, without any eager work between replays," if in_replays else "")
    yield f"{summed} {_moved(diff.labels[ROOT], diff.threshold_percent)}"
    if _UNITS[diff.before.unit] != _UNITS[diff.after.unit]:
        before, after = (_UNITS[side.unit] for side in (diff.before, diff.after))
        yield f"But that sets {before} against {after}: check that the two hold the same work."
    if diff.by == "label":
        yield from islice(_wrappers(diff), 1)


def _subject(diff: DiffData, change: ElapsedChange) -> str:
    if _UNITS[diff.before.unit] != _UNITS[diff.after.unit]:
        return "The elapsed time"
    if diff.after.unit == "replay":
        return "The time from one replay to the next"
    return f"A {change.kind} step" if change.kind else _UNITS[diff.after.unit].capitalize()


def _wrappers(diff: DiffData) -> Iterator[str]:
    """A range that only one trace has around its work makes all of that work seem to have come, or gone."""
    top = {row.path[0]: row.verdict for row in diff.labels if len(row.path) == 1}
    opposite = {"added": "removed", "removed": "added"}
    below = (row.path for row in diff.labels if len(row.path) == 2 and top.get(row.path[0]) in opposite)
    for outer in dict.fromkeys(outer for outer, inner in below if top.get(inner) == opposite[top[outer]]):
        yield f"Only one trace has {outer} around its labels, so they differ. To compare them: --hide {quote(outer)}"


def elapsed_changes(diff: DiffData) -> list[ElapsedChange]:
    return list(diff.kinds) or ([diff.elapsed] if diff.elapsed else [])


def _moved(change: ElapsedChange | DiffRow, threshold: float) -> str:
    before, after = durations_alike(change.before_ns or 0, change.after_ns or 0)
    percent = change_percent(change.before_ns, change.after_ns)
    if change.verdict != "same":
        moved = f"{'rose' if change.change_ns > 0 else 'fell'} from {before} to {after}"
        return f"{moved} ({percent})." if percent else f"{moved}."
    if 100 * abs(change.change_ns) <= threshold * (change.before_ns or 0):
        return f"is the same, within {threshold:g}%: {before} before and {after} after."
    return f"went from {before} to {after} ({percent}), which is within the noise of these steps."


def _cause(change: ElapsedChange) -> str:
    if change.verdict == "same" or not change.change_ns:
        return ""
    times = {
        name: (getattr(change.before_breakdown, f), getattr(change.after_breakdown, f)) for f, name in _CAUSES.items()
    }
    name, (before, after) = max(times.items(), key=lambda item: (item[1][1] - item[1][0]) / change.change_ns)
    why = "why" if (after - before) / change.change_ns > _MAIN_CAUSE else "the largest reason"
    return f" {name} is {why}: it {'rose' if after > before else 'fell'} from {duration(before)} to {duration(after)}."


def _lone_gaps(change: ElapsedChange) -> Iterator[str]:
    sides = (("before", change.before_lone_gap), ("after", change.after_lone_gap))
    if parts := [f"{side}, it is {without_the_gap(gap)}" for side, gap in sides if gap]:
        yield f"But a lone gap, in which nothing ran, weighs on that: {'; '.join(parts)}."


def _side(name: str, side: Side) -> Text:
    if side.unit == "trace":
        extent = "the whole trace"
    else:
        extent = ("mean of " if side.steps > 1 else "") + counted(side.steps, unit_noun(side.unit))
    return Text(f"{name}: {side.file} ({extent})")


def change_percent(before: int | None, after: int | None) -> str:
    return f"{(after - before) / before:+.1%}" if before and after is not None else ""


def _times(before: int | None, after: int | None) -> tuple[str, ...]:
    return *("-" if ns is None else duration(ns) for ns in (before, after)), change_percent(before, after)


def change_cells(change: ElapsedChange | DiffRow) -> tuple[str, ...]:
    noise = f"±{change.noise_ns / change.before_ns:.1%}" if change.noise_ns is not None and change.before_ns else ""
    return *_times(change.before_ns, change.after_ns), noise, change.verdict


def _row_cells(change: ElapsedChange | DiffRow) -> tuple[str, ...]:
    """A large change that noise could explain has the verdict `same`, which people would read as "no change"."""
    *figures, verdict = change_cells(change)
    is_unclear = verdict == "same" and (change.before_ns or 0) / 10 < abs(change.change_ns) <= (change.noise_ns or 0)
    return *figures, "unclear" if is_unclear else verdict


def _elapsed_table(diff: DiffData) -> list[Block]:
    rows = []
    for change in elapsed_changes(diff):
        name = change.kind or f"(whole {unit_noun(diff.after.unit)})"
        rows.append(Row(name, _row_cells(change), style=_STYLES[change.verdict]))
        for field, part in PART_NAMES.items():
            before, after = getattr(change.before_breakdown, field), getattr(change.after_breakdown, field)
            if max(before, after) >= LEAST_PART * max(change.before_ns, change.after_ns):
                moved = f"{'+' if after > before else ''}{duration(after - before)}"
                rows.append(Row(part, (*_times(before, after)[:2], moved, "", ""), 1, full_name=f"{name}/{part}"))
    return [TextTable(("Elapsed time", "Before", "After", "Change", "Noise", "Verdict"), rows)] if rows else []


def _label_table(diff: DiffData) -> list[Block]:
    shown = _worth_showing(diff)
    short = distinct_short_names(row.path[0] for row in shown[1:] if diff.by == "kernel")
    rows = []
    for row in shown:
        path = (short.get(row.path[0], row.path[0]), *row.path[1:]) if row.path else ("(all)",)
        rows.append(Row(path[-1], _row_cells(row), len(row.path), _STYLES[row.verdict], join(path)))
    first = "Label" if diff.by == "label" else f"{diff.by.capitalize()}, then label"
    blocks: list[Block] = [
        Text(f"Summed kernel time per {unit_noun(diff.after.unit)}", "dim"),
        TextTable((first, "Before", "After", "Change", "Noise", "Verdict"), rows),
    ]
    if hidden := len(diff.labels) - len(shown):
        blocks.append(Text(f"{counted(hidden, 'more row')}: --all shows every row.", "dim"))
    if any(row.verdict == "added" for row in shown) and any(w.code == "unlabelled_graph" for w in diff.warnings):
        blocks.append(Text("To compare label by label with a graph, pass the eager trace to --labels.", "dim"))
    if diff.labels[ROOT].noise_ns is None:
        blocks.append(Text("With one step on each side, noise is unknown: only --threshold decides.", "dim"))
    elif any(change.noise_ns is None for change in elapsed_changes(diff)):
        text = "Too few steps have an elapsed time to know its noise: there, only --threshold decides."
        blocks.append(Text(text, "dim"))
    return blocks


def _worth_showing(diff: DiffData) -> list[DiffRow]:
    """A short tree whole. Of a long one, the largest changes, the labels above them, and then the top level."""
    view = diff.view
    if view.cuts:
        most = shown_whole = most_rows_asked_for(view)
    else:
        most, shown_whole = _FIRST_SCREEN if view.auto else _ROWS, _FIRST_SCREEN
    if view.all_rows or len(diff.labels) <= shown_whole:
        return list(diff.labels)
    gone_or_new = {row.path for row in diff.labels if row.verdict in ("added", "removed")}
    changed = (row for row in diff.labels if row.verdict != "same" and row.path[:-1] not in gone_or_new)
    top_level = [row for row in diff.labels if len(row.path) == 1][: most // 5]
    kept: set[Path] = {()}
    for row in [*sorted(changed, key=lambda row: -abs(row.change_ns)), *top_level]:
        if len(kept) < most:
            kept.update(row.path[: depth + 1] for depth in range(len(row.path)))
    return [row for row in diff.labels if row.path in kept]


def _kernels(diff: DiffData) -> list[Block]:
    """Under --by kernel, the tree has said it all."""
    if diff.by == "kernel":
        return []
    is_bare = len(diff.labels) == 1 and not diff.view.cuts
    return _largest_kernel_changes(diff) if is_bare and diff.kernels else _came_and_went(diff)


def _largest_kernel_changes(diff: DiffData) -> list[Block]:
    shown = diff.kernels[: None if diff.view.all_rows else _KERNEL_CHANGES]
    short = distinct_short_names(kernel.name for kernel in shown)
    rows = [Row(short[kernel.name], _times(kernel.before_ns, kernel.after_ns)) for kernel in shown]
    table = TextTable(("Kernels that changed most", "Before", "After", "Change"), rows)
    return [table, Text("--by kernel tests each against its noise.", "dim")]


def _came_and_went(diff: DiffData) -> list[Block]:
    """Under a label that came or went as a whole, its kernels are no news."""
    kept = (row for row in without_moves(diff.labels) if row.verdict not in ("added", "removed"))
    changed = [row for row in kept if row.kernels_added or row.kernels_removed]
    most = None if diff.view.all_rows else _KERNEL_ROWS
    named = ShortPathNamer((row.path for row in diff.labels), 70)
    short = distinct_short_names(name for row in changed[:most] for name in row.kernels_added + row.kernels_removed)
    rows: list[Row] = []
    for row in changed[:most]:
        rows.append(Row(named(row.path) or NO_LABEL, ("",)))
        for word, names in (("went", row.kernels_removed), ("came", row.kernels_added)):
            rows += [Row(short[name], (word,), 1, "cyan") for name in names]
    more = [Text("More kernels came or went: --all shows them.", "dim")] if len(rows[:most]) < len(rows) else []
    return [TextTable(("Kernels that came and went", ""), rows[:most]), *more] if rows else []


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


def check_lines(diff: DiffData) -> Iterator[Text]:
    if diff.fail_above_percent is None:
        return
    limit = f"more than {diff.fail_above_percent:g}% slower"
    if diff.gate == "elapsed":
        failed = Text(f"Failed: a step's elapsed time is {limit}.", "red")
        yield failed if diff.failed else Text(f"Passed: a step's elapsed time is not {limit}.", "green")
    elif not diff.failed:
        slower = any(change.verdict == "slower" for change in elapsed_changes(diff))
        unjudged = " Elapsed time rose, but only --gate elapsed judges that." if slower else ""
        yield Text(f"Passed: no label is {limit}.{unjudged}", "green")
    else:
        rows = f"{counted(len(diff.failed), 'row')} {'is' if len(diff.failed) == 1 else 'are'}"
        yield Text(f"Failed: {rows} {limit}.", "red")
        parents = {path[:depth] for path in diff.failed for depth in range(len(path))}
        for path in [path for path in diff.failed if path not in parents][:_FAILURES]:
            yield Text(join(path) or "(all)", bullet=True)
