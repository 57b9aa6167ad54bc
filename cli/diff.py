"""`graphlabel diff`."""

from __future__ import annotations

from typing import Any

import click

from .labelling import labelling_options
from .options import DEPTH, FOLD, MATCH, SELECTION, STRICT, TOP, Grouped, flag, group, option
from .stderr import progress_bar
from .stdout import finish, show_data, show_table


@click.command(cls=Grouped)
@click.argument("before")
@click.argument("after")
@labelling_options
@group(
    "What counts as a change?",
    option("--threshold", metavar="PERCENT", help="A smaller change is 'same', as is noise. The default is 2%."),
    option(
        "--fail-above",
        metavar="PERCENT",
        help="Exit with status 1 if a label is slower by more than this, as in 5%. "
        "--match and --depth choose the labels that are checked.",
    ),
)
@group("Which steps?", *SELECTION)
@group(
    "Which rows?",
    FOLD,
    DEPTH,
    TOP,
    MATCH,
    flag("--all", "all_rows", help="Every row. By default, a long table shows only its largest changes."),
)
@group(
    "Output",
    option(
        "--format",
        "format_",
        type=click.Choice(["table", "json", "csv", "markdown"]),
        default="table",
        metavar="FORMAT",
        help="table (the default), json, csv, or markdown for a pull request.",
    ),
    STRICT,
)
def diff(before: str, after: str, format_: str, strict: bool, **options: Any) -> None:
    """Show what got slower, per label and per step.

    The traces may differ in length, and one may be eager. Every option applies to both.
    """
    from trace_tools.api import diffing
    from trace_tools.render import data as records
    from trace_tools.render.document import warning_section
    from trace_tools.render.markup import markdown

    with progress_bar("Reading") as progress:
        result = diffing.diff(before, after, progress=progress, **options)
    if format_ == "table":
        show_table(result._document())
    elif format_ == "markdown":
        # Whoever reads the pull request does not see standard error.
        show_data(markdown([*result._document(), warning_section(result.warnings)]))
    else:
        show_data(records.json_text(result.to_dict()) if format_ == "json" else records.csv_text(result.labels))
    simulated = result.before.simulated or result.after.simulated
    finish(result.warnings, strict, simulated if format_ == "csv" else None)
    if result.failed:
        raise click.exceptions.Exit(1)
