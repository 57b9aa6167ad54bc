"""Users' text, made safe to show and put in order."""

from __future__ import annotations

import re
from typing import Any


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out so that a terminal cannot act on them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def natural(text: str) -> tuple[list[Any], str]:
    """A sort key that puts `layers.2` before `layers.10`."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text
