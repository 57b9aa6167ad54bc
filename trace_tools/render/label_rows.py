"""The lines of the table of labels, as a tree or as a list."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..analyse.metrics import LabelRow
from ..analyse.metrics.base import TableColumn
from ..analyse.results import KernelRow
from ..analyse.sort_filter import children
from ..analyse.summary import SummaryData
from ..model.blocks import proven
from ..model.kernel_names import distinct_short_names
from ..model.paths import ROOT, Path, join
from ..util.words import NO_LABEL, ShortPathNamer
from .document import Row, Style
from .largest import is_link

#: The most kernels under one label, and in the whole table. The first screen has fewer if they were not asked for.
_KERNELS, _ALL_KERNELS, _UNASKED = 10, 60, 5


class LabelLines:
    """`rows` are those that the table shows."""

    def __init__(self, summary: SummaryData, rows: Sequence[LabelRow]) -> None:
        self._summary, self._view, self._rows = summary, summary._view, rows
        self._below = children(rows)
        self._kernels = self._kernels_to_show()
        names = [kernel.name for kernels in self._kernels.values() for kernel in kernels]
        self._by_kernel = summary._options.by == "kernel"
        self._short = distinct_short_names(names + [row.path[0] for row in rows[1:] if self._by_kernel])

    def lines(self, columns: list[TableColumn]) -> list[Row]:
        if self._view.flat:
            return list(self._flat(columns))
        counts = {path: len(rows) for path, rows in children(self._summary.labels).items()}
        return list(self._tree(self._rows[ROOT], 0, columns, counts))

    def _kernels_to_show(self) -> dict[Path, Sequence[KernelRow]]:
        view, asked = self._view, self._summary._options.kernels
        # Unasked, a trace without labels lists its kernels. Those in a block are named by their positions.
        rows = [row for row in self._rows if row.kernels and (asked or proven(row.path) == row.path)]
        if view.all_rows:
            return {row.path: row.kernels or () for row in rows}
        each = view.top or (_UNASKED if self._summary.blocks and not asked else _KERNELS)
        largest = heapq.nlargest(
            max(_ALL_KERNELS, each), ((k.time_ns, row.path, k.name) for row in rows for k in (row.kernels or ())[:each])
        )
        kept = {(path, name) for _, path, name in largest}
        return {row.path: [k for k in (row.kernels or ())[:each] if (row.path, k.name) in kept] for row in rows}

    def _tree(self, row: LabelRow, depth: int, columns: list[TableColumn], counts: dict[Path, int]) -> Iterator[Row]:
        first = max(len(row.path) - 1, 0)
        while self._view.auto and is_link(row, self._below[row.path]):
            (row,) = self._below[row.path]
        path, shown = self._shown(row.path), self._below[row.path]
        yield self._label(row, path[first:], columns)._replace(depth=depth, full_name=join(path) + _times(row))
        for child in shown:
            yield from self._tree(child, depth + 1, columns, counts)

        def part(figures: KernelRow, style: Style, under: Path = path) -> Row:
            line = _part(figures, columns, style)
            return line._replace(depth=depth + 1 + len(under) - len(path), full_name=join((*under, figures.name)))

        has_time = any(column.of_part(KernelRow("", 1, 1)) for column in columns)
        if shown and row.events - row.self_events > sum(child.events for child in shown):
            name = "… others" if self._view.cuts else f"… {counts[row.path] - len(shown):,} more"
            yield part(KernelRow(name, 0, row.time_ns - row.self_ns - sum(child.time_ns for child in shown)), "dim")
        kernels = list(self._kernel_parts(row, columns))
        if not path and row.self_events and (has_time or kernels):
            yield part(KernelRow(NO_LABEL, 0, row.self_ns), "dim")
        yield from (part(figures, style, path or (NO_LABEL,)) for figures, style in kernels)

    def _flat(self, columns: list[TableColumn]) -> Iterator[Row]:
        root, *rows = self._rows
        named = ShortPathNamer(row.path for row in rows) if self._summary._options.by == "label" else join

        def kernels(row: LabelRow) -> Iterator[Row]:
            return (_part(figures, columns, style)._replace(depth=1) for figures, style in self._kernel_parts(row, columns))

        yield self._label(root, (), columns)
        for row in rows:
            yield self._label(row, row.path[-1:], columns)._replace(name=named(self._shown(row.path)) + _times(row))
            yield from kernels(row)
        if root.self_events:
            yield _part(KernelRow(NO_LABEL, 0, root.self_ns), columns, "dim")
            yield from kernels(root)

    def _shown(self, path: Path) -> Path:
        return (self._short[path[0]], *path[1:]) if self._by_kernel and path else path

    def _label(self, row: LabelRow, names: Path, columns: list[TableColumn]) -> Row:
        """`names` are the parts of the path that the line shows: several, for a chain of labels."""
        cells = tuple(column.of_label(row) for column in columns)
        if not names:
            return Row("(all)", cells, style="bold")
        shorter = [(*names[:1], "…", *names[kept:]) for kept in range(2, len(names))]
        shorter += [("…", names[-1])] * (len(names) > 1)
        name, *others = ("/".join(parts) + _times(row) for parts in (names, *shorter))
        return Row(name, cells, shorter_names=tuple(others))

    def _kernel_parts(self, row: LabelRow, columns: list[TableColumn]) -> Iterator[tuple[KernelRow, Style]]:
        shown = self._kernels.get(row.path, ())
        if shown and any(column.of_part(kernel) for column in columns for kernel in shown):
            yield from ((replace(kernel, name=self._short[kernel.name]), "cyan") for kernel in shown)
            if events := row.self_events - sum(kernel.events for kernel in shown):
                yield KernelRow("… other kernels", events, row.self_ns - sum(kernel.time_ns for kernel in shown)), "dim"


def _times(row: LabelRow) -> str:
    return f" ×{row.instances}" if row.instances and row.instances > 1 and "*" in row.path[-1] else ""


def _part(figures: KernelRow, columns: list[TableColumn], style: Style) -> Row:
    return Row(figures.name, tuple(column.of_part(figures) for column in columns), style=style)
