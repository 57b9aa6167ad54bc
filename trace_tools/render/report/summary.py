"""The page of `graphlabel report`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace

from trace_tools.analyse.findings import LEAST_SHARE
from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.results import Finding, StepInfo
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.blocks import proven
from trace_tools.model.paths import ROOT, ShortPathNamer
from trace_tools.render.account import account_sections
from trace_tools.render.document import Document, Row, Text, TextTable
from trace_tools.render.headline import coverage, summed_time
from trace_tools.render.report import plots
from trace_tools.render.report.caveats import caveats
from trace_tools.render.report.evidence import evidence, gpu_account, own_limit, waits_of
from trace_tools.render.report.page import Json, blocks, elapsed_bar, filter_notice, html_page, link_rows, with_commands
from trace_tools.render.report.trees import PageTrees
from trace_tools.render.side_tables import block_tables, graph_table, outlier_matters, rank_table
from trace_tools.render.steps import how_long_a_step_takes
from trace_tools.util.words import duration

_OUTLIERS = 12


def report_page(report: ReportData, memory_rank: int, memory: Document) -> str:
    """`memory` is the first screen of `graphlabel memory` for one rank, or empty."""
    summary, trees = report.summary, PageTrees(report)
    shown = summary.per_step or summary
    every_row = replace(summary, view=ViewOptions(all_rows=True))
    findings = _findings(report)
    has_events = summary.labels[ROOT].events > 0
    roofline, around_roofline = plots.roofline(report, trees)
    whose_memory = [Text(f"This is rank {memory_rank}.", "dim")] if memory and summary.ranks else []
    parts = {
        "account": blocks(itertools.chain(*account_sections(summary)), "summarize"),
        "gpu-account": blocks(gpu_account(report)),
        "own-limit": blocks(own_limit(findings, summary)),
        "about-ranks": blocks(plots.about_ranks(summary)),
        "rank-table": blocks(rank_table(every_row)),
        "headline": blocks(how_long_a_step_takes(summary) if has_events else [Text("No GPU events.", "bold")]),
        "totals": blocks(
            [Text(summed_time(replace(shown, categories=()))), Text(coverage(shown))] if has_events else []
        ),
        "stands-out": _outliers(trees),
        "blocks": list(_blocks(every_row, trees)),
        "about-replays": blocks(plots.about_replays(summary)),
        "graphs": blocks(graph_table(every_row)),
        "memory": blocks(itertools.chain(whose_memory, *memory), "memory"),
        "waits": [],
        **around_roofline,
    }
    for finding in findings:
        if not evidence(finding, trees, parts):
            parts["waits"] += blocks(waits_of(finding, report.asked))
    files = set(summary.files)
    return html_page(
        os.path.basename(summary.files[0]) if len(files) == 1 else f"{len(files)} traces",
        {
            "subtitle": ", ".join(summary.devices),
            "notices": [*filter(None, [summary.simulated]), *filter_notice(summary.options.filter)],
            "parts": parts,
            "bars": list(_bars(summary.steps)),
            "categories": [
                {"name": row.name, "time_ns": row.time_ns, "view": trees.view_of((row.name,), "category", cell="Share")}
                for row in shown.categories
            ],
            "findings": [
                {
                    "message": with_commands(each.message),
                    "advice": with_commands(each.advice or ""),
                    "view": evidence(each, trees, parts) or trees.view_of(each.path) or {"at": "labels"},
                }
                for each in findings
            ],
            "warnings": caveats(report.asked.warnings),
            "start": {
                "by": report.asked.options.by,
                "basis": trees.trees[0].basis,
                "fold": report.asked.options.fold,
                "columns": _first_columns(report.asked),
            },
            "trees": trees.data(),
            "kernels": trees.kernels.data(),
            "timelines": list(plots.timelines(report, trees.kernels)),
            "replays": plots.replay_series(report),
            "roofline": roofline,
            "heat_map": plots.heat_map(report, trees),
        },
    )


def _findings(report: ReportData) -> list[Finding]:
    """The terminal's. The page has a roofline unasked, so the gain that it shows is added if it is large."""
    found, elapsed = list(report.asked.findings), report.summary.account.elapsed
    gains = (each for each in report.summary.findings if each.code == "roofline_gain")
    return found + [
        gain for gain in gains if not report.asked.options.roofline and gain.step_ns >= LEAST_SHARE * elapsed
    ]


def _outliers(trees: PageTrees) -> list[Json]:
    """Blocks that stand out are named under their own table."""
    tree = trees.trees[0]
    folded = tree.shown
    whole_ns = folded.labels[ROOT].time_ns
    rows = (row for row in folded.labels if outlier_matters(row, whole_ns) and proven(row.path) == row.path)
    odd = sorted((row.outlier for row in rows if row.outlier), key=lambda each: each.others_ns - each.call_ns)[
        :_OUTLIERS
    ]
    if not odd:
        return []
    named = ShortPathNamer(each.path for each in odd)
    lines = [Row(named(each.path), (duration(each.call_ns), duration(each.others_ns))) for each in odd]
    (table,) = blocks([TextTable(("Stands out", "Per call", "Siblings"), lines)])
    link_rows(table, (trees.instance_view(each.path, tree) for each in odd))
    return [table]


def _blocks(summary: SummaryData, trees: PageTrees) -> Iterator[Json]:
    whole = next((tree for tree in trees.trees if not tree.shown.mean_of), trees.trees[0])
    for number, (pattern, section) in enumerate(zip(summary.blocks, block_tables(summary), strict=True)):
        for block in blocks(section):
            names_the_odd_one = pattern.outlier and block.get("text", "").startswith(pattern.outlier.path[-1])
            if pattern.outlier and names_the_odd_one:
                block["view"] = trees.instance_view(pattern.outlier.path, whole)
            if number and "rows" in block:
                block["closed"] = "Its kernels"
            yield block


def _bars(info: StepInfo) -> Iterator[Json]:
    """A cycle and the steps that it is made of share a scale. An engine's kinds may be too far apart for that."""
    scale = info.cycle.elapsed.mean_ns if info.cycle and info.cycle.elapsed else None
    for steps in (*filter(None, [info.cycle]), *(info.kinds or [info])):
        if steps.elapsed and steps.breakdown:
            name = "whole trace" if info.unit == "trace" else info.noun(steps)
            yield elapsed_bar(name, steps.elapsed.mean_ns, steps.breakdown, scale)


def _first_columns(asked: SummaryData) -> str:
    return "roofline" if asked.labels[ROOT].modelled_ns else "ranks" if asked.ranks else "time"
