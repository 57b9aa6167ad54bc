"""A summary as people read it: the answer first, then the tables that bear it out."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_name
from trace_tools.model.blocks import proven
from trace_tools.model.paths import ROOT
from trace_tools.render.account import account_sections
from trace_tools.render.document import Document, Text, TextTable
from trace_tools.render.headline import headline
from trace_tools.render.label_columns import views
from trace_tools.render.label_rows import LabelLines
from trace_tools.render.largest import largest_rows
from trace_tools.render.side_tables import block_tables, graph_table, outlier_table, rank_table
from trace_tools.util.words import counted, listed

#: With less than this share of the time labelled, as by an optimizer's own range alone, a trace is as good as bare.
_BARE = 0.25


def summary_document(summary: SummaryData) -> Document:
    document: Document = [[*paragraph] for paragraph in headline(summary)]
    if not summary.labels[ROOT].events:
        return document
    if summary.findings:
        document.append([Text("Findings", "bold"), *(Text(found.message, bullet=True) for found in summary.findings)])
    if summary.view.idle:
        document += account_sections(summary)
    rows = largest_rows(summary)
    lines, by = LabelLines(summary, rows), summary.options.by
    for view in views(summary, rows):
        headings = ("Label" if by == "label" else f"{by.capitalize()}, then label", *(c.heading for c in view.columns))
        table = TextTable(headings, lines.lines(view.columns), view.dispensable)
        document.append([Text(view.caption, "dim"), table] if view.caption else [table])
    document[-1] += _notes(summary, rows)
    document += [*block_tables(summary), outlier_table(summary, rows), graph_table(summary), rank_table(summary)]
    if advice := " ".join(_how_to_label(summary)):
        document.append([Text(advice, "dim")])
    return document


def _how_to_label(summary: SummaryData) -> Iterator[str]:
    """Only what would help with this trace. For replays, the warning `unlabelled_graph` says more."""
    root, overview = summary.labels[ROOT], summary.overview
    if summary.is_only_a_capture:
        return
    if overview.unused_modules and 2 * root.outside_graph_ns > root.time_ns:
        yield "This trace has the profiler's nn.Module events: --modules takes them as labels."
    elif summary.labelled_ns < _BARE * root.time_ns:
        if summary.steps.from_engine:
            yield "To see your own names here, run vLLM or SGLang with GRAPHLABEL=1."
        elif overview.from_nsight:
            yield "To see your own names here, add NVTX ranges or, with PyTorch, call graphlabel.install()."
        else:
            yield "To see your own names here, run the program with `graphlabel run`."
        if domains := overview.left_out_domains:
            where = f"{'domain' if len(domains) == 1 else 'domains'} {listed(domains[:5])}"
            flag = f"--nvtx-domain {shlex.quote(domains[0])}"
            yield f"This trace has NVTX ranges in the {where}: {flag} takes them as labels."


def _notes(summary: SummaryData, rows: Sequence[LabelRow]) -> Iterator[Text]:
    options = summary.options
    if summary.view.match and len(rows) == 1:
        yield Text("No label matches. A pattern must match a whole name or path, as '*attn*' does.", "dim")
    shows_kernels = options.by == "kernel" or summary.blocks or any(row.kernels for row in rows)
    if not shows_kernels and any(warning.code == "unlabelled_graph" for warning in summary.warnings):
        yield Text("To see inside a graph that has no labels, add --kernels or --by kernel.", "dim")
    if len(summary.steps.kinds) > 1 and options.by == "label" and (summary.labelled_ns or options.per_step):
        yield Text("This adds up all kinds of step: --by step keeps them apart.", "dim")
    if summary.view.auto and options.by == "label" and _backward_is_under_forward(summary, rows):
        yield Text("Backward kernels count under their forward code, unless you pass --backward launch.", "dim")
    if hidden := len(summary.labels) - len(rows):
        names = {row.path[-1] for row in summary.labels[1:]}
        folds = not options.fold and len(set(map(fold_name, names))) < len(names)
        advice = "--all shows every row" + (", and --fold merges numbered labels." if folds else ".")
        yield Text(f"{counted(hidden, 'more row')}: {advice}", "dim")


def _backward_is_under_forward(summary: SummaryData, rows: Sequence[LabelRow]) -> bool:
    """Then a label named `forward` may seem to take most of a step, and one named `backward` nothing."""
    labels = (row for row in rows[1:] if proven(row.path) == row.path)
    least = summary.labels[ROOT].time_ns / 10
    has_both = any(min(row.backward_ns, row.time_ns - row.backward_ns) > least for row in labels)
    return has_both and summary.overview.backward_under_forward
