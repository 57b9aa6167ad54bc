"""How inferred blocks appear in a path: `decode/(block A.3)/#07 Marlin` is the 7th kernel of the 4th repetition."""

from __future__ import annotations

import re
import string
from typing import NamedTuple

from trace_tools.model.paths import Path

_BLOCK = re.compile(r"\(block ([A-Z]+)\.(?:\d+|\*)\)")


class Position(NamedTuple):
    """What usually runs at one place in a block. A shape that the trace does not give is `()`."""

    kernel: str
    category: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    #: Whether some blocks of one step run another kernel here, or launch it with another shape.
    varies: bool


def pattern_letter(number: int) -> str:
    """A, B, ... Z, AA, AB, ..."""
    rest, last = divmod(number, 26)
    return (pattern_letter(rest - 1) if rest else "") + string.ascii_uppercase[last]


def block_part(pattern: str, repetition: int) -> str:
    return f"(block {pattern}.{repetition})"


def pattern_of(part: str) -> str | None:
    """`A` for `(block A.3)` and for the folded `(block A.*)`."""
    found = _BLOCK.fullmatch(part)
    return found[1] if found else None


def with_letter(part: str, pattern: str) -> str:
    """`(block C.3)` for `(block A.3)` and `C`."""
    return f"(block {pattern}.{part.rpartition('.')[2]}"


def is_block(part: str) -> bool:
    return part.startswith("(block ") and pattern_of(part) is not None


def proven(path: Path) -> Path:
    """The path without its block and what is below that."""
    return next((path[:depth] for depth, part in enumerate(path) if is_block(part)), path)
