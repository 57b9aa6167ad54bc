"""A diff as people read it."""

from __future__ import annotations

from collections.abc import Iterator

from ..analyse.compare.diff import DiffData, DiffRow, Side
from ..model.kernel_names import short_name
from ..model.paths import ROOT, Path, join
from ..util.words import NO_LABEL, ShortPathNamer, counted, duration
from .document import Block, Document, Row, Style, Text, TextTable

_ROWS, _KERNEL_ROWS, _FAILURES = 50, 20, 5
_STYLES: dict[str, Style] = {"slower": "red", "faster": "green", "same": "", "added": "yellow", "removed": "yellow"}


def diff_document(diff: DiffData) -> Document:
    rows = _worth_showing(diff)
    table = TextTable(("Label", "Before", "After", "Change", "Noise", "Verdict"), list(map(_row, rows)))
    notes = []
    if hidden := len(diff.labels) - len(rows):
        notes.append(Text(f"{counted(hidden, 'more row')}: --all shows every row.", "dim"))
    if diff.before.steps == diff.after.steps == 1:
        notes.append(Text("With one step on each side, noise is unknown: only --threshold decides.", "dim"))
    sides: list[Block] = [_side("Before", diff.before), _side("After", diff.after)]
    sides += [Text(note, "yellow") for note in dict.fromkeys((diff.before.simulated, diff.after.simulated)) if note]
    return [sides, [table, *notes], _kernels(diff), [*_conclusion(diff)]]


def _side(name: str, side: Side) -> Text:
    extent = "the whole trace" if side.unit == "trace" else f"mean of {counted(side.steps, side.unit)}"
    return Text(f"{name}: {side.file} ({extent})")


def _worth_showing(diff: DiffData) -> list[DiffRow]:
    """A short tree whole. Of a long one, the largest changes, the labels above them, and then the top level."""
    if diff._view.all_rows or diff._view.cuts or len(diff.labels) <= _ROWS // 2:
        return list(diff.labels)
    gone_or_new = {row.path for row in diff.labels if row.verdict in ("added", "removed")}
    changed = (row for row in diff.labels if row.verdict != "same" and row.path[:-1] not in gone_or_new)
    top_level = [row for row in diff.labels if len(row.path) == 1][: _ROWS // 5]
    kept: set[Path] = {()}
    for row in [*sorted(changed, key=lambda row: -abs(row.change_ns)), *top_level]:
        if len(kept) < _ROWS:
            kept.update(row.path[: depth + 1] for depth in range(len(row.path)))
    return [row for row in diff.labels if row.path in kept]


def _percent(row: DiffRow) -> str:
    return f"{row.change_ns / row.before_ns:+.1%}" if row.before_ns and row.after_ns is not None else ""


def _row(row: DiffRow) -> Row:
    before, after = ("-" if ns is None else duration(ns) for ns in (row.before_ns, row.after_ns))
    noise = f"±{row.noise_ns / row.before_ns:.1%}" if row.noise_ns is not None and row.before_ns else ""
    cells = (before, after, _percent(row), noise, row.verdict)
    return Row(row.path[-1] if row.path else "(all)", cells, row.path, _STYLES[row.verdict])


def _kernels(diff: DiffData) -> list[Block]:
    """Under a label that came or went as a whole, its kernels are no news."""
    rows: list[Row] = []
    named = ShortPathNamer((row.path for row in diff.labels), 70)
    for row in diff.labels:
        if row.verdict not in ("added", "removed") and (row.kernels_added or row.kernels_removed):
            rows.append(Row(named(row.path) or NO_LABEL, ("",)))
            for word, names in (("went", row.kernels_removed), ("came", row.kernels_added)):
                for name in dict.fromkeys(map(short_name, names)):
                    rows.append(Row(name, (word,), (name,), "cyan", clip=True))
    shown = rows if diff._view.all_rows else rows[:_KERNEL_ROWS]
    more = [Text("More kernels came or went: --all shows them.", "dim")] if len(shown) < len(rows) else []
    return [TextTable(("Kernels that came and went", ""), shown), *more] if rows else []


def _conclusion(diff: DiffData) -> Iterator[Text]:
    root = diff.labels[ROOT]
    if root.verdict == "same":
        yield Text(f"The total is the same, within noise or {diff.threshold_percent:g}%.", "bold")
    else:
        amount = f"{duration(abs(root.change_ns))} {root.verdict} per {diff.after.unit}"
        yield Text(f"The total is {amount} {f'({_percent(root)})' if root.before_ns else ''}".rstrip() + ".", "bold")
    if diff.fail_above_percent is None:
        return
    limit = f"more than {diff.fail_above_percent:g}% slower"
    if not diff.failed:
        yield Text(f"Passed: no label is {limit}.", "green")
        return
    yield Text(f"Failed: {counted(len(diff.failed), 'row')} {'is' if len(diff.failed) == 1 else 'are'} {limit}.", "red")
    parents = {path[:depth] for path in diff.failed for depth in range(len(path))}
    for path in [path for path in diff.failed if path not in parents][:_FAILURES]:
        yield Text(join(path) or "(all)", bullet=True)
