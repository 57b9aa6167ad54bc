"""The data of the page's pictures: steps, replays, the roofline and the ranks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trace_tools.analyse.metrics.roofline import RooflineFacts, of_limit, rate
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.results import Ranks
from trace_tools.analyse.sort_filter import children
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import unfold_sole
from trace_tools.attribute.steps import unit_noun
from trace_tools.model.blocks import is_block
from trace_tools.model.paths import Path, ShortPathNamer, join
from trace_tools.render.document import Block, Row, Text, TextTable
from trace_tools.render.report.page import Json, blocks, link_rows
from trace_tools.render.report.trees import KernelList, PageTrees
from trace_tools.util.arrays import Ints, groups
from trace_tools.util.words import counted, duration

_REPLAY_POINTS = 6000
_HEAT_MAP_ROWS = 24


def timelines(report: ReportData, kernels: KernelList) -> Iterator[Json]:
    info = report.summary.steps
    unit = info.noun(next((kind for kind in info.kinds if kind.elapsed), info))
    roles = (f"A typical {unit}", f"The slowest {unit}") if len(report.timelines) > 1 else (f"One {unit}",)
    for role, (number, step) in zip(roles, report.timelines, strict=False):
        rank = f" on rank {number}" if report.summary.ranks else ""
        which = f"{role}, #{step.number}" if unit != "trace" else role if rank else "The whole trace"
        title = f" ({step.title})" if step.title else ""
        devices = f", the mean of {step.devices} devices, of which the first is drawn" if step.devices > 1 else ""
        gap = f". An idle gap of {duration(step.gap)} is cut out at {duration(step.gap_start)}" if step.gap else ""
        yield {
            "caption": f"{which}{title}{rank}: {duration(step.elapsed)}{devices}{gap}",
            "length_ns": step.elapsed - step.gap,
            "labels": [each._asdict() | {"name": each.path[-1], "path": join(each.path)} for each in step.labels],
            "kernels": [each._replace(name=kernels.short[each.name]) for each in step.kernels],
        }


def replay_series(report: ReportData) -> Json:
    """The replays of each graph on each rank."""
    graphs = sorted(report.summary.graphs, key=lambda graph: -graph.time_ns)
    place = {graph.name: index for index, graph in enumerate(graphs)}
    total, series = sum(graph.replays for graph in graphs), []
    for rank, figures in report.replays:
        for graph, rows in groups(figures.graph):
            if total > _REPLAY_POINTS:
                rows = _extremes(rows, figures.duration, max(_REPLAY_POINTS * len(rows) // (2 * total), 1))
            columns = {name: getattr(figures, name)[rows].tolist() for name in ("number", "duration", "partial")}
            series.append({"rank": rank, "graph": place[figures.names[graph]], **columns})
    return {"graphs": list(place), "series": series}


def about_replays(summary: SummaryData) -> list[Text]:
    text = "A replay is one run of a recorded graph of kernels, and its span lasts from its first kernel to its last."
    if any(graph.partial_replays for graph in summary.graphs):
        text += " A hollow point lost some kernels while recording."
    if sum(graph.replays for graph in summary.graphs) > _REPLAY_POINTS:
        text += " Of each run of replays, only the shortest and the longest are drawn."
    return [Text(text, "dim")] if summary.graphs else []


def _extremes(rows: Ints, durations: Ints, buckets: int) -> Ints:
    """The shortest and the longest of each run of replays, so that thinning the plot hides no spike."""
    runs = np.array_split(rows, min(buckets, len(rows)))
    return np.unique([run[at] for run in runs for at in (durations[run].argmin(), durations[run].argmax())])


def roofline(report: ReportData, trees: PageTrees) -> tuple[Json | None, dict[str, list[Json]]]:
    """The plot, with a point for each op and shape that has both FLOPs and bytes, and the text and table around it."""
    summary = report.summary.per_step or report.summary
    facts = summary.facts.get("roofline")
    if not isinstance(facts, RooflineFacts) or not (shapes := [s for s in facts.shapes if s.flops and s.bytes]):
        return None, {}
    by_shape = report.trees.get(("shape", True))
    modules = _modules_of_shapes(by_shape.per_step or by_shape) if by_shape else {}
    points, rows = [], []
    for number, shape in enumerate(shapes, 1):
        name = modules.get(shape.shape, shape.shape)
        figures = {field: getattr(shape, field) for field in ("shape", "time_ns", "flops", "bytes")}
        points.append({"name": name, **figures})
        per_call = duration(shape.time_ns / max(shape.calls, 1))
        rates = rate(shape.flops, shape.time_ns * 1e3), rate(shape.bytes, shape.time_ns)
        title = f"{number}. {name}" + (f": {shape.shape}" if name != shape.shape else "")
        rows.append(Row(title, (per_call, *rates, of_limit(shape.ideal_ns, shape.time_ns))))
    (table,) = blocks([TextTable(("Label, op and shapes", "Per call", "TFLOP/s", "GB/s", "Of limit"), rows)])
    link_rows(table, (trees.view_of((shape.shape,), "shape", "roofline") for shape in shapes))

    peaks = facts.peaks[0] if facts.peaks and facts.peaks[0].bandwidth else None
    roofs = [(precision, peak) for precision, peak in peaks.flops.items() if peak] if peaks else []
    rank = (f" in a {summary.steps.noun()}" if summary.mean_of else "") + (
        " of the first rank" if summary.ranks else ""
    )
    about = f"A point for each matrix product, convolution or attention{rank}, larger for more time. "
    if peaks and roofs:
        about += (
            f"The dark line is the limit of the {peaks.device or 'card'}. The further a point is below it, the more "
            "could be gained. Data in the GPU's cache can lift one above it."
        )
    else:
        about += "This card's limit is not known, so none is drawn."
    plot = {"points": points, "bandwidth": peaks.bandwidth if peaks else 0, "roofs": roofs}
    return plot, {"about-roofline": blocks([Text(about, "dim")]), "shapes": [table]}


def _modules_of_shapes(by_shape: SummaryData) -> dict[str, str]:
    """For each shape, the innermost label that has most of its time, with the label around that if it has only one."""
    below, names = children(by_shape.labels), {}
    for shape in below[()]:
        if not below[shape.path]:
            continue
        inner, *others = below[shape.path]
        path: Path = inner.path
        if len(outer := below[inner.path]) == 1 and outer[0].time_ns == inner.time_ns:
            path = outer[0].path
        parts = [part for part in unfold_sole(path, by_shape.sole_names)[:0:-1] if not is_block(part)]
        name = "backward of " * (inner.backward_ns == inner.time_ns) + join(parts)
        names[shape.path[0]] = name + (f" and {counted(len(others), 'other')}" if others else "")
    return names


def heat_map(report: ReportData, trees: PageTrees) -> Json | None:
    """The labels with the most work on any rank. Of labels that hold the same work, the innermost stands for all."""
    by, summary = report.compared[0], report.trees[report.compared]
    if not (ranks := summary.ranks):
        return None
    work, numbers = report.work, [rank.rank for rank in ranks.files]
    same_as_a_child = {path[:-1] for path in work if len(path) > 1 and work[path] == work[path[:-1]]}
    shown = work.keys() - same_as_a_child
    candidates = [
        row.path for row in summary.labels if row.path in shown and (not row.path or any(work[row.path].values()))
    ]
    largest = set(sorted(candidates, key=lambda path: -max(work[path].values()))[:_HEAT_MAP_ROWS])
    named = ShortPathNamer(largest)
    rows = [
        {
            "name": named(path) or "All work",
            "view": trees.view_of(path, by, "ranks"),
            "is_wait": False,
            "times_ns": [work[path].get(rank, 0) for rank in numbers],
        }
        for path in candidates
        if path in largest
    ]
    is_split = ranks.wait_ns is not None
    if any(times := [(rank.wait_ns or 0) if is_split else rank.comm_ns for rank in ranks.files]):
        name = "Waiting for other ranks" if is_split else "In collectives, waiting included"
        rows.insert(1, {"name": name, "view": None, "is_wait": True, "times_ns": times})
    return {
        "heading": _per_unit(ranks),
        "ranks": numbers,
        "straggler": ranks.straggler and ranks.straggler.rank,
        "rows": rows,
    }


def _per_unit(ranks: Ranks) -> str:
    return "Kernel time" if ranks.unit == "trace" else f"Kernel time per {unit_noun(ranks.unit)}"


def about_ranks(summary: SummaryData) -> list[Block]:
    """What the heat map means, and by how much the straggler differs from the others."""
    if not (ranks := summary.ranks):
        return []
    text = (
        "A rank is one process of the job, and its work is its kernel time without communication. Red marks a rank "
        "that may hold up the others: it has more work than the median rank, or waits least because it arrives last."
    )
    if not (slow := ranks.straggler):
        return [Text(text, "dim")]
    own = next(rank for rank in ranks.files if rank.rank == slow.rank)
    if slow.reason == "late":
        name, times = "In collectives", (own.comm_ns, own.comm_ns + slow.excess_ns, slow.excess_ns)
    else:
        name, times = "Work", (own.work_ns, own.work_ns - slow.excess_ns, slow.excess_ns)
    headings = (_per_unit(ranks), f"Rank {slow.rank}", "Others' median", "Apart")
    return [TextTable(headings, [Row(name, tuple(map(duration, times)))]), Text(text, "dim")]
