"""Lays a document out in columns of fixed width."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from trace_tools.render.document import Document, Row, Style, Text, TextTable
from trace_tools.util.text import printable

Line = list[tuple[str, Style]]

_WIDEST_TEXT = 100
#: Columns move closer together before names get less room than this; and names never get less than the second.
_COMFORTABLE, _NARROWEST = 34, 16
#: Dispensable columns go before names get less room than this.
_ROOMY = 44
_BETWEEN_WORDS = re.compile(r"(?<=[/ ._:,-])(?![/ ._:#])|(?<=[^\W_])(?=[(<\[])|(?<=[a-z])(?=[A-Z][a-z])")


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
    # A figure stays on one line with its unit. No text holds a NUL once it is printable.
    glued = re.sub(r"(?<=\d) (?=[nµm]?s\b)", "\0", printable(block.text))
    lines = textwrap.wrap(glued, room, break_on_hyphens=False, break_long_words=False)
    wrapped = (line.replace("\0", " ") for line in lines)
    for index, text in enumerate(part for line in wrapped for part in _wrap(line, room)):
        yield [((rest if index else first) + text, block.style)]


def _table(table: TextTable, width: int) -> Iterator[Line]:
    rows = [Row(table.headings[0], table.headings[1:], style="bold"), *table.rows]
    guides = _guides(rows)
    wanted = max(len(guide) + _width(printable(row.name)) for (guide, _), row in zip(guides, rows, strict=True))
    sizes = {n: max(_width(printable(row.cells[n])) for row in rows) for n in range(len(table.headings) - 1)}

    def room_for_names(gap: int) -> int:
        return width - sum(sizes.values()) - gap * len(sizes)

    for heading in table.dispensable:
        if heading in table.headings and room_for_names(2) < min(wanted, _ROOMY):
            del sizes[table.headings.index(heading) - 1]
    gap = 2 if room_for_names(2) >= min(wanted, _COMFORTABLE) else 1
    room = min(wanted, max(room_for_names(gap), _NARROWEST))
    for row, (guide, under) in zip(rows, guides, strict=True):
        cells = {n: printable(row.cells[n]) for n in sizes}
        figures = "".join(" " * (gap + size - _width(cells[n])) + cells[n] for n, size in sizes.items())
        yield from _row(row, guide, under, room, figures)


def _row(row: Row, guide: str, under: str, room: int, figures: str) -> Iterator[Line]:
    """`room` is for the guide and the name."""
    names = [printable(name) for name in (row.name, *row.shorter_names)]
    name = next((name for name in names if len(guide) + _width(name) <= room), names[-1])
    if len(guide) + _width(name) > room and len(guide) > room - _NARROWEST // 2:
        # Too deep to draw: a number says how deep.
        mark = f"{row.depth}:"
        kept = max(room - _NARROWEST // 2 - len(mark), 2)
        guide, under = mark + guide[-kept:], " " * len(mark) + under[-kept:]
    space = room - len(guide)
    if _width(name) <= space:
        yield [(guide, "dim"), ((name + " " * (space - _width(name)) + figures).rstrip(), row.style)]
        return
    # A name that is too long takes the whole width, and the figures follow on its last line or the next.
    line = space + _width(figures)
    *parts, last = _wrap(next((name for name in names if _width(name) <= line), names[-1]), line)
    if _width(last) > space:
        parts, last = [*parts, last], ""
    for part in (*(part.rstrip() for part in parts), (last + " " * (space - _width(last)) + figures).rstrip()):
        yield [(guide, "dim"), (part, row.style)]
        guide = under


def _guides(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """The tree's lines before each row's name, and before the rest of a name that wraps."""
    guides = []
    continues: list[bool] = []  # for each level, whether a later row hangs from the same parent
    for row in reversed(rows):
        depth = row.depth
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
    """Breaks between words, the humps of CamelCase counting as words. Only a word longer than a line is cut."""
    parts, at = [], 0
    while len(part := _cut(text[at : at + width], width)) < len(text) - at:
        places = [found.start() for found in _BETWEEN_WORDS.finditer(text[at : at + len(part) + 1])]
        parts.append(part[: max((place for place in places if 0 < place <= len(part)), default=len(part))])
        at += len(parts[-1])
    return [*parts, text[at:]]
