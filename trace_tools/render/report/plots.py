"""The data of the page's pictures: steps, replays, the roofline and the ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trace_tools.analyse.metrics.roofline import RooflineFacts
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.paths import ShortPathNamer, join
from trace_tools.render.data import builtins
from trace_tools.render.report.page import Json
from trace_tools.render.report.trees import KernelList
from trace_tools.util.arrays import Ints, groups
from trace_tools.util.words import duration

_REPLAY_POINTS = 6000
_HEAT_MAP_ROWS = 24


def timelines(report: ReportData, kernels: KernelList) -> Iterator[Json]:
    unit = report.asked.steps.unit
    roles = (f"A typical {unit}", f"The slowest {unit}") if len(report.timelines) > 1 else (f"One {unit}",)
    for role, (number, step) in zip(roles, report.timelines, strict=False):
        rank = f" on rank {number}" if report.asked.ranks else ""
        which = f"{role}, #{step.number}" if unit != "trace" else role if rank else "The whole trace"
        title = f" ({step.title})" if step.title else ""
        devices = f", the mean of {step.devices} devices, of which the first is drawn" if step.devices > 1 else ""
        gap = f". An idle gap of {duration(step.gap)} is cut out at {duration(step.gap_start)}" if step.gap else ""
        yield {
            "caption": f"{which}{title}{rank}: {duration(step.elapsed)}{devices}{gap}",
            "length_ns": step.elapsed - step.gap,
            "labels": [(each.level, each.path[-1], join(each.path), each.start, each.end) for each in step.labels],
            "kernels": [each._replace(name=kernels.short[each.name]) for each in step.kernels],
        }


def replay_series(report: ReportData) -> Json:
    """The replays of each graph on each rank."""
    graphs = sorted(report.asked.graphs, key=lambda graph: -graph.time_ns)
    place = {graph.name: index for index, graph in enumerate(graphs)}
    total, series = sum(graph.replays for graph in graphs), []
    for rank, figures in report.replays:
        for graph, rows in groups(figures.graph):
            if total > _REPLAY_POINTS:
                rows = _extremes(rows, figures.duration, max(_REPLAY_POINTS * len(rows) // (2 * total), 1))
            columns = {name: getattr(figures, name)[rows].tolist() for name in ("number", "duration", "partial")}
            series.append({"rank": rank, "graph": place[figures.names[graph]], **columns})
    return {"graphs": list(place), "series": series, "thinned": total > _REPLAY_POINTS}


def _extremes(rows: Ints, durations: Ints, buckets: int) -> Ints:
    """The shortest and the longest of each run of replays, so that thinning the plot hides no spike."""
    runs = np.array_split(rows, min(buckets, len(rows)))
    return np.unique([run[at] for run in runs for at in (durations[run].argmin(), durations[run].argmax())])


def roofline(summary: SummaryData) -> Json | None:
    """A point for each op and shape that has both FLOPs and bytes."""
    facts = summary.facts.get("roofline")
    if not isinstance(facts, RooflineFacts):
        return None
    shapes = [shape for shape in facts.shapes if shape.flops and shape.bytes]
    return {"shapes": builtins(shapes), "peaks": builtins(facts.peaks[0]) if facts.peaks else None} if shapes else None


def heat_map(report: ReportData) -> Json | None:
    """The labels with the most work on any rank. Of labels that hold the same work, the innermost stands for all."""
    summary = report.trees[report.compared]
    if not summary.ranks:
        return None
    work, numbers = report.work, [rank.rank for rank in summary.ranks.files]
    same_as_a_child = {path[:-1] for path in work if len(path) > 1 and work[path] == work[path[:-1]]}
    shown = work.keys() - same_as_a_child
    candidates = [(row, label.path) for row, label in enumerate(summary.labels) if label.path in shown]
    largest = sorted(candidates, key=lambda candidate: -max(work[candidate[1]].values()))[:_HEAT_MAP_ROWS]
    named = ShortPathNamer(path for _, path in largest)
    return {
        "by": report.compared[0],
        "unit": summary.ranks.unit,
        "ranks": numbers,
        "straggler": summary.ranks.straggler and summary.ranks.straggler.rank,
        "rows": [
            {"row": row, "name": named(path) or "(all)", "work_ns": [work[path].get(rank, 0) for rank in numbers]}
            for row, path in sorted(largest)
            if any(work[path].values())
        ],
    }
