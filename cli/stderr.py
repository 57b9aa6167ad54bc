"""Progress and warnings, which go to standard error so that results can be piped."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import click

from trace_tools.util.text import printable

if TYPE_CHECKING:
    from trace_tools.model.warnings import TraceWarning

_QUIET_SECONDS = 0.7


def show_note(text: str) -> None:
    _write(printable(text))


def show_text(lines: str) -> None:
    """For text of several lines, in which the user's words have been made printable already."""
    _write(lines)


def show_warnings(warnings: Iterable[TraceWarning]) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    for warning in warnings:
        text = printable(f"warning [{warning.code}]: {warning.message}")
        _write(textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False))


def _write(text: str) -> None:
    """A log that is full is no reason to fail, and there is nowhere to say so."""
    try:
        click.echo(text, err=True)
    except OSError:  # else Python would try once more as it exits, and change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yields a function to call with the work done and its total. A bar appears once the work has proven long."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    began = time.monotonic()
    bar: Callable[[int, int], None] | None = None

    def advance(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - began > _QUIET_SECONDS:
            bar = stack.enter_context(_bar(title))
        if bar:
            bar(done, total)

    with contextlib.ExitStack() as stack:
        yield advance


@contextlib.contextmanager
def _bar(title: str) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(escape(printable(title)))
        yield lambda done, total: progress.update(task, completed=done, total=total)
