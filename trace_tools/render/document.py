"""A result as people read it, before it is laid out for a terminal, Markdown or a notebook."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..model.paths import Path
from ..model.warnings import TraceWarning

#: The names are rich's.
Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]


class Row(NamedTuple):
    """In a tree, `path` is where the row hangs, and `name` its last part or a stand-in such as a kernel's name."""

    name: str
    cells: tuple[str, ...]
    path: Path = ()
    style: Style = ""
    #: Whether a name that is too long may be cut short. A label is wrapped instead.
    clip: bool = False


class TextTable(NamedTuple):
    headings: tuple[str, ...]
    rows: list[Row]


class Text(NamedTuple):
    text: str
    style: Style = ""
    bullet: bool = False


Block = TextTable | Text
#: Sections, between which a terminal leaves a blank line. All text is raw: each layout escapes it in its own way.
Document = list[list[Block]]


def warning_section(warnings: Iterable[TraceWarning]) -> list[Block]:
    return [Text(f"warning [{warning.code}]: {warning.message}", "yellow", bullet=True) for warning in warnings]
