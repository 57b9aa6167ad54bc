"""The entry point, and the one place where errors become a message and an exit status."""

from __future__ import annotations

from typing import Any

import click

from trace_tools.util.errors import InputError
from trace_tools.util.text import printable

# A command's module imports only click at its top, so that --help stays fast.
from .annotate import annotate
from .diff import diff
from .doctor import doctor
from .open import open_
from .report import report
from .run import run
from .summarize import summarize


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphlabel", prog_name="graphlabel")
def main() -> None:
    """Give every kernel in a CUDA graph replay the name of the code that it came from."""


main.add_command(summarize)
main.add_command(annotate)
main.add_command(open_)
main.add_command(diff)
main.add_command(report)
main.add_command(run)
main.add_command(doctor)
