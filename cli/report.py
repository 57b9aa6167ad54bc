"""`graphlabel report`."""

from __future__ import annotations

from typing import Any

import click

from trace_tools.util.text import printable

from .labelling import labelling_options
from .options import FOLD, SELECTION, STRICT, Grouped, flag, group, many_files, option
from .stderr import progress_bar
from .stdout import finish


@click.command(cls=Grouped)
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@group(
    "Output",
    option("-o", "--output", required=True, metavar="OUT.html", help="The page to write."),
    flag("--force", help="Replace it if it exists."),
    STRICT,
)
@labelling_options
@group("Which events?", *SELECTION)
@group(
    "What do like things cost together?",
    FOLD,
    option(
        "--by",
        type=click.Choice(["label", "graph", "kernel", "op", "source"]),
        default="label",
        metavar="WHAT",
        help="The top of the tree: label (the default), graph, kernel, op or source.",
    ),
)
@many_files
def report(traces: tuple[str, ...], output: str, strict: bool, **options: Any) -> None:
    """Write one HTML page that works offline.

    It has a flame graph, a sortable and searchable tree, a plot of the replays, the ranks, findings and warnings.
    """
    from trace_tools.api import reporting

    with progress_bar("Reading") as progress:
        summary = reporting.report(traces, output, progress=progress, **options)
    click.echo(f"Wrote {printable(output)}")
    finish(summary.warnings, strict)
