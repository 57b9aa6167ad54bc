"""`graphlabel annotate`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from .options import CommandWithHeadings, F, options_of
from .stderr import progress_bar, show_note, show_warnings

if TYPE_CHECKING:
    from trace_tools.annotate import Written

_OPTIONS = (
    click.option("--replays", metavar="RANGE", help="Keep only these replays, counted from 0, as in 3-5 or 1,4-6."),
    click.option("--steps", metavar="RANGE", help="Keep only these steps, numbered as in the summary: 3-5."),
    click.option("--step-label", metavar="PATTERN", help="What marks a step for --steps, as in summarize."),
    click.option("--keep-streams", is_flag=True, help="Leave a replay's kernels on the streams that they ran on."),
)


def annotating_options(command: F) -> F:
    """Adds the options that `annotate` and `open` share."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return options_of("annotate")(command)


def write_with_progress(trace: str, output: str, options: dict[str, Any]) -> Written:
    from trace_tools.api.annotating import write_annotated

    with progress_bar("Annotating") as progress:
        written = write_annotated(trace, output, options, progress)
    if options["auto"] and written.bands:
        show_note(f"--auto added tracks of {' and '.join(written.bands)}; --no-auto shows only the labels.")
    if written.options_without_effect:
        show_note(" ".join(written.options_without_effect))
    show_warnings(written.warnings)
    return written


@click.command(cls=CommandWithHeadings)
@click.argument("trace")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="The file to write. Its ending picks the format: .json, .json.gz, .json.zst or .pftrace.",
)
@annotating_options
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is any warning. The file is still written.")
def annotate(trace: str, output: str, strict: bool, **options: Any) -> None:
    """Write a copy of a trace that shows its labels in Perfetto.

    TRACE is a PyTorch profiler trace, a Nsight Systems recording, or - for standard input.
    """
    if write_with_progress(trace, output, options).warnings and strict:
        raise click.exceptions.Exit(1)
