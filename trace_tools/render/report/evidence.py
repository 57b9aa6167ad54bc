"""The view of the page that shows what a finding says."""

from __future__ import annotations

from trace_tools.analyse.choices import By
from trace_tools.analyse.report import ReportData
from trace_tools.analyse.results import Finding
from trace_tools.analyse.tree import fold_path
from trace_tools.model.paths import ROOT, Path
from trace_tools.render.report.page import Json

#: Findings about the largest row of another tree than that of labels.
_TREES: dict[str, By] = {"largest_kernel": "kernel", "largest_category": "category"}
#: The columns that hold a finding's figure. The findings that are not listed are about idle time.
_COLUMNS = {
    "exposed_communication": "critical",
    "tiny_kernels": "critical",
    "critical_path": "critical",
    "slow_instance": "time",
    "roofline_gain": "roofline",
}


def evidence(finding: Finding, report: ReportData) -> Json:
    if finding.code == "straggler":
        return {"at": "ranks"}
    if finding.code == "exposed_copies":
        return view_of(("copy",), "category", report) | {"columns": "idle"}
    if by := _TREES.get(finding.code):
        top = [row for row in report.trees[by, False].labels if len(row.path) == 1]
        nearest = min(top, key=lambda row: abs(row.time_ns - finding.time_ns))
        return view_of(finding.path or nearest.path, by, report) | {"columns": "time"}
    return view_of(finding.path, "label", report) | {"columns": _COLUMNS.get(finding.code, "idle")}


def view_of(path: Path, by: By, report: ReportData) -> Json:
    """The view in which the row of `path` is selected. It is folded only if the path is."""
    for fold, wanted in ((False, path), (True, fold_path(path))):
        for row, label in enumerate(report.trees[by, fold].labels):
            if label.path == wanted:
                return {"at": "table", "by": by, "fold": fold or row == ROOT, "row": row}
    return {"at": "table", "by": by}
