"""Results on standard output: in colour on a terminal, and plain in a pipe."""

from __future__ import annotations

import io
import shutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from trace_tools.util.text import printable

from .stderr import show_warnings

if TYPE_CHECKING:
    from trace_tools.model.warnings import TraceWarning
    from trace_tools.render.document import Document


def show_table(document: Document) -> None:
    from trace_tools.render.terminal import lay_out, plain

    lines = lay_out(document, shutil.get_terminal_size().columns)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if not sys.stdout.isatty():
        click.echo(plain(lines))
        return
    from rich.console import Console
    from rich.text import Text

    Console().print(Text("\n").join(Text.assemble(*line) for line in lines), soft_wrap=True)


def show_data(text: str) -> None:
    """UTF-8 whatever the locale, as programs expect."""
    click.echo(text.encode(errors="backslashreplace"))


def finish(warnings: Sequence[TraceWarning], strict: bool, note: str | None = None) -> None:
    """`note` is for what a format has no place for."""
    if note:
        click.echo(printable(note), err=True)
    show_warnings(warnings)
    if strict and warnings:
        raise click.exceptions.Exit(1)
