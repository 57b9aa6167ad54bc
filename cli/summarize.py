"""`graphlabel summarize`."""

from __future__ import annotations

from typing import Any

import click

from trace_tools.render.formats import OUTPUT_FORMATS

from .options import CommandWithHeadings, format_option, note_on_jobs, options_of, show, strict_option, without_place
from .stderr import progress_bar


@click.command(cls=CommandWithHeadings)
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@options_of("summarize")
@format_option("summarize")
@strict_option
def summarize(traces: tuple[str, ...], format_: str, strict: bool, auto: bool | None, **options: Any) -> None:
    """Show how long a step takes, and where the time goes.

    TRACE is a PyTorch profiler trace, a Perfetto trace, a Nsight Systems recording, or - for standard input. Several
    files, a folder or a glob pattern are read as the ranks of one job.
    """
    from trace_tools.api import summarizing

    auto = OUTPUT_FORMATS[format_].for_people if auto is None else auto
    with progress_bar("Reading") as progress:
        summary = summarizing.summarize(traces, auto=auto, progress=progress, **options)
    without_effect = [*without_place(format_, OUTPUT_FORMATS[format_].cannot_show, options), *note_on_jobs(options)]
    show(summary, format_, strict, [summary.simulated], without_effect)
