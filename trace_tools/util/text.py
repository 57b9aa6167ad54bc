"""Users' text, made safe to show."""

from __future__ import annotations


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out so that a terminal cannot act on them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
