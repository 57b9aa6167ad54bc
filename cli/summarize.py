"""`graphlabel summarize`."""

from __future__ import annotations

from typing import Any

import click

from .labelling import labelling_options
from .stderr import progress_bar, show_warnings


@click.command()
@click.argument("trace")
@labelling_options
@click.option("--format", "format_", type=click.Choice(["json"]), default="json")
def summarize(trace: str, format_: str, **labelling: Any) -> None:
    """Show GPU time per label."""
    import json

    from trace_tools.analyse.summary import summary_of
    from trace_tools.load import Labelling, load

    with progress_bar("Reading") as progress, load(trace, Labelling.of(**labelling), progress) as (_, labelled):
        summary = summary_of(labelled)
    click.echo(json.dumps(summary.to_dict()))
    show_warnings(summary.warnings)
