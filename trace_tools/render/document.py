"""A result as people read it, and that as Markdown for a pull request and as HTML for a notebook."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape
from typing import Literal, NamedTuple

from trace_tools.model.warnings import TraceWarning
from trace_tools.util.text import printable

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


_CSS = {
    "": "",
    "bold": "font-weight:bold",
    "dim": "opacity:.65",
    "cyan": "opacity:.8",
    "red": "color:#d1453b",
    "green": "color:#2e9147",
    "yellow": "color:#b07d10",
}


def markdown(document: Document) -> str:
    blocks = (block for section in document for block in section)
    return "\n\n".join(_markdown_table(b) if isinstance(b, TextTable) else _markdown_text(b) for b in blocks)


def _markdown_text(block: Text) -> str:
    text = re.sub(r"^(\d*)([-+=.)])(?= |$)", r"\1\\\2", _escaped(block.text))
    return f"- {text}" if block.bullet else f"**{text}**" if block.style == "bold" else text


def _markdown_table(table: TextTable) -> str:
    """Markdown has no trees, so each row has its whole path."""
    lines = [[*map(_escaped, table.headings)], [":--", *["--:"] * (len(table.headings) - 1)]]
    for row in table.rows:
        lines.append([_code(row.full_name or row.name), *map(_escaped, row.cells)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$@:]", r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    """In a code span nothing is a link, a mention or a tag. A table still splits at a bare bar."""
    text = printable(text).replace("|", r"\|") or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def html(document: Document) -> str:
    parts = []
    for block in (block for section in document for block in section):
        if isinstance(block, Text):
            parts.append(f'<p style="margin:.3em 0;{_CSS[block.style]}">{_html(block.text)}</p>')
            continue
        first, *rest = map(_html, block.headings)
        parts.append(
            f'<table><tr><th style="text-align:left">{first}</th>{"".join(f"<th>{h}</th>" for h in rest)}</tr>'
        )
        for row in block.rows:
            name = f'<td style="text-align:left;padding-left:{row.depth + 0.5}em">{_html(row.name)}</td>'
            cells = "".join(f'<td style="text-align:right">{_html(cell)}</td>' for cell in row.cells)
            parts.append(f'<tr style="{_CSS[row.style]}">{name}{cells}</tr>')
        parts.append("</table>")
    # The classes keep a notebook's MathJax from reading dollar signs in labels.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _html(text: str) -> str:
    return escape(printable(text))
