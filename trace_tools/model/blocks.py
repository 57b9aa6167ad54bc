"""How inferred blocks appear in a path: `decode/(block A.3)/#07 Marlin` is the 7th kernel of the 4th repetition."""

from __future__ import annotations

import string
from typing import NamedTuple

from trace_tools.model.paths import Path


class BlockName(str):
    """The part of a path that is an inferred block. Its type tells it from a label, whatever a label's text may be."""

    pattern: str
    #: None once folded, which is written `(block A.*)`.
    repetition: int | None

    def __new__(cls, pattern: str, repetition: int | None) -> BlockName:
        name = super().__new__(cls, f"(block {pattern}.{'*' if repetition is None else repetition})")
        name.pattern, name.repetition = pattern, repetition
        return name

    def __reduce__(self) -> tuple[type[BlockName], tuple[str, int | None]]:
        return BlockName, (self.pattern, self.repetition)


class Position(NamedTuple):
    """What usually runs at one place in a block. A shape that the trace does not give is `()`."""

    kernel: str
    category: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    #: Whether some blocks of one step run another kernel here, or launch it with another shape.
    varies: bool
    #: For a kernel that runs in each block under a label of its own, that label's path. It keeps that path.
    label: Path | None = None


def pattern_letter(number: int) -> str:
    """A, B, ... Z, AA, AB, ..."""
    rest, last = divmod(number, 26)
    return (pattern_letter(rest - 1) if rest else "") + string.ascii_uppercase[last]


def pattern_of(part: str) -> str | None:
    """`A` for `(block A.3)`, and None for a part that is no block."""
    return part.pattern if isinstance(part, BlockName) else None


def with_letter(part: str, pattern: str) -> str:
    """`(block C.3)` for `(block A.3)` and `C`. A part that is no block stays as it is."""
    return BlockName(pattern, part.repetition) if isinstance(part, BlockName) else part


def is_block(part: str) -> bool:
    return isinstance(part, BlockName)


def proven(path: Path) -> Path:
    """The path without its block and what is below that."""
    return next((path[:depth] for depth, part in enumerate(path) if is_block(part)), path)
