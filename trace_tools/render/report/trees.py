"""A summary's tree as the page's flame graph and table need it: a list for each figure, with an item for each row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trace_tools.analyse.metrics import FIELDS, LabelRow
from trace_tools.analyse.metrics.base import TableColumn
from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.report import ReportData, TreeKey
from trace_tools.analyse.results import OverRanks
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_path
from trace_tools.model.kernel_names import distinct_short_names
from trace_tools.model.paths import ROOT, Path
from trace_tools.render.label_columns import views
from trace_tools.render.report.page import Finished, Json, with_commands
from trace_tools.render.side_tables import outlier_matters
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

    parents = Finished(place[path[:-1]] if path else -1 for path in paths)
    return {"by": by, "name": list(map(name, paths)), "parent": parents}


class PageTrees:
    """The trees of a report, and the views that lead to their rows."""

    def __init__(self, report: ReportData) -> None:
        self._summaries = report.trees
        self._rows = {key: _with_unlabelled(summary.labels) for key, summary in report.trees.items()}
        self._places = {key: {row.path: n for n, row in enumerate(rows)} for key, rows in self._rows.items()}
        self.kernels = KernelList(row.path[0] for row in self._rows["kernel", True] if len(row.path) == 1)
        self.data = {key: self._tree(key) for key in report.trees}

    def find(self, path: Path, by: str = "label") -> tuple[TreeKey, int] | None:
        """The tree and the row of a path. The tree is folded unless the path names one instance."""
        keys = sorted((key for key in self._places if key[0] == by), key=lambda key: not key[1])
        tries = [*((key, path) for key in keys), *((key, fold_path(path)) for key in keys)]
        return next(((key, self._places[key][each]) for key, each in tries if each in self._places[key]), None)

    def view_of(self, path: Path, by: str = "label", columns: str = "time", cell: str = "") -> Json | None:
        """The view in which the row of `path` is selected, and its figure under the heading `cell` is marked."""
        if not (found := self.find(path, by)):
            return None
        (_, fold), row = found
        return {"by": by, "fold": fold, "row": row, "columns": columns, "cell": cell}

    def _tree(self, key: TreeKey) -> Json:
        (by, fold), summary, rows = key, self._summaries[key], self._rows[key]
        number = self.kernels.number
        kernels = Finished([(number[k.name], k.events, k.time_ns) for k in row.kernels or ()] for row in rows)
        own = Finished(row.self_ns for row in rows)
        if len(rows) > len(summary.labels):
            kernels[ROOT], own[ROOT] = [], 0
        tree = outline([row.path for row in rows], by, self.kernels, summary.sole_names) | {
            "basis": "in all",
            "fold": fold,
            "caption": f"Width is kernel time, summed over {'all steps and ranks' if summary.ranks else 'the trace'}.",
            "time_ns": Finished(row.time_ns for row in rows),
            "self_ns": own,
            "kernels": kernels,
            "instances": Finished(row.instances or 0 for row in rows),
            "remarks": {
                n: self._stands_out(row, by) for n, row in enumerate(rows) if outlier_matters(row, rows[ROOT].time_ns)
            },
            "column_sets": list(_column_sets(summary, rows)),
        }
        if not fold and (folded := self._places.get((by, True))):
            tree["folded_row"] = Finished(folded.get(fold_path(row.path), ROOT) for row in rows)
        return tree

    def _stands_out(self, row: LabelRow, by: str) -> Json:
        odd = row.outlier
        assert odd
        name = "/".join(part for part, folded in zip(odd.path, row.path, strict=True) if part != folded)
        text = f"{name} stands out: {duration(odd.call_ns)} per call, the others {duration(odd.others_ns)}."
        view = self.view_of(odd.path, by, cell="Per call") if (by, False) in self._places else None
        return {"text": text, "style": "red", "view": view}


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


def _column_sets(summary: SummaryData, rows: Sequence[LabelRow]) -> Iterator[Json]:
    """Each is the table that the terminal prints under one flag, with the same cells and the same caption."""
    # `kernels` keeps the table of ranks from taking the plain one's place, and `fold` adds the time per call.
    plain = replace(summary.options, per_step=False, roofline=False, kernels=True, fold=True)

    def column(of: TableColumn) -> Json:
        values = Finished(map(of.value, rows)) if of.value else None
        return {"heading": of.heading, "cells": Finished(map(of.of_label, rows)), "values": values}

    def table(key: str, title: str, view: ViewOptions, **flags: Any) -> Json:
        (shown,) = views(replace(summary, options=replace(plain, **flags), view=view), summary.labels)
        caption = shown.caption or "Time is summed over all kernels of the label, in the whole trace."
        caption += " Self and Share leave out the labels below it." * view.flat
        return {
            "key": key,
            "title": title,
            "flat": view.flat,
            "caption": with_commands(caption.removesuffix(".") + "."),
            "columns": list(map(column, shown.columns)),
        }

    if summary.ranks:
        yield table("ranks", "Over ranks", ViewOptions(), kernels=False)
    yield table("time", "Time", ViewOptions())
    yield table("time", "Time", ViewOptions(flat=True))
    if summary.steps.unit != "trace":
        yield table("steps", "Spread over steps", ViewOptions(), per_step=True)
    yield table("idle", "Idle time", ViewOptions(idle=True))
    yield table("critical", "Critical path", ViewOptions(critical=True))
    if rows[ROOT].modelled_ns or rows[ROOT].comm_bytes:
        yield table("roofline", "Roofline", ViewOptions(), roofline=True)
