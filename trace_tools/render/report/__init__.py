"""The report: one HTML page that holds its data, style and script, and may load nothing."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
import string
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np

from trace_tools.analyse.measure import ReplayFigures
from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.kernel_names import short_name
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Interner, Ints, groups
from trace_tools.util.text import printable

from ..data import builtins
from ..summary import HOW_TO_LABEL

#: Per label, and in the whole plot.
_KERNELS, _POINTS = 12, 6000
_SCRIPTS = ("report_common.js", "report_flame.js", "report_tree.js", "report_plots.js", "report_main.js")
_FIGURES = (
    "time_ns", "self_ns", "backward_ns", "busy_ns", "exposed_ns", "gap_ns", "critical_ns", "critical_unknown_ns",
    "exposed_comm_ns", "calls", "events", "self_events",
)  # fmt: skip


def report_page(summary: SummaryData, replays: Sequence[tuple[int, ReplayFigures]]) -> str:
    def asset(name: str) -> str:
        return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")

    script = "\n".join(map(asset, _SCRIPTS))
    data = _data(summary, replays)
    return string.Template(asset("report.html")).substitute(
        title=html.escape(data["title"]),
        style=asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, no text in the data can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _data(summary: SummaryData, replays: Sequence[tuple[int, ReplayFigures]]) -> dict[str, Any]:
    files, rows = summary._files, summary.labels
    place = {row.path: index for index, row in enumerate(rows)}
    kernels: Interner[str] = Interner()

    def name(row: LabelRow) -> str:
        is_kernel = summary._options.by == "kernel" and len(row.path) == 1
        return printable(short_name(row.path[0]) if is_kernel else row.path[-1]) if row.path else "(all)"

    # A column per figure, as a key per row would make up most of the file.
    labels = {field: [getattr(row, field) for row in rows] for field in _FIGURES} | {
        "name": list(map(name, rows)),
        "parent": [place[row.path[:-1]] if row.path else -1 for row in rows],
        "step_ns": [row.per_step and row.per_step.mean_ns for row in rows],
        "p95_ns": [row.per_step and row.per_step.p95_ns for row in rows],
        "rank_min_ns": [row.ranks and row.ranks.min_ns for row in rows],
        "rank_max_ns": [row.ranks and row.ranks.max_ns for row in rows],
        "straggler": [row.ranks and row.ranks.straggler for row in rows],
        "kernels": [[(kernels[k.name], k.events, k.time_ns) for k in (row.kernels or ())[:_KERNELS]] for row in rows],
    }
    ranks = builtins(summary.ranks)
    for rank in ranks["files"] if ranks else ():
        rank["file"] = printable(os.path.basename(rank["file"]))
    return {
        "title": printable(os.path.basename(files[0])) if len(files) == 1 else f"{len(files)} traces",
        "simulated": summary.simulated and printable(summary.simulated),
        "advice": HOW_TO_LABEL if rows[ROOT].events and not summary.labelled_ns else None,
        "labelled_ns": summary.labelled_ns,
        "steps": builtins(summary.steps),
        "labels": labels,
        "kernels": [(printable(short_name(kernel)), printable(kernel[:1000])) for kernel in kernels],
        "graphs": [graph | {"name": printable(graph["name"])} for graph in builtins(summary.graphs)],
        "replays": list(_series(summary, replays)),
        "ranks": ranks,
        "findings": [printable(finding.message) for finding in summary.findings],
        "warnings": [(warning.code, printable(warning.message)) for warning in summary.warnings],
    }


def _series(summary: SummaryData, replays: Sequence[tuple[int, ReplayFigures]]) -> Iterator[dict[str, Any]]:
    """The replays of each graph on each rank."""
    place = {graph.name: index for index, graph in enumerate(summary.graphs)}
    total = sum(graph.replays for graph in summary.graphs)
    for rank, figures in replays:
        for graph, rows in groups(figures.graph):
            if total > _POINTS:
                rows = _extremes(rows, figures.duration, max(_POINTS * len(rows) // (2 * total), 1))
            yield {
                "rank": rank,
                "graph": place[figures.names[graph]],
                "number": figures.number[rows].tolist(),
                "duration": figures.duration[rows].tolist(),
                "partial": figures.partial[rows].astype(int).tolist(),
            }


def _extremes(rows: Ints, duration: Ints, buckets: int) -> Ints:
    """The shortest and the longest of each run of replays, so that thinning the plot hides no spike."""
    runs = np.array_split(rows, min(buckets, len(rows)))
    return np.unique([run[at] for run in runs for at in (duration[run].argmin(), duration[run].argmax())])
