"""`graphlabel annotate`."""

from __future__ import annotations

import signal
import sys
from typing import TYPE_CHECKING, Any

import click

from .labelling import F, labelling_options
from .stderr import progress_bar, show_warnings

if TYPE_CHECKING:
    from trace_tools.annotate import Outcome

_OPTIONS = (
    click.option("--replays", metavar="RANGE", help="Keep only these replays, counted from 0, as in 3-5 or 1,4-6."),
    click.option("--steps", metavar="RANGE", help="Keep only these steps: the N of ProfilerStep#N, as in 3-5."),
    click.option("--step-label", metavar="NAME", help="Take each entry into this range as a step, counted from 0."),
    click.option("--keep-streams", is_flag=True, help="Leave a replay's kernels on the streams that they ran on."),
)


def annotating_options(command: F) -> F:
    """Adds the options that `write_annotated` takes."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return labelling_options(command)


def write_annotated(
    trace: str,
    output: str,
    *,
    replays: str | None,
    steps: str | None,
    step_label: str | None,
    keep_streams: bool,
    force: bool = False,
    **labelling: Any,
) -> Outcome:
    from trace_tools.annotate import annotate_file
    from trace_tools.annotate.cut import Selection
    from trace_tools.attribute.load import Labelling

    arguments = (trace, output, Labelling.of(**labelling), Selection.of(replays, steps, step_label))
    with progress_bar("Annotating") as progress:
        outcome = annotate_file(*arguments, keep_streams=keep_streams, force=force, progress=progress)
    show_warnings(outcome.warnings)
    return outcome


def unwind_on_termination() -> None:
    """Lets temporary files be removed when a scheduler or a closed terminal ends the command, as after Ctrl-C."""
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
            click.get_current_context().call_on_close(lambda number=number: signal.signal(number, signal.SIG_DFL))


@click.command()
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

    TRACE is a PyTorch profiler trace, or - for standard input.
    """
    unwind_on_termination()
    if write_annotated(trace, output, **options).warnings and strict:
        sys.exit(1)
