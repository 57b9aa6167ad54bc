"""Lays a document out in columns of fixed width."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from ..util.text import printable
from .document import Document, Row, Style, Text, TextTable

Line = list[tuple[str, Style]]

_WIDEST_TEXT = 100
#: Columns move closer together before names get less room than this; and names never get less than the second.
_COMFORTABLE, _NARROWEST = 34, 16


def lay_out(document: Document, width: int) -> list[Line]:
    lines: list[Line] = []
    for section in filter(None, document):
        if lines:
            lines.append([])
        for block in section:
            lines += _table(block, width) if isinstance(block, TextTable) else _text(block, width)
    return lines


def plain(lines: Iterable[Line]) -> str:
    return "\n".join("".join(text for text, _ in line) for line in lines)


def _text(block: Text, width: int) -> Iterator[Line]:
    first, rest = ("- ", "  ") if block.bullet else ("", "")
    room = max(min(width, _WIDEST_TEXT) - len(first), _NARROWEST)
    wrapped = textwrap.wrap(printable(block.text), room, break_on_hyphens=False, break_long_words=False)
    for index, text in enumerate(part for line in wrapped for part in _wrap(line, room)):
        yield [((rest if index else first) + text, block.style)]


def _table(table: TextTable, width: int) -> Iterator[Line]:
    rows = [Row(table.headings[0], table.headings[1:], style="bold"), *table.rows]
    names, guides = [printable(row.name) for row in rows], _guides(rows)
    cells = [[printable(cell) for cell in row.cells] for row in rows]
    sizes = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    wanted = max(len(guide) + _width(name) for (guide, _), name in zip(guides, names, strict=True))
    gap = 2 if width - sum(sizes) - 2 * len(sizes) >= min(wanted, _COMFORTABLE) else 1
    room = min(wanted, max(width - sum(sizes) - gap * len(sizes), _NARROWEST))
    for row, name, (guide, under), texts in zip(rows, names, guides, cells, strict=True):
        if len(guide) + _width(name) > room and len(guide) > room - _NARROWEST // 2:
            # Too deep to draw: a number says how deep.
            mark = f"{len(row.path)}:"
            kept = max(room - _NARROWEST // 2 - len(mark), 2)
            guide, under = mark + guide[-kept:], " " * len(mark) + under[-kept:]
        space = room - len(guide)
        parts = _wrap(name, space)
        if row.clip and len(parts) > 1:
            # Kernels of one family differ at the end as often as at the start.
            tail = _cut(name[::-1], space // 3)[::-1]
            parts = [_cut(name, space - 1 - _width(tail)) + "…" + tail]
        figures = "".join(" " * (gap + size - _width(text)) + text for size, text in zip(sizes, texts, strict=True))
        yield [(guide, "dim"), ((parts[0] + " " * (space - _width(parts[0])) + figures).rstrip(), row.style)]
        yield from ([(under, "dim"), (part, row.style)] for part in parts[1:])


def _guides(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """The tree's lines before each row's name, and before the rest of a name that wraps."""
    guides = []
    continues: list[bool] = []  # for each level, whether a later row hangs from the same parent
    for row in reversed(rows):
        depth = len(row.path)
        continues = (continues + [False] * depth)[:depth]
        above = "".join("│ " if more else "  " for more in continues[:-1])
        own = ("", "") if not depth else ("├ ", "│ ") if continues[-1] else ("└ ", "  ")
        guides.append((above + own[0], above + own[1]))
        if depth:
            continues[-1] = True
    return guides[::-1]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    marks = ("Mn", "Me")
    return sum(0 if unicodedata.category(c) in marks else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _cut(text: str, width: int) -> str:
    text = text[:width]
    while len(text) > 1 and _width(text) > width:
        text = text[:-1]
    return text


def _wrap(text: str, width: int) -> list[str]:
    """Breaks after a separator where there is one in the second half of the line."""
    parts, at = [], 0
    while len(part := _cut(text[at : at + width], width)) < len(text) - at:
        after = max(map(part.rfind, "/ ._:#(")) + 1
        parts.append(part[:after] if after > len(part) // 2 else part)
        at += len(parts[-1])
    return [*parts, text[at:]]
