"""A summary as people read it: the answer first, then the tables that bear it out."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.results import Finding
from trace_tools.analyse.summary import SummaryData
from trace_tools.analyse.tree import fold_name
from trace_tools.model.blocks import proven
from trace_tools.model.paths import ROOT
from trace_tools.render.account import account_sections
from trace_tools.render.document import Block, Document, Text, TextTable, warning_section
from trace_tools.render.headline import coverage, summed_time, title
from trace_tools.render.label_columns import View, views
from trace_tools.render.label_rows import LabelLines
from trace_tools.render.largest import largest_rows
from trace_tools.render.side_tables import block_tables, graph_table, outlier_table, rank_table
from trace_tools.render.steps import how_long_a_step_takes
from trace_tools.render.terminal import lay_out
from trace_tools.util.words import counted, listed, share

#: With less than this share of the time labelled, as by an optimizer's own range alone, a trace is as good as bare.
_BARE = 0.25
#: The lines of a terminal, less one for the next prompt. The table of labels gets what the rest leaves of them.
_SCREEN = 39
#: A table with fewer labels than the first of these says too little, and nobody reads more than the second.
_FEWEST_ROWS, _MOST_ROWS = 6, 24
#: The table is said to leave work out from this share of all kernel time on.
_LEAST_LEFT_OUT = 0.05


def summary_document(summary: SummaryData, width: int) -> Document:
    """`width` is that of the terminal, whose height the first screen is to fit."""
    if not summary.labels[ROOT].events:
        return [[*title(summary), Text("No GPU events.")]]
    opening = _brief_opening(summary) if _asks_a_question(summary) else _opening(summary)
    view, room = summary.view, _MOST_ROWS
    document = [*opening, *_tables(summary, room)]
    if view.auto and not (view.cuts or view.all_rows or _asks_a_question(summary)):
        warnings = warning_section(summary.warnings)
        while room > _FEWEST_ROWS and (excess := len(lay_out([*document, warnings], width)) - _SCREEN) > 0:
            # One more label may bring more lines than its own, so only half of the excess goes at a time.
            room = max(room - (excess + 1) // 2, _FEWEST_ROWS)
            document = [*opening, *_tables(summary, room)]
    return document


def _asks_a_question(summary: SummaryData) -> bool:
    """Whoever passes such a flag has seen the first screen."""
    options, view = summary.options, summary.view
    flags = (options.kernels, options.per_step, options.per_replay, options.roofline, view.idle, view.critical)
    return any(flags) or options.by != "label" or view.flat or view.repeats or bool(view.match)


def _opening(summary: SummaryData) -> Document:
    shown = summary.per_step or summary
    kernels: list[Block] = [Text(summed_time(shown)), Text(coverage(shown))]
    return [[*title(summary), *how_long_a_step_takes(summary)], kernels, _findings(summary.findings)]


def _brief_opening(summary: SummaryData) -> Document:
    """How long a step takes, since the tables are per step, and what else of the opening answers the question."""
    steps = how_long_a_step_takes(summary)
    is_about_steps = summary.options.per_step or summary.options.by == "step"
    answers = [found for found in summary.findings if found.code == "roofline_gain"]
    return [[*title(summary), *(line for line in steps if is_about_steps or line.style)], _findings(answers)]


def _findings(findings: Sequence[Finding]) -> list[Block]:
    bullets = [Text(" ".join(filter(None, (found.message, found.advice))), bullet=True) for found in findings]
    return [Text("Findings", "bold"), *bullets] if bullets else []


def _tables(summary: SummaryData, room: int) -> Document:
    shown, by = summary.per_step or summary, summary.options.by
    rows = largest_rows(shown, room)
    lines = LabelLines(shown, rows, unasked_kernels=min(room // 3, 5))
    document: Document = account_sections(summary) if summary.view.idle else []
    for view in views(shown, rows):
        first = ("Label" if by == "label" else f"{by.capitalize()}, then label") + _extent(shown, view)
        table = TextTable(
            (first, *(column.heading for column in view.columns)), lines.lines(view.columns), view.dispensable
        )
        document.append([Text(view.caption, "dim"), table] if view.caption else [table])
    if notes := " ".join(_notes(summary, rows)):
        document[-1].append(Text(notes, "dim"))
    outliers = outlier_table(shown, rows) if room > _FEWEST_ROWS else []
    document += [*block_tables(summary), outliers, graph_table(summary), rank_table(summary)]
    if not _asks_a_question(summary) and (advice := " ".join(_how_to_label(summary))):
        document.append([Text(advice, "dim")])
    return document


def _extent(shown: SummaryData, view: View) -> str:
    """What the sums in a table are over, where the headline above it is per step."""
    if shown.mean_of:
        return f" (per {shown.steps.noun()})"
    has_own_unit = view.caption.startswith("Summed kernel time per")
    return "" if has_own_unit or shown.steps.unit == "trace" else " (whole trace)"


def _how_to_label(summary: SummaryData) -> Iterator[str]:
    """Only what would help with this trace. For replays, the warning `unlabelled_graph` says more."""
    root, overview = summary.labels[ROOT], summary.overview
    if summary.is_only_a_capture:
        return
    if overview.unused_modules and summary.view.modules is None and 2 * root.outside_graph_ns > root.time_ns:
        yield "This trace has the profiler's nn.Module events: --modules takes them as labels."
    elif summary.labelled_ns < _BARE * root.time_ns:
        if overview.recorded_with_labels:
            yield "Most of this work is outside any nn.Module: to name it, put graphlabel.label() around it."
        elif summary.steps.from_engine:
            yield "To see your own names here, run vLLM or SGLang with GRAPHLABEL=1."
        elif overview.from_nsight:
            yield "To see your own names here, add NVTX ranges or, with PyTorch, call graphlabel.install()."
        elif not any(warning.code == "unlabelled_graph" for warning in summary.warnings):
            yield "To see your own names here, run the program with `graphlabel run`."
        if domains := overview.left_out_domains:
            where = f"{'domain' if len(domains) == 1 else 'domains'} {listed(domains[:5])}"
            flag = f"--nvtx-domain {shlex.quote(domains[0])}"
            which = "them" if len(domains) == 1 else "that one's"
            yield f"This trace has NVTX ranges in the {where}: {flag} takes {which} as labels."


def _notes(summary: SummaryData, rows: Sequence[LabelRow]) -> Iterator[str]:
    options, shown = summary.options, summary.per_step or summary
    if summary.view.match and len(rows) == 1:
        yield "No label matches. A pattern must match a whole name or path, as '*attn*' does."
    if hidden := len(shown.labels) - len(rows):
        names = {row.path[-1] for row in shown.labels[1:]}
        folds = not options.fold and len(set(map(fold_name, names))) < len(names)
        yield f"--all shows {counted(hidden, 'more row')}" + (", and --fold merges numbered labels." if folds else ".")
    if summary.view.auto and not (summary.view.all_rows or _asks_a_question(summary)):
        if summary.blocks:
            yield "--repeats lists a block's kernels."
        if summary.graphs:
            yield "--by graph lists the graphs."
    shows_kernels = options.by == "kernel" or summary.blocks or any(row.kernels for row in rows)
    if not shows_kernels and any(warning.code == "unlabelled_graph" for warning in summary.warnings):
        yield "--kernels looks inside a graph that has no labels."
    yield from qualifiers(summary, shown, rows if summary.view.auto else rows[:1])


def qualifiers(summary: SummaryData, shown: SummaryData, rows: Sequence[LabelRow]) -> Iterator[str]:
    """What the reader of a table could mistake. `shown` is `summary` or its `per_step`, and has the table's `rows`."""
    options = summary.options
    whole = summary.labels[ROOT].time_ns
    if shown.mean_of and shown.left_out_ns >= _LEAST_LEFT_OUT * whole:
        part = share(shown.left_out_ns, whole, digits=0)
        yield f"{part} of the trace's kernel time is outside these {summary.steps.noun()}s: --by step shows it."
    elif not shown.mean_of and len(summary.steps.kinds) > 1 and options.by == "label":
        yield "This adds up all kinds of step: --by step keeps them apart."
    if options.by == "label" and _backward_is_under_forward(shown, rows):
        yield "Backward kernels count under their forward code."


def _backward_is_under_forward(summary: SummaryData, rows: Sequence[LabelRow]) -> bool:
    """Then a label named `forward` may seem to take most of a step, and one named `backward` nothing."""
    labels = (row for row in rows[1:] if proven(row.path) == row.path)
    least = summary.labels[ROOT].time_ns / 10
    has_both = any(min(row.backward_ns, row.time_ns - row.backward_ns) > least for row in labels)
    return has_both and summary.overview.backward_under_forward
