"""The lines of the table of labels, as a tree or as a list."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator, Sequence

from trace_tools.analyse.group_by import GROUPINGS
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.metrics.base import TableColumn
from trace_tools.analyse.results import KernelRow
from trace_tools.analyse.sort_filter import children
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import unfold_sole
from trace_tools.model.blocks import pattern_of, proven
from trace_tools.model.paths import ROOT, Path, ShortPathNamer, join
from trace_tools.render.document import Row, Style
from trace_tools.render.kernel_names import KernelNames
from trace_tools.render.largest import is_link, stands_for_several
from trace_tools.render.side_tables import category_mix
from trace_tools.util.words import NO_LABEL, duration

#: The most kernels under one label, and in the whole table.
_KERNELS, _ALL_KERNELS = 10, 60
#: The folder that a library is installed in says nothing of which file it is.
_LIBRARY_FOLDER = re.compile(r".*/(?:site|dist)-packages/")


class LabelLines:
    """`rows` are those that the table shows. Under a label that says little, it shows `unasked_kernels` too."""

    def __init__(self, summary: SummaryData, rows: Sequence[LabelRow], unasked_kernels: int = _KERNELS) -> None:
        self._summary, self._view, self._rows = summary, summary.view, rows
        self._below = children(rows)
        self._kernels = self._kernels_to_show(unasked_kernels)
        names = [kernel.name for kernels in self._kernels.values() for kernel in kernels]
        tells_kinds = len(summary.steps.kinds) > 1 and summary.options.by == "label" and not summary.mean_of
        self._mostly = {pattern.pattern: category_mix(pattern, 1) for pattern in summary.blocks if summary.view.auto}
        self._step_kinds = {pattern.pattern: pattern.step_kind for pattern in summary.blocks if tells_kinds}
        self._inverted = GROUPINGS[summary.options.by].inverted
        self._by_kernel = summary.options.by == "kernel"
        self._short = KernelNames(names + [row.path[0] for row in rows[1:] if self._by_kernel])

    def lines(self, columns: list[TableColumn]) -> list[Row]:
        if self._view.flat:
            return list(self._flat(columns))
        counts = {path: len(rows) for path, rows in children(self._summary.labels).items()}
        return list(self._tree(self._rows[ROOT], 0, columns, counts))

    def _kernels_to_show(self, unasked: int) -> dict[Path, Sequence[KernelRow]]:
        view, asked = self._view, self._summary.options.kernels
        # Unasked, a trace without labels lists its kernels. Those in a block are named by their positions.
        rows = [row for row in self._rows if row.kernels and (asked or proven(row.path) == row.path)]
        if view.all_rows:
            return {row.path: row.kernels or () for row in rows}
        is_aside = not asked and (self._summary.blocks or len(self._rows) > 1) and view.auto
        each = view.top or (unasked if is_aside else _KERNELS)
        largest = heapq.nlargest(
            max(_ALL_KERNELS, each), ((k.time_ns, row.path, k.name) for row in rows for k in (row.kernels or ())[:each])
        )
        kept = {(path, name) for _, path, name in largest}
        return {row.path: [k for k in (row.kernels or ())[:each] if (row.path, k.name) in kept] for row in rows}

    def _tree(self, row: LabelRow, depth: int, columns: list[TableColumn], counts: dict[Path, int]) -> Iterator[Row]:
        first = max(len(row.path) - 1, 0)
        while is_link(self._summary, row, self._below[row.path]):
            (row,) = self._below[row.path]
        path, shown = self._shown(row.path), self._below[row.path]
        yield self._label(row, first, columns)._replace(depth=depth, full_name=join(path) + self._suffix(row))
        for child in shown:
            yield from self._tree(child, depth + 1, columns, counts)

        def hung(line: Row, under: Path = path) -> Row:
            return line._replace(depth=depth + 1 + len(under) - len(path), full_name=join((*under, line.name)))

        if shown and row.events - row.self_events > sum(child.events for child in shown):
            name = "… others" if self._view.cuts else f"… {counts[row.path] - len(shown):,} more"
            time = row.time_ns - row.self_ns - sum(child.time_ns for child in shown)
            yield hung(_part(KernelRow(name, 0, time), columns, "dim"))
        kernels = list(self._kernel_lines(row, columns))
        if not path and row.self_events:
            unlabelled = self._unlabelled(columns)
            yield from [hung(unlabelled)] if kernels or any(unlabelled.cells) else []
        yield from (hung(line, path or (NO_LABEL,)) for line in kernels)

    def _flat(self, columns: list[TableColumn]) -> Iterator[Row]:
        root, *rows = self._rows
        by_label = self._summary.options.by == "label"
        named = ShortPathNamer(self._shown(row.path) for row in rows) if by_label else join
        yield self._label(root, 0, columns)
        for row in rows:
            yield Row(named(self._shown(row.path)) + self._suffix(row), _cells(row, columns))
            yield from self._kernel_lines(row, columns)
        if root.self_events:
            yield self._unlabelled(columns)
            yield from self._kernel_lines(root, columns)

    def _unlabelled(self, columns: list[TableColumn]) -> Row:
        root, *rows = self._summary.labels
        top = [row for row in rows if len(row.path) == 1]

        def cell(column: TableColumn) -> str:
            if column.additive and root.self_events + sum(row.events for row in top) == root.events:
                own = column.additive(root) - sum(map(column.additive, top))
                return duration(own) if own else "-"
            return column.of_part(KernelRow(NO_LABEL, 0, root.self_ns))

        return Row(NO_LABEL, tuple(map(cell, columns)), style="dim")

    def _shown(self, path: Path) -> Path:
        """With a kernel's or a file's short name, and with no star in a name that stands for only one."""
        parts = unfold_sole(path, self._summary.sole_names)
        if path and self._summary.options.by == "source":
            return (_LIBRARY_FOLDER.sub("", parts[0]), *parts[1:])
        return (self._short[path[0]][0], *parts[1:]) if self._by_kernel and path else parts

    def _suffix(self, row: LabelRow) -> str:
        if not row.path or self._inverted:
            return ""
        is_folded = stands_for_several(row) and row.path not in self._summary.sole_names
        pattern = pattern_of(row.path[-1]) or ""
        kind, mostly = self._step_kinds.get(pattern), self._mostly.get(pattern)
        suffix = (f" ×{row.instances}" if is_folded else "") + (f" in {kind} steps" if kind else "")
        return suffix + (f", {mostly}" if mostly else "")

    def _label(self, row: LabelRow, first: int, columns: list[TableColumn]) -> Row:
        """The line shows the row's path from the part `first` on: several parts, for a chain of labels."""
        if not row.path:
            return Row("(all)", _cells(row, columns), style="bold")
        head, *rest = self._shown(row.path)[first:]
        heads = self._short[row.path[0]] if self._by_kernel and not first else [head]
        forms = [(each, *rest) for each in heads]
        for kept in range(len(rest) - 1, 0, -1):
            forms.append((head, *rest[:kept], "…") if self._inverted else (head, "…", *rest[-kept:]))
        if rest:
            # The first part tells the row from its siblings, but a count of instances belongs to the last.
            forms.append(("…", rest[-1]) if self._suffix(row) else (head, "…"))
        name, *shorter = ("/".join(parts) + self._suffix(row) for parts in forms)
        return Row(name, _cells(row, columns), shorter_names=tuple(shorter))

    def _kernel_lines(self, row: LabelRow, columns: list[TableColumn]) -> Iterator[Row]:
        shown = self._kernels.get(row.path, ())
        if not any(column.of_part(kernel) for column in columns for kernel in shown):
            return
        for kernel in shown:
            name, *shorter = self._short[kernel.name]
            yield _part(kernel, columns, "cyan")._replace(name=name, depth=1, shorter_names=tuple(shorter))
        if events := row.self_events - sum(kernel.events for kernel in shown):
            rest = KernelRow("… other kernels", events, row.self_ns - sum(kernel.time_ns for kernel in shown))
            yield _part(rest, columns, "dim")._replace(depth=1)


def _cells(row: LabelRow, columns: list[TableColumn]) -> tuple[str, ...]:
    return tuple(column.of_label(row) for column in columns)


def _part(figures: KernelRow, columns: list[TableColumn], style: Style) -> Row:
    return Row(figures.name, tuple(column.of_part(figures) for column in columns), style=style)
