"""`graphlabel diff`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import click

from trace_tools.render.formats import OUTPUT_FORMATS
from trace_tools.util.text import printable

from .options import CommandWithHeadings, format_option, note_on_jobs, options_of, show, strict_option, without_place
from .stderr import progress_bar


@click.command(cls=CommandWithHeadings)
@click.argument("before")
@click.argument("after")
@options_of("diff")
@format_option("diff")
@click.option("-o", "--output", metavar="OUT.html", help="Also write one HTML page that works offline.")
@click.option("--force", is_flag=True, help="Replace it if it exists.")
@strict_option
def diff(before: str, after: str, format_: str, strict: bool, auto: bool | None, **options: Any) -> None:
    """Show what got slower or faster: a step, and each label in it.

    Each side is a trace or, for the ranks of a job, a folder or a glob pattern in quotes. The runs may differ in
    length, and one may be eager. Every option applies to both.
    """
    from trace_tools.api import diffing

    if auto is None:
        # A check must not depend on the format that it is shown in.
        auto = OUTPUT_FORMATS[format_].for_people and options["fail_above"] is None
    with progress_bar("Reading") as progress:
        result = diffing.diff(before, after, auto=auto, progress=progress, **options)
    if options["output"] is not None:
        click.echo(f"Wrote {printable(options['output'])}", err=True)
    without_effect = _notes_on_options(format_, options, result.threshold_percent)
    show(result, format_, strict, [result.before.simulated, result.after.simulated], without_effect)
    if result.exit_status:
        raise click.exceptions.Exit(result.exit_status)


def _notes_on_options(format_: str, options: Mapping[str, Any], threshold: float) -> Iterator[str]:
    """What to say of options that did less than they seem to. `threshold` is the one that applied."""
    yield from without_place(format_, OUTPUT_FORMATS[format_].cannot_compare, options)
    yield from note_on_jobs(options)
    if options["threshold"] and threshold < float(options["threshold"].removesuffix("%")):
        yield f"--fail-above has lowered --threshold to {threshold:g}%."
    if options["category"] and options["by"] != "category":
        yield "Without --by category, --category decides only what counts as communication."
