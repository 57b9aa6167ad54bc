"""Results on standard output: in colour on a terminal, and plain in a pipe."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from trace_tools.util.errors import InputError

from .stderr import show_note, show_warnings

if TYPE_CHECKING:
    from trace_tools.model.warnings import TraceWarning
    from trace_tools.render.document import Document


def show_table(document: Document) -> None:
    from trace_tools.render.terminal import lay_out, plain

    lines = lay_out(document, shutil.get_terminal_size().columns)
    with _writing():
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
    with _writing():
        click.echo(text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    if sys.stdout is None:
        raise InputError("standard output", "it is closed", "Send it to a file or a pipe")
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_unwritten()
        cause = f"cannot be written ({error.strerror or error})"
        raise InputError("standard output", cause, "Check that it goes to a place with room") from None


def discard_unwritten() -> None:
    """Else Python would try once more as it exits, and complain."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def finish(warnings: Sequence[TraceWarning], strict: bool, note: str | None = None) -> None:
    """`note` is for what a format has no place for."""
    if note:
        show_note(note)
    show_warnings(warnings)
    if strict and warnings:
        raise click.exceptions.Exit(1)
