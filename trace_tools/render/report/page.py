"""Puts data, style and scripts into one file, and turns the terminal's tables and sentences into data for it."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import string
import zlib
from collections.abc import Iterable
from importlib import resources
from typing import Any

from trace_tools.analyse.results import Breakdown
from trace_tools.render.document import Block, Text
from trace_tools.render.headline import PART_NAMES
from trace_tools.util.text import printable

Json = dict[str, Any]

_SCRIPTS = ("common", "address", "model", "flame", "table", "details", "overview", "timeline", "plots", "ranks", "main")


def html_page(title: str, data: Json) -> str:
    def asset(name: str) -> str:
        return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")

    script = "\n".join(asset(f"{name}.js") for name in _SCRIPTS)
    return string.Template(asset("page.html")).substitute(
        title=html.escape(printable(title)),
        style=asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Packed, a page is a tenth of the size, and no text in its data can be taken for markup.
        data=base64.b64encode(zlib.compress(json.dumps(_printable(data), separators=(",", ":")).encode())).decode(),
    )


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    return [_printable(item) for item in value] if isinstance(value, list | tuple) else value


def blocks(section: Iterable[Block]) -> list[Json]:
    return [
        {"text": block.text, "style": block.style}
        if isinstance(block, Text)
        else {"headings": block.headings, "rows": [(row.name, *row.cells) for row in block.rows]}
        for block in section
    ]


def elapsed_bar(name: str, elapsed_ns: int, breakdown: Breakdown) -> Json:
    parts = [(part, getattr(breakdown, field)) for field, part in PART_NAMES.items()]
    return {"name": name, "elapsed_ns": elapsed_ns, "parts": parts}


def filter_notice(flags: str) -> list[str]:
    return [f"Filtered: every figure here is of the events that pass {flags}, not of the whole trace."] if flags else []
