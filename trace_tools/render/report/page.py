"""Puts data, style and script into one file, and turns the terminal's tables and sentences into data for it.

`assets/types.d.ts` describes the data.
"""

from __future__ import annotations

import base64
import hashlib
import html
import re
import string
import zlib
from collections.abc import Iterable
from importlib import resources
from typing import Any

import msgspec

from trace_tools.analyse.options import EventFilter
from trace_tools.analyse.results import Breakdown
from trace_tools.render.account import PART_NAMES
from trace_tools.render.document import Block, Text
from trace_tools.util.text import printable
from trace_tools.util.words import listed

Json = dict[str, Any]

_START = 'import "report/main.js";'
#: A flag in running text, with its value where that is one of the few words that such a flag takes.
_FLAGS = re.compile(
    r"(?<![\w`-])(?:--(?:by|backward|gate) [a-z]+|--(?:hide|match|nvtx-domain) (?:'[^']*'|\S*[^\s.,])|--[a-z][a-z-]+)"
)
#: `report` has none of these flags, since its page has all that they show.
_ONLY_OF_SUMMARIZE = ("--all", "--idle", "--critical", "--kernels", "--match", "--per-", "--flat", "--top", "--depth")


def html_page(title: str, data: Json) -> str:
    assets = resources.files(__package__).joinpath("assets")

    def text_of(name: str) -> str:
        return assets.joinpath(name).read_text(encoding="utf-8")

    # The modules go in as they are. An import map gives each its name, and holds its source in place of an address.
    modules = sorted(file.name for file in assets.iterdir() if file.name.endswith(".js"))
    sources = {f"report/{name}": f"data:text/javascript;base64,{_base64(text_of(name).encode())}" for name in modules}
    import_map = msgspec.json.encode({"imports": sources}).decode()
    hashes = (_base64(hashlib.sha256(script.encode()).digest()) for script in (import_map, _START))
    return string.Template(text_of("page.html")).substitute(
        title=html.escape(printable(title)),
        style=text_of("page.css"),
        import_map=import_map,
        start=_START,
        script_hashes=" ".join(f"'sha256-{each}'" for each in hashes),
        # Packed, a page is a tenth of the size, and no text in its data can be taken for markup.
        data=_base64(zlib.compress(msgspec.json.encode(_printable(data), enc_hook=str), 3)),
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def packed(items: Iterable[Any]) -> msgspec.Raw:
    """A long list that holds none of the user's text, as JSON. That takes far less memory than its items do."""
    return msgspec.Raw(msgspec.json.encode(list(items)))


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return value


def with_commands(text: str, command: str = "report") -> str:
    """A reader in a browser has no command to add a flag to, so "pass --x" becomes "pass `graphlabel report --x`"."""

    def whole(flag: re.Match[str]) -> str:
        is_elsewhere = command == "report" and flag[0].startswith(_ONLY_OF_SUMMARIZE)
        return f"`graphlabel {'summarize' if is_elsewhere else command} {flag[0]}`"

    # What stands between backticks is a whole command already.
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if index % 2 else _FLAGS.sub(whole, part) for index, part in enumerate(parts))


def blocks(section: Iterable[Block], command: str = "report") -> list[Json]:
    return [
        {"text": with_commands(block.text, command), "style": block.style}
        if isinstance(block, Text)
        else {
            "headings": block.headings,
            "rows": [
                {"name": row.name, "cells": row.cells, "depth": row.depth, "style": row.style} for row in block.rows
            ],
        }
        for block in section
    ]


def link_rows(table: Json, views: Iterable[Json | None]) -> None:
    """Makes the name of each row of one of `blocks`' tables a link to a view."""
    for row, view in zip(table["rows"], views, strict=True):
        row["view"] = view


def elapsed_bar(name: str, elapsed_ns: int, breakdown: Breakdown, scale_ns: int | None = None, steps: int = 1) -> Json:
    """A bar for so many `steps` together."""
    parts = [(part, steps * getattr(breakdown, field)) for field, part in PART_NAMES.items()]
    return {
        "name": name,
        "elapsed_ns": steps * elapsed_ns,
        "scale_ns": steps * (scale_ns or elapsed_ns),
        "parts": parts,
    }


def filter_notice(wanted: EventFilter) -> list[str]:
    ranges = (("steps", wanted.steps), ("replays", wanted.replays), ("device", wanted.device))
    parts = [f"the graph {' or '.join(wanted.graph)}"] if wanted.graph else []
    parts += [f"{noun} {given.text}" for noun, given in ranges if given]
    if not parts:
        return []
    return [
        f"Filtered: kernel times here are only those of the GPU work in {listed(parts)}, not of the whole trace. "
        "Elapsed time is still that of whole steps, with all that ran in them, and warnings are about the whole file."
    ]
