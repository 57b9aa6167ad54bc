"""A result as people read it, before it is laid out for a terminal, Markdown or a notebook."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from trace_tools.model.warnings import TraceWarning

#: The names are rich's.
Style = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]


class Row(NamedTuple):
    name: str
    cells: tuple[str, ...]
    #: How far down a tree it hangs.
    depth: int = 0
    style: Style = ""
    #: Its whole path, for a layout that cannot draw a tree.
    full_name: str = ""
    #: Ever shorter stand-ins for a name that does not fit. The last is wrapped if it does not fit either.
    shorter_names: tuple[str, ...] = ()


class TextTable(NamedTuple):
    headings: tuple[str, ...]
    rows: list[Row]
    #: The headings of the columns that may give way to names in a narrow terminal, the first to go first.
    dispensable: tuple[str, ...] = ()


class Text(NamedTuple):
    text: str
    style: Style = ""
    bullet: bool = False


Block = TextTable | Text
#: Sections, between which a terminal leaves a blank line. All text is raw: each layout escapes it in its own way.
Document = list[list[Block]]


def warning_section(warnings: Iterable[TraceWarning]) -> list[Block]:
    return [Text(f"warning [{warning.code}]: {warning.message}", "yellow", bullet=True) for warning in warnings]
