"""A summary's tree as the page's flame graph and table need it: a list for each figure, with an item for each row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from trace_tools.analyse.metrics import FIELDS, LabelRow
from trace_tools.analyse.metrics.base import TableColumn
from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.results import OverRanks
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_path
from trace_tools.model.kernel_names import distinct_short_names
from trace_tools.model.paths import ROOT, Path
from trace_tools.render.label_columns import views
from trace_tools.render.report.page import Json, packed, with_commands
from trace_tools.render.side_tables import outlier_matters
from trace_tools.render.summary import qualifiers
from trace_tools.util.arrays import Interner
from trace_tools.util.words import NO_LABEL, duration

#: A kernel's name is kept whole up to this length.
_LONGEST_NAME = 20_000
#: The figures that are not a label's own plus its children's, so that they are not known for what has no label.
_NOT_SUMS = ("busy_ns", "exposed_ns", "exposed_comm_ns", "calls")


class KernelList:
    """Numbers the kernels of a page, so that each long name is in it once."""

    def __init__(self, names: Iterable[str]) -> None:
        self.number: Interner[str] = Interner()
        self.number.numbers(names)
        self.short = distinct_short_names(self.number, width=72)

    def data(self) -> list[tuple[str, str]]:
        return [(self.short[name], name[:_LONGEST_NAME]) for name in self.number]


def outline(paths: Sequence[Path], by: str, kernels: KernelList, sole_names: Mapping[Path, str]) -> Json:
    """Each row's name and parent. The root comes first, and a parent before its children."""
    place = {path: row for row, path in enumerate(paths)}

    def name(path: Path) -> str:
        if by == "kernel" and len(path) == 1:
            return kernels.short.get(path[0], path[0])
        return sole_names.get(path, path[-1]) if path else "(all)"

    parents = packed(place[path[:-1]] if path else -1 for path in paths)
    return {"by": by, "name": list(map(name, paths)), "parent": parents}


class PageTree:
    """One grouping, folded or not, for one step or for the whole trace."""

    def __init__(self, whole: SummaryData, shown: SummaryData) -> None:
        """`shown` is `whole` or its `per_step`."""
        self.whole, self.shown, self.by, self.fold = whole, shown, shown.options.by, shown.options.fold
        self.basis = f"per {whole.steps.noun()}" if shown.mean_of else "in the whole trace"
        self.rows = _with_unlabelled(shown.labels)
        self.place = {row.path: number for number, row in enumerate(self.rows)}
        self.column_sets = list(_column_sets(shown, self.basis))

    def view(self, row: int, columns: str = "time", cell: str = "") -> Json:
        """The view in which a row is selected, and its figure under the heading `cell` is marked."""
        return {"by": self.by, "basis": self.basis, "fold": self.fold, "row": row, "columns": columns, "cell": cell}


class PageTrees:
    """The trees of a report: those per step before those of the whole trace, and folded ones before the others."""

    def __init__(self, report: ReportData) -> None:
        self.trees = [PageTree(whole, whole.per_step) for whole in report.trees.values() if whole.per_step]
        self.trees += [PageTree(whole, whole) for whole in report.trees.values() if not _is_one_step(whole)]
        self.kernels = KernelList(row.path[0] for row in report.trees["kernel", True].labels if len(row.path) == 1)

    def find(self, path: Path, by: str = "label") -> Iterator[tuple[PageTree, int]]:
        """The trees that have a path, with its row. Those that have it only folded come last."""
        for wanted in dict.fromkeys((path, fold_path(path))):
            yield from ((tree, tree.place[wanted]) for tree in self.trees if tree.by == by and wanted in tree.place)

    def view_of(self, path: Path, by: str = "label", columns: str = "time", cell: str = "") -> Json | None:
        return next((tree.view(row, columns, cell) for tree, row in self.find(path, by)), None)

    def instance_view(self, path: Path, like: PageTree) -> Json | None:
        """Marks the time per call of one instance of a folded label, over the same steps as in the tree `like`."""
        found = ((tree, row) for tree, row in self.find(path, like.by) if tree.basis == like.basis and not tree.fold)
        return next((tree.view(row, cell="Per call") for tree, row in found), None)

    def data(self) -> list[Json]:
        return list(map(self._data, self.trees))

    def _data(self, tree: PageTree) -> Json:
        rows, number = tree.rows, self.kernels.number
        kernels = [[(number[k.name], k.events, k.time_ns) for k in row.kernels or ()] for row in rows]
        own = [row.self_ns for row in rows]
        if len(rows) > len(tree.shown.labels):
            kernels[ROOT], own[ROOT] = [], 0
        odd = (place for place, row in enumerate(rows) if row.outlier and outlier_matters(row, rows[ROOT].time_ns))
        notes = " ".join(qualifiers(tree.whole, tree.shown, tree.shown.labels))
        data = outline([row.path for row in rows], tree.by, self.kernels, tree.shown.sole_names) | {
            "basis": tree.basis,
            "mean_of": tree.shown.mean_of or 1,
            "fold": tree.fold,
            "caption": f"Width is summed kernel time {tree.basis}{_over_ranks(tree.shown)}.",
            "notes": with_commands(notes.replace("--by step", "grouping by step")),
            "time_ns": packed(row.time_ns for row in rows),
            "self_ns": packed(own),
            "kernels": packed(kernels),
            "instances": packed(row.instances or 0 for row in rows),
            "remarks": {place: self._stands_out(tree, rows[place]) for place in odd},
            "column_sets": [each.data(rows) for each in tree.column_sets],
        }
        for twin in self.trees:
            if twin.fold and not tree.fold and (twin.by, twin.basis) == (tree.by, tree.basis):
                data["folded_row"] = packed(twin.place.get(fold_path(row.path), ROOT) for row in rows)
        return data

    def _stands_out(self, tree: PageTree, row: LabelRow) -> Json:
        odd = row.outlier
        assert odd
        name = "/".join(part for part, folded in zip(odd.path, row.path, strict=True) if part != folded)
        text = f"{name} stands out: {duration(odd.call_ns)} per call, the others {duration(odd.others_ns)}."
        return {"text": text, "style": "red", "view": self.instance_view(odd.path, tree)}


def _is_one_step(whole: SummaryData) -> bool:
    """Then the tree of the whole trace would repeat the one per step."""
    step = whole.per_step
    return step is not None and step.mean_of == 1 and step.labels[ROOT].events == whole.labels[ROOT].events


def _over_ranks(shown: SummaryData) -> str:
    if not shown.ranks:
        return ""
    return ", as the mean over ranks" if shown.mean_of else ", added up over ranks"


def _with_unlabelled(rows: Sequence[LabelRow]) -> Sequence[LabelRow]:
    """Adds a last row for the events that have no label, so that the rows at the top add up to the whole."""
    root, top = rows[ROOT], [row for row in rows if len(row.path) == 1]
    if not (top and root.self_events) or any(row.path == (NO_LABEL,) for row in top):
        return rows

    def rest(whole: Any, parts: Iterable[Any], field: str) -> Any:
        if field in _NOT_SUMS or getattr(whole, field) is None:
            return None
        return max(getattr(whole, field) - sum(getattr(part, field) for part in parts), 0)

    figures = (getattr(root, field) if field.startswith("self_") else rest(root, top, field) for field in FIELDS)
    ranks = None
    if root.ranks:
        work, comm = (rest(root.ranks, [row.ranks for row in top], field) for field in ("mean_ns", "comm_ns"))
        ranks = OverRanks(mean_ns=work, min_ns=0, max_ns=0, comm_ns=comm, straggler=None, excess_ns=0)
    return [*rows, LabelRow((NO_LABEL,), *figures, kernels=root.kernels, ranks=ranks)]


class ColumnSet(NamedTuple):
    """The table that the terminal prints under one flag, with the same cells and the same caption."""

    key: str
    title: str
    flat: bool
    caption: str
    columns: list[TableColumn]

    def data(self, rows: Sequence[LabelRow]) -> Json:
        return self._asdict() | {"columns": [_column_data(column, rows) for column in self.columns]}


def _column_data(column: TableColumn, rows: Sequence[LabelRow]) -> Json:
    values = packed(map(column.value, rows)) if column.value else None
    return {"heading": column.heading, "cells": packed(map(column.of_label, rows)), "values": values}


def _column_sets(shown: SummaryData, basis: str) -> Iterator[ColumnSet]:
    # `kernels` keeps the table of ranks from taking the plain one's place, and `fold` adds the time per call.
    plain = shown.options._replace(per_step=False, roofline=False, kernels=True, fold=True)
    sums = f"Figures are {basis}{_over_ranks(shown)}. "

    def table(key: str, title: str, view: ViewOptions, lead: str = sums, **flags: Any) -> ColumnSet:
        (found,) = views(replace(shown, options=plain._replace(**flags), view=view), shown.labels)
        caption = found.caption or "Time is summed over all kernels of a label."
        caption += " Self and Share leave out the labels below it." * view.flat
        return ColumnSet(key, title, view.flat, lead + with_commands(caption.removesuffix(".") + "."), found.columns)

    yield table("time", "Time", ViewOptions())
    yield table("time", "Time", ViewOptions(flat=True))
    if shown.ranks:
        yield table("ranks", "Over ranks", ViewOptions(), lead="", kernels=False)
    if shown.steps.unit != "trace" and not shown.mean_of:
        yield table("steps", "Spread over steps", ViewOptions(), lead="", per_step=True)
    yield table("idle", "Idle time", ViewOptions(idle=True))
    yield table("critical", "Critical path", ViewOptions(critical=True))
    if shown.labels[ROOT].modelled_ns or shown.labels[ROOT].comm_bytes:
        yield table("roofline", "Roofline", ViewOptions(), roofline=True)
