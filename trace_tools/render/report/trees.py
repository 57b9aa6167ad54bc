"""A summary's tree as the page's flame graph and table need it: a column per figure, and a row per label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.kernel_names import distinct_short_names
from trace_tools.model.paths import ROOT, Path
from trace_tools.render.label_columns import views
from trace_tools.render.report.page import Json
from trace_tools.render.side_tables import outlier_matters
from trace_tools.util.arrays import Interner
from trace_tools.util.words import duration

#: A kernel's name is kept whole up to this length.
_LONGEST_NAME = 20_000


class KernelList:
    """Numbers the kernels of a page, so that each long name is in it once."""

    def __init__(self, names: Iterable[str]) -> None:
        self.number: Interner[str] = Interner()
        self.number.numbers(names)
        self.short = distinct_short_names(self.number, width=72)

    def data(self) -> list[tuple[str, str]]:
        return [(self.short[name], name[:_LONGEST_NAME]) for name in self.number]


def outline(paths: Sequence[Path], by: str, kernels: KernelList, sole_names: dict[Path, str]) -> Json:
    """Each row's name and parent. The root comes first, and a parent before its children."""
    place = {path: row for row, path in enumerate(paths)}

    def name(path: Path) -> str:
        if by == "kernel" and len(path) == 1:
            return kernels.short.get(path[0], path[0])
        return sole_names.get(path, path[-1]) if path else "(all)"

    return {"name": list(map(name, paths)), "parent": [place[path[:-1]] if path else -1 for path in paths]}


def label_tree(summary: SummaryData, kernels: KernelList) -> Json:
    rows, options = summary.labels, summary.options
    return outline([row.path for row in rows], options.by, kernels, summary.sole_names) | {
        "by": options.by,
        "fold": options.fold,
        "time_ns": [row.time_ns for row in rows],
        "self_ns": [row.self_ns for row in rows],
        "instances": [row.instances or 0 for row in rows],
        "remark": [_stands_out(row, rows[ROOT].time_ns) for row in rows],
        "kernels": [[(kernels.number[k.name], k.events, k.time_ns) for k in row.kernels or ()] for row in rows],
        "column_sets": dict(_column_sets(summary)),
    }


def _stands_out(row: LabelRow, whole_ns: int) -> str:
    odd = row.outlier
    if not odd or not outlier_matters(row, whole_ns):
        return ""
    odd_name = "/".join(part for part, folded in zip(odd.path, row.path, strict=True) if part != folded)
    return f"{odd_name} stands out: {duration(odd.call_ns)} per call, the others {duration(odd.others_ns)}"


def _column_sets(summary: SummaryData) -> Iterator[tuple[str, Json]]:
    """Each is the table that the terminal prints under one flag, with the same cells and the same caption."""
    # `kernels` keeps the table of ranks from taking the plain one's place, and `fold` adds the time per call.
    plain = replace(summary.options, per_step=False, roofline=False, kernels=True, fold=True)

    def table(title: str, view: ViewOptions, **flags: Any) -> Json:
        (shown,) = views(replace(summary, options=replace(plain, **flags), view=view), summary.labels)
        columns = [(column.heading, list(map(column.of_label, summary.labels))) for column in shown.columns]
        caption = shown.caption or "Time is summed over all kernels of the label, in the whole trace."
        return {"title": title, "caption": caption, "columns": columns}

    if summary.ranks:
        yield "ranks", table("Over ranks", ViewOptions(), kernels=False)
    yield "time", table("Time", ViewOptions())
    yield "time-flat", table("Time", ViewOptions(flat=True))
    if summary.steps.unit != "trace":
        yield "steps", table(f"Per {summary.steps.unit}", ViewOptions(), per_step=True)
    yield "idle", table("Idle time", ViewOptions(idle=True))
    yield "critical", table("Critical path", ViewOptions(critical=True))
    if summary.labels[ROOT].modelled_ns or summary.labels[ROOT].comm_bytes:
        yield "roofline", table("Roofline", ViewOptions(), roofline=True)
