"""The columns of the label tree: a set for each question."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from trace_tools.analyse.metrics import FIELDS, LabelRow, metrics_of_the_table
from trace_tools.analyse.metrics.base import TableColumn, ratio
from trace_tools.analyse.results import Spread
from trace_tools.analyse.summary import SummaryData
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.paths import ROOT
from trace_tools.render.largest import TRIFLE
from trace_tools.util.words import amount, counted, duration, share

T = TypeVar("T")


class View(NamedTuple):
    caption: str
    columns: list[TableColumn]
    dispensable: tuple[str, ...] = ()


_TIME = TableColumn(
    "",
    "Time",
    lambda row: duration(row.time_ns),
    of_part=lambda part: duration(part.time_ns),
    value=lambda row: row.time_ns,
)
_CALLS = TableColumn(
    "",
    "Calls",
    lambda row: amount(row.calls) if row.path and row.calls else "",
    of_part=lambda part: amount(part.events) if part.events else "",
    value=lambda row: row.calls or None,
)
_PER_CALL = TableColumn(
    "",
    "Per call",
    lambda row: duration(row.time_ns / row.calls) if row.path and row.calls else "",
    of_part=lambda part: duration(part.time_ns / part.events) if part.events else "",
    value=ratio("time_ns", "calls"),
)


_SUMS = frozenset(FIELDS)


class _PerStep:
    """A label's or a kernel's row, with each sum divided by the number of steps that it was taken over."""

    def __init__(self, row: object, steps: int) -> None:
        self._row, self._steps = row, steps

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._row, name)
        return value / self._steps if value and name in _SUMS else value


def views(summary: SummaryData, rows: Sequence[LabelRow]) -> list[View]:
    """The views that were asked for, else the plain one. `rows` are those that are shown."""
    if not summary.mean_of:
        return _views(summary, rows)
    steps = summary.mean_of

    def per_step(cell: Callable[[Any], T]) -> Callable[[Any], T]:
        return lambda row: cell(_PerStep(row, steps))

    def divided(column: TableColumn) -> TableColumn:
        return column._replace(
            of_label=per_step(column.of_label),
            of_part=per_step(column.of_part),
            additive=column.additive and per_step(column.additive),
            value=column.value and per_step(column.value),
        )

    found = _views(summary, [_PerStep(row, steps) for row in rows])
    return [view._replace(columns=list(map(divided, view.columns))) for view in found]


def _views(summary: SummaryData, rows: Sequence[Any]) -> list[View]:
    options = summary.options
    of_metrics: dict[str, list[TableColumn]] = {}
    for metric in metrics_of_the_table(options):
        for column in metric.columns(rows, summary.facts.get(metric.option or "")):
            of_metrics.setdefault(column.view, []).append(column)
    plain = of_metrics.pop("", [])
    lead = [_TIME, _PER_CALL] if options.by == "shape" else [_TIME]
    asked = [
        *([_per_step(summary)] if options.per_step else []),
        *([_per_replay()] if options.per_replay else []),
        *(
            View(" ".join(filter(None, (column.meaning for column in columns))), [*lead, *columns])
            for option, columns in of_metrics.items()
            if getattr(summary.view, option, False) or getattr(options, option, False)
        ),
    ]
    return asked or [_ranks(summary, rows) if summary.ranks and not options.kernels else _plain(summary, rows, plain)]


def _plain(summary: SummaryData, rows: Sequence[LabelRow], of_metrics: list[TableColumn]) -> View:
    root, flat = rows[ROOT], summary.view.flat
    portion = _share(root, of_self=flat)
    if flat:
        own = _TIME._replace(
            heading="Self",
            of_label=lambda row: duration(row.self_ns if row.path else row.time_ns),
            value=lambda row: row.self_ns,
        )
        columns = [own, portion, TableColumn("", "Total", _TIME.of_label, value=_TIME.value)]
    else:
        own = TableColumn(
            "",
            "Self",
            lambda row: duration(row.self_ns) if row.path and row.self_events else "-",
            value=lambda row: row.self_ns,
        )
        says_more = any(0 < row.self_ns < row.time_ns for row in rows[1:])
        columns = [_TIME, portion, own] if says_more or not summary.view.auto else [_TIME, portion]
    if not (summary.view.auto or summary.options.fold):
        return View("", [*columns, *of_metrics, _CALLS])
    # In a flat list, Self is what the rows are ranked by.
    dispensable = ("Calls", "Total" if flat else "Self") if summary.view.auto else ()
    return View("", [*columns, *of_metrics, _PER_CALL, _CALLS], dispensable)


def _share(root: LabelRow, of_self: bool) -> TableColumn:
    return TableColumn(
        "",
        "Share",
        lambda row: share(row.self_ns if of_self and row.path else row.time_ns, root.time_ns),
        of_part=lambda part: share(part.time_ns, root.time_ns),
        value=lambda row: row.self_ns if of_self else row.time_ns,
    )


def _spread(field: str) -> list[TableColumn]:
    def column(heading: str, figure: str) -> TableColumn:
        def value(row: Any) -> int | None:
            return getattr(getattr(row, field), figure, None)

        def cell(row: Any, missing: str) -> str:
            if not (found := getattr(row, field)):
                return missing
            return slowest(found) if figure == "slowest" else duration(getattr(found, figure))

        return TableColumn(field, heading, lambda row: cell(row, "-"), of_part=lambda part: cell(part, ""), value=value)

    times = [column(heading, f"{heading.lower()}_ns") for heading in ("Mean", "Median", "p95", "Min", "Max")]
    return [*times, column("Max at", "slowest")]


def slowest(spread: Spread) -> str:
    return f"#{spread.slowest}" if spread.slowest_rank is None else f"r{spread.slowest_rank} #{spread.slowest}"


def _per_step(summary: SummaryData) -> View:
    steps = summary.steps
    noun = steps.noun(steps)
    caption = f"Summed kernel time per {noun}, over {counted(steps.count, 'whole ' + noun)}"
    if noun != "step":
        caption += " (no ProfilerStep was found: see --step-label)"
    return View(caption, _spread("per_step"))


def _per_replay() -> View:
    return View("Summed kernel time per replay, over the whole replays that hold the label", _spread("per_replay"))


def _ranks(summary: SummaryData, rows: Sequence[LabelRow]) -> View:
    def time(heading: str, field: str) -> TableColumn:
        value = operator.attrgetter(f"ranks.{field}")
        return TableColumn("", heading, lambda row: duration(ns) if (ns := value(row)) else "-", value=value)

    def straggler(row: LabelRow) -> str:
        if not row.ranks or row.ranks.straggler is None or row.ranks.excess_ns < least_excess:
            return ""
        return f"rank {row.ranks.straggler} (+{row.ranks.excess_ns / (row.ranks.max_ns - row.ranks.excess_ns):.0%})"

    whole = summary.labels[ROOT].ranks
    assert summary.ranks and whole
    # A microsecond more in a step of milliseconds names no rank on the first screen.
    least_excess = TRIFLE * (whole.mean_ns + whole.comm_ns) if summary.view.auto else 0
    columns = [
        _share(rows[ROOT], of_self=False),
        time("Mean", "mean_ns"),
        time("Min", "min_ns"),
        time("Max", "max_ns"),
    ]
    noun = summary.steps.noun() if summary.mean_of else unit_noun(summary.ranks.unit)
    per = "" if noun == "trace" else f" per {noun}"
    caption = f"Summed kernel time{per}, over {counted(len(summary.ranks.files), 'rank')}"
    if whole.comm_ns:
        columns.append(time("Comm", "comm_ns"))
        caption += ". Only Share and Comm hold communication."
    if not summary.view.auto or any(map(straggler, rows)):
        columns.append(TableColumn("", "Straggler", straggler))
    return View(caption, columns, ("Min",) * summary.view.auto)
