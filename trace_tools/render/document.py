"""A result as people read it, before it is laid out for a terminal, Markdown or a notebook."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..model.paths import Path

if TYPE_CHECKING:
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


class Table(NamedTuple):
    headings: tuple[str, ...]
    rows: list[Row]


class Text(NamedTuple):
    text: str
    style: Style = ""
    bullet: bool = False


#: Sections, between which a terminal leaves a blank line. All text is raw: each layout escapes it in its own way.
Document = list[list[Table | Text]]


def warning_section(warnings: Iterable[TraceWarning]) -> list[Table | Text]:
    return [Text(f"warning [{warning.code}]: {warning.message}", "yellow", bullet=True) for warning in warnings]


class Printable:
    """A result that shows itself as a table, with its warnings."""

    warnings: tuple[TraceWarning, ...]

    def _document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        from .terminal import lay_out, plain

        return plain(lay_out([*self._document(), warning_section(self.warnings)], shutil.get_terminal_size().columns))

    def _repr_html_(self) -> str:
        from .markup import html

        return html([*self._document(), warning_section(self.warnings)])
