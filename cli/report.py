"""`graphlabel report`."""

from __future__ import annotations

from typing import Any

import click

from trace_tools.util.text import printable

from .options import CommandWithHeadings, note_on_jobs, options_of, strict_option
from .stderr import progress_bar
from .stdout import finish


@click.command(cls=CommandWithHeadings)
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@options_of("report")
@click.option("-o", "--output", required=True, metavar="OUT.html", help="The page to write.")
@click.option("--force", is_flag=True, help="Replace it if it exists.")
@strict_option
def report(traces: tuple[str, ...], output: str, strict: bool, auto: bool | None, **options: Any) -> None:
    """Write one HTML page that works offline.

    It has what `summarize` prints, and a timeline, a flame graph and plots, for a reader who has no graphlabel.
    """
    from trace_tools.api import reporting

    with progress_bar("Reading") as progress:
        summary = reporting.report(traces, output, auto=auto is not False, progress=progress, **options)
    click.echo(f"Wrote {printable(output)}")
    finish(summary.warnings, strict, " ".join([*summary.options_without_effect, *note_on_jobs(options)]))
