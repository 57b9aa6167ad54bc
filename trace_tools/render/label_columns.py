"""The columns of the label tree: a set for each question."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..analyse.results import KernelRow, LabelRow, Spread
from ..analyse.summary import Summary
from ..model.paths import ROOT
from ..util.words import counted, duration, share


class Column(NamedTuple):
    heading: str
    of_label: Callable[[LabelRow], str]
    #: For a row that has only a count and a time: a kernel, or what is left over.
    of_part: Callable[[KernelRow], str] = lambda part: ""


class View(NamedTuple):
    caption: str
    columns: list[Column]


def views(summary: Summary, rows: Sequence[LabelRow]) -> list[View]:
    """The views that were asked for, else the plain one. `rows` are those that are shown."""
    question, shape = summary._question, summary._shape
    asked = [
        *([_per_step(summary)] if question.per_step else []),
        *([_per_replay()] if question.per_replay else []),
        *([_idle()] if shape.idle else []),
        *([_critical(rows[ROOT])] if shape.critical else []),
    ]
    return asked or [_ranks(summary) if summary.ranks and not question.kernels else _plain(summary, rows)]


def _time(heading: str, field: str) -> Column:
    return Column(heading, lambda row: duration(value) if (value := getattr(row, field)) else "-")


_TIME = Column("Time", lambda row: duration(row.time_ns), lambda part: duration(part.time_ns))


def _plain(summary: Summary, rows: Sequence[LabelRow]) -> View:
    root, flat = rows[ROOT], summary._shape.flat
    portion = Column(
        "Share",
        lambda row: share(row.self_ns if flat and row.path else row.time_ns, root.time_ns),
        lambda part: share(part.time_ns, root.time_ns),
    )
    if flat:
        own = Column("Self", lambda row: duration(row.self_ns if row.path else row.time_ns), _TIME.of_part)
        columns = [own, portion, Column("Total", _TIME.of_label)]
    else:
        columns = [_TIME, portion, Column("Self", lambda r: duration(r.self_ns) if r.path and r.self_events else "-")]
    if root.backward_ns:
        forward = Column("Fwd", lambda row: duration(ns) if (ns := row.time_ns - row.backward_ns) else "-")
        columns += [forward, _time("Bwd", "backward_ns")]
    # Kernels of one stream often overlap by a few nanoseconds, which is not worth a column.
    if any(row.busy_ns < 0.99 * row.time_ns for row in rows):
        columns.append(_time("Busy", "busy_ns"))
    calls = Column(
        "Calls", lambda r: f"{r.calls:,}" if r.path and r.calls else "", lambda p: f"{p.events:,}" if p.events else ""
    )
    return View("", [*columns, calls])


def _spread(field: str) -> list[Column]:
    def column(heading: str, text: Callable[[Spread], str]) -> Column:
        return Column(heading, lambda row: text(found) if (found := getattr(row, field)) else "-")

    return [
        column("Mean", lambda spread: duration(spread.mean_ns)),
        column("Median", lambda spread: duration(spread.median_ns)),
        column("p95", lambda spread: duration(spread.p95_ns)),
        column("Min", lambda spread: duration(spread.min_ns)),
        column("Max", lambda spread: duration(spread.max_ns)),
        column("Slowest", slowest),
    ]


def slowest(spread: Spread) -> str:
    return f"#{spread.slowest}" if spread.slowest_rank is None else f"r{spread.slowest_rank} #{spread.slowest}"


def _per_step(summary: Summary) -> View:
    steps = summary.steps
    caption = f"GPU time per {steps.unit}, over {counted(steps.count, 'whole ' + steps.unit)}"
    if steps.unit != "step":
        caption += " (no ProfilerStep was found: see --step-label)"
    return View(caption, _spread("per_step"))


def _per_replay() -> View:
    return View("GPU time per replay, over the whole replays that hold the label", _spread("per_replay"))


def _idle() -> View:
    outside = Column("Eager", lambda row: share(row.outside_graph_ns, row.time_ns) if row.outside_graph_ns else "-")
    columns = [_TIME, _time("Busy", "busy_ns"), _time("Exposed", "exposed_ns"), _time("Gaps", "gap_ns"), outside]
    caption = "Exposed: nothing else ran. Gaps: inside replays. Eager: share outside graphs."
    return View(caption, columns)


def _critical(root: LabelRow) -> View:
    def critical(row: LabelRow) -> str:
        known = duration(row.critical_ns) if row.critical_ns else ""
        return known + "?" if row.critical_unknown_ns else known or "-"

    columns = [_TIME, Column("Critical", critical)]
    caption = "Critical: on a replay's longest chain of dependencies."
    if root.critical_unknown_ns:
        caption += f" ?: dependencies are unknown for {duration(root.critical_unknown_ns)} of replays, left out here."
    if root.comm_ns:
        columns += [_time("Comm", "comm_ns"), _time("Unhidden", "exposed_comm_ns")]
        caption += " Unhidden: communication while no other kernel ran."
    tiny = Column("Tiny", lambda row: f"{row.tiny_events:,}" if row.tiny_events else "-")
    return View(caption + " Tiny: kernels under 5 µs.", [*columns, tiny, _time("In tiny", "tiny_ns")])


def _ranks(summary: Summary) -> View:
    def time(heading: str, field: str) -> Column:
        return Column(heading, lambda row: duration(value) if (value := getattr(row.ranks, field)) else "-")

    def straggler(row: LabelRow) -> str:
        if not row.ranks or row.ranks.straggler is None:
            return ""
        return f"{row.ranks.straggler} (+{row.ranks.excess_ns / (row.ranks.max_ns - row.ranks.excess_ns):.0%})"

    assert summary.ranks
    columns = [time("Mean", "mean_ns"), time("Min", "min_ns"), time("Max", "max_ns")]
    caption = f"GPU time per {summary.ranks.unit} over {counted(len(summary.ranks.files), 'rank')}"
    if summary.labels[ROOT].comm_ns:
        columns.append(time("Comm", "comm_ns"))
        caption += ". Communication, which includes waiting, is only in Comm."
    return View(caption, [*columns, Column("Straggler", straggler)])
