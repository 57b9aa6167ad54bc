"""`graphlabel events`."""

from __future__ import annotations

from typing import Any

import click

from trace_tools.util.text import printable

from .options import CommandWithHeadings, options_of, strict_option
from .stderr import progress_bar
from .stdout import finish


@click.command(cls=CommandWithHeadings)
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@options_of("events")
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write, ending in .csv or .parquet.")
@click.option("--force", is_flag=True, help="Replace it if it exists.")
@strict_option
def events(traces: tuple[str, ...], output: str, force: bool, strict: bool, **options: Any) -> None:
    """Write a table with one row per GPU event.

    Each row has the event's time, step, label, op and source line, for questions of your own in pandas or SQL.
    """
    from trace_tools.api import listing

    with progress_bar("Reading") as progress:
        notes = listing.write_events(traces, output, force, options | {"progress": progress})
    click.echo(f"Wrote {printable(output)}")
    finish(notes.warnings, strict, " ".join(filter(None, [notes.simulated, *notes.options_without_effect])))
