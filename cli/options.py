"""Turns the options that `trace_tools.api.options` declares into flags, under headings that ask a question."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from trace_tools.api.options import OPTIONS, Option
from trace_tools.render.formats import OUTPUT_FORMATS

from .stdout import finish, show_data, show_table

if TYPE_CHECKING:
    from trace_tools.api import Diff, Memory, Summary

F = TypeVar("F", bound=Callable[..., Any])

_OUTPUT = "Output:"


class CommandWithHeadings(click.Command):
    """Lists each declared option under its heading, and the command's own under "Output"."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        headings = {option.keyword: heading for heading, options in OPTIONS.items() for option in options}
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (*OPTIONS, _OUTPUT)}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections[headings.get(param.name or "", _OUTPUT)].append(record)
        for heading, records in sections.items():
            if records:
                formatter.write_paragraph()
                formatter.write_text(heading)
                with formatter.indentation():
                    formatter.write_dl(records, col_max=22)


def options_of(command: str) -> Callable[[F], F]:
    """Adds the declared options of `command`. Each is passed under its keyword, and `auto` is None if not given."""

    def add(function: F) -> F:
        for option in reversed([option for options in OPTIONS.values() for option in options]):
            if command in option.commands:
                function = _flag(option)(function)
        return function

    return add


def _flag(option: Option) -> Callable[[F], F]:
    spelling = option.flag or f"--{option.keyword.replace('_', '-')}"
    settings: dict[str, Any]
    if option.metavar is None:
        settings = {"default": None} if "/" in spelling else {"is_flag": True}
    elif option.repeatable:
        settings = {"multiple": True}
    elif option.choices:
        settings = {"type": click.Choice(option.choices), "default": option.default}
    else:
        settings = {} if option.least is None else {"type": click.IntRange(option.least)}
    return click.option(spelling, option.keyword, metavar=option.metavar, help=option.help, **settings)


def format_option(command: str) -> Callable[[F], F]:
    names = [name for name, output in OUTPUT_FORMATS.items() if command in output.commands]
    help = f"One of {', '.join(names)}. The default is table."
    return click.option("--format", "format_", type=click.Choice(names), default="table", metavar="FORMAT", help=help)


strict_option = click.option("--strict", is_flag=True, help="Exit with status 1 if there is any warning.")


def show(
    result: Summary | Diff | Memory,
    format_: str,
    strict: bool,
    notes: Sequence[str | None],
    without_effect: Iterable[str],
) -> None:
    """Prints the result. Standard error gets `without_effect`, and the `notes` if the format has no place for them."""
    output = OUTPUT_FORMATS[format_]
    written = output.write(result)
    if isinstance(written, str):
        show_data(written)
    else:
        show_table(written)
    asides = [] if output.holds_notes else [note for note in dict.fromkeys(notes) if note]
    finish(result._warnings_to_show(), strict, " ".join([*asides, *result.options_without_effect, *without_effect]))


def without_place(format_: str, keywords: Sequence[str], options: Mapping[str, Any]) -> Iterator[str]:
    """Says which of the options `keywords` were given, though the format cannot show their figures."""
    if flags := [f"--{keyword.replace('_', '-')}" for keyword in keywords if options[keyword]]:
        yield f"--format {format_} has no place for the figures of {', '.join(flags)}: use json."


def note_on_jobs(options: Mapping[str, Any]) -> Iterator[str]:
    if options["jobs"] and options["scheduler"]:
        yield "--jobs has no effect beside --scheduler, whose cluster decides how many files are read at once."
