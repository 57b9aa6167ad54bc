"""The page of `graphlabel report`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from trace_tools.analyse.options import ViewOptions
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.results import Finding, StepInfo, StepKind
from trace_tools.analyse.summary import SummaryData
from trace_tools.model.paths import ROOT
from trace_tools.render.document import Text
from trace_tools.render.headline import coverage, filter_flags, how_long_a_step_takes, summed_time
from trace_tools.render.report import plots
from trace_tools.render.report.caveats import caveats
from trace_tools.render.report.evidence import evidence, view_of
from trace_tools.render.report.page import Json, blocks, elapsed_bar, filter_notice, html_page
from trace_tools.render.report.trees import KernelList, label_tree
from trace_tools.render.side_tables import block_tables, graph_table, outlier_table, rank_table


def report_page(report: ReportData) -> str:
    asked, folded = report.asked, report.trees["label", True]
    # The figures at the top are those of the tree that the page opens with.
    summary = report.trees["label", asked.options.fold]
    every_row = replace(summary, view=ViewOptions(all_rows=True))
    kernels = KernelList(row.path[0] for row in report.trees["kernel", False].labels if len(row.path) == 1)
    has_events = summary.labels[ROOT].events > 0
    files = set(asked.files)
    return html_page(
        os.path.basename(asked.files[0]) if len(files) == 1 else f"{len(files)} traces",
        {
            "kind": "report",
            "subtitle": ", ".join(summary.devices),
            "notices": [*filter(None, [summary.simulated]), *filter_notice(filter_flags(asked.options.filter))],
            "headline": blocks(how_long_a_step_takes(summary) if has_events else [Text("No GPU events.", "bold")]),
            "bars": list(_bars(summary.steps)),
            "categories": [
                {"name": row.name, "time_ns": row.time_ns, "view": view_of((row.name,), "category", report)}
                for row in summary.categories
            ],
            "totals": blocks([Text(summed_time(summary)), Text(coverage(summary))] if has_events else []),
            "findings": [{"text": each.message, "view": evidence(each, report)} for each in _findings(summary, asked)],
            "warnings": caveats(asked.warnings),
            "start": {"by": asked.options.by, "fold": asked.options.fold, "columns": _first_columns(asked)},
            "trees": [label_tree(tree, kernels) for tree in report.trees.values()],
            "can_fold": "fold" in folded.applied,
            "kernels": kernels.data(),
            "stands_out": blocks(outlier_table(replace(folded, view=ViewOptions(auto=True)), folded.labels)),
            "blocks": [blocks(section) for section in block_tables(every_row)],
            "timelines": list(plots.timelines(report, kernels)),
            "replays": plots.replay_series(report) | {"table": blocks(graph_table(every_row))},
            "roofline": plots.roofline(summary),
            "ranks": (heat := plots.heat_map(report)) and heat | {"table": blocks(rank_table(every_row))},
        },
    )


def _findings(with_roofline: SummaryData, asked: SummaryData) -> list[Finding]:
    """The roofline's finding always has a place among the three. The one that it pushed out follows them here."""
    codes = {finding.code for finding in with_roofline.findings}
    pushed_out = [each for each in asked.findings if "roofline_gain" in codes and each.code not in codes]
    return [*with_roofline.findings, *pushed_out]


def _bars(info: StepInfo) -> Iterator[Json]:
    for steps in info.kinds or [info]:
        if steps.elapsed and steps.breakdown:
            name = steps.kind if isinstance(steps, StepKind) else "whole trace" if info.unit == "trace" else info.unit
            yield elapsed_bar(name, steps.elapsed.mean_ns, steps.breakdown)


def _first_columns(asked: SummaryData) -> str:
    return "roofline" if asked.labels[ROOT].modelled_ns else "ranks" if asked.ranks else "time"
