"""The options that `summarize`, `diff` and `report` share, and a --help that groups options by question."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_LABELLING = "Where do the labels come from?"


class Grouped(click.Command):
    """Lists options under the heading that `group` gave them. The others are the labelling options."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                heading = "Output" if "--help" in param.opts else getattr(param, "heading", _LABELLING)
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            formatter.write_paragraph()
            formatter.write_text(heading if heading.endswith("?") else f"{heading}:")
            with formatter.indentation():
                formatter.write_dl(records, col_max=22)


class _Option(click.Option):
    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


#: The arguments of `click.option`.
Spec = tuple[tuple[str, ...], dict[str, Any]]


def option(*names: str, help: str, **settings: Any) -> Spec:
    return names, {"help": help, **settings}


def flag(*names: str, help: str) -> Spec:
    return option(*names, help=help, is_flag=True)


def group(heading: str, *options: Spec) -> Callable[[F], F]:
    def add(command: F) -> F:
        for names, settings in reversed(options):
            command = click.option(*names, cls=_Option, heading=heading, **settings)(command)
        return command

    return add


DEPTH = option("--depth", type=click.IntRange(0), metavar="N", help="Only N levels of the tree.")
TOP = option("--top", type=click.IntRange(1), metavar="N", help="Only the first N rows under each label.")
MATCH = option(
    "--match",
    multiple=True,
    metavar="PATTERN",
    help="Only labels whose name or path matches, as in '*attn*', with what is above and below them.",
)
FOLD = flag("--fold", help="Merge numbered labels, so that layers.0 to layers.31 become layers.*.")
STRICT = flag("--strict", help="Exit with status 1 if there is any warning.")

SELECTION = (
    option("--graph", multiple=True, metavar="PATTERN", help="Only replays of the graphs with this name."),
    option("--steps", metavar="RANGE", help="Only these steps, as in 3, 3-5, 3- or 1,4-6."),
    option("--replays", metavar="RANGE", help="Only these replays, numbered from 0."),
    option("--device", metavar="RANGE", help="Only these devices."),
    option("--step-label", metavar="PATTERN", help="The range that marks a step, in place of ProfilerStep."),
)

many_files = group(
    "Which rank is slow, of several files, a folder or a glob?",
    option("--jobs", type=click.IntRange(1), metavar="N", help="Read N files at once. The default is one per core."),
    option("--scheduler", metavar="ADDRESS", help="Read them on this Dask cluster, whose workers must see the files."),
)
