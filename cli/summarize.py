"""`graphlabel summarize`."""

from __future__ import annotations

from typing import Any

import click

from .labelling import labelling_options
from .options import DEPTH, FOLD, MATCH, SELECTION, STRICT, TOP, Grouped, flag, group, many_files, option
from .stderr import progress_bar
from .stdout import finish, show_data, show_table

_SORTS = ["time", "self", "calls", "name", "start", "busy", "exposed", "gap", "critical"]


@click.command(cls=Grouped)
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@labelling_options
@group(
    "Which rows?",
    DEPTH,
    TOP,
    MATCH,
    flag("--all", "all_rows", help="Every row. By default, a long table shows only its largest."),
    flag("--kernels", help="The kernels under each label."),
    option(
        "--sort", type=click.Choice(_SORTS), metavar="KEY", help=f"One of {', '.join(_SORTS)}. The default is time."
    ),
)
@group(
    "What does one step cost?",
    flag("--per-step", help="Mean, median, p95, min and max per step, and the slowest step."),
    flag("--per-replay", help="The same per replay."),
    *SELECTION,
)
@group(
    "What do like things cost together?",
    FOLD,
    flag("--flat", help="A list of labels, ranked by self time."),
    option(
        "--by",
        type=click.Choice(["label", "graph", "kernel", "op", "source"]),
        default="label",
        metavar="WHAT",
        help="graph keeps each graph apart. kernel, op and source turn the tree over, to show the labels that "
        "call each kernel, ATen op or source line.",
    ),
)
@group(
    "Where is the GPU idle?",
    flag("--idle", help="Busy, exposed and gap time, the share outside graphs, and each graph's launch and waits."),
)
@group(
    "What would be worth optimising?",
    flag("--critical", help="Time on the critical path, communication that compute does not hide, and tiny kernels."),
)
@many_files
@group(
    "Output",
    option(
        "--format",
        "format_",
        type=click.Choice(["table", "json", "csv", "markdown", "folded"]),
        default="table",
        metavar="FORMAT",
        help="table (the default), json, csv, markdown, or folded stacks for flame graph tools.",
    ),
    STRICT,
)
def summarize(traces: tuple[str, ...], format_: str, strict: bool, **options: Any) -> None:
    """Show GPU time per label.

    TRACE is a PyTorch profiler trace, or - for standard input.
    """
    from trace_tools.api import summarizing

    with progress_bar("Reading") as progress:
        summary = summarizing.summarize(traces, progress=progress, **options)
    if format_ == "table":
        show_table(summary._document())
    elif format_ == "markdown":
        from trace_tools.render.markup import markdown

        show_data(markdown(summary._document()))
    else:
        from trace_tools.render import data as records

        if format_ == "json":
            show_data(records.json_text(summary.to_dict()))
        else:
            show_data(records.csv_text(summary.labels) if format_ == "csv" else records.folded_text(summary))
    finish(summary.warnings, strict, summary.simulated if format_ in ("csv", "folded") else None)
