"""The options that decide an event's path, which every command that reads a trace takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    click.option(
        "--labels",
        multiple=True,
        metavar="FILE",
        help="A label map, a mark_kernels pickle, or a trace (or folder of traces) to borrow labels from: "
        "the same step run eagerly, or a profiled capture. May be repeated.",
    ),
    click.option(
        "--hide", multiple=True, metavar="PATTERN", help="Leave matching names out of every path, as in '## *'."
    ),
    click.option(
        "--modules/--no-modules",
        default=None,
        help="Use the trace's nn.Module events as labels. The default is to do so only when --labels names a trace.",
    ),
    click.option(
        "--backward",
        type=click.Choice(["forward", "launch"]),
        default="forward",
        help="Put backward kernels under their forward code (the default), or under the labels around backward().",
    ),
)


def labelling_options(command: F) -> F:
    """Adds the arguments of `trace_tools.load.Labelling.of`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
