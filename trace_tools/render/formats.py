"""The output formats that `--format` offers. Each imports its writer when it is used, so that --help stays fast."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from trace_tools.render.document import Document


class OutputFormat(NamedTuple):
    #: From a public result to text, or to a document that is still to be fitted to the terminal.
    write: Callable[[Any], str | Document]
    #: Whether `--auto` is on by default.
    for_people: bool = False
    #: Whether it has a place for what a trace says of itself. If not, that goes to standard error.
    holds_notes: bool = True
    commands: tuple[str, ...] = ("summarize", "diff")
    #: The keywords of the options whose figures it has no place for.
    cannot_show: tuple[str, ...] = ()
    #: The same for a diff.
    cannot_compare: tuple[str, ...] = ()


def _json(result: Any) -> str:
    from trace_tools.render.data import json_text

    return json_text(result.to_dict())


def _csv(result: Any) -> str:
    from trace_tools.render.data import csv_text

    return csv_text(result.labels)


def _markdown(result: Any) -> str:
    from trace_tools.render.document import markdown, warning_section

    # Whoever reads the pull request does not see standard error.
    return markdown([*result._for_a_pull_request(), warning_section(result._warnings_to_show())])


_ROOFLINE = ("roofline", "peak_flops", "peak_bandwidth")

OUTPUT_FORMATS = {
    "table": OutputFormat(lambda result: result._document(), for_people=True),
    "json": OutputFormat(_json),
    "csv": OutputFormat(_csv, holds_notes=False, cannot_compare=(*_ROOFLINE, "fail_above")),
    "markdown": OutputFormat(_markdown, for_people=True),
    "folded": OutputFormat(
        lambda result: result._folded(),
        holds_notes=False,
        commands=("summarize",),
        cannot_show=("per_step", "per_replay", "idle", "critical", *_ROOFLINE),
    ),
}
