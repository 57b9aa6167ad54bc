"""The limit on how deep JSON may nest."""

from __future__ import annotations

import re

import numpy as np

from trace_tools.util.arrays import Bools, Ints

MAX_NESTING = 200

_BLOCK = 64
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')


def too_deep(text: bytes) -> bool:
    """Whether valid JSON nests deeper than the limit."""
    if len(text) <= 2 * MAX_NESTING or not _may_be_deep(text):
        return False
    folded = np.frombuffer(_STRING.sub(b"", text), np.uint8) | 0x20
    brackets = folded[(folded == 0x7B) | (folded == 0x7D)]
    return bool(np.cumsum(0x7C - brackets.astype(np.int32)).max(initial=0) > MAX_NESTING)


def _may_be_deep(text: bytes) -> bool:
    """A bound from the brackets in each block of 64 bytes, strings included: fast enough to run on every chunk."""
    folded = np.frombuffer(text, np.uint8, len(text) // _BLOCK * _BLOCK) | 0x20  # `[` becomes `{`, and `]` `}`
    depth = np.cumsum(_per_block(folded == 0x7B) - _per_block(folded == 0x7D), dtype=np.int32)
    return bool(max(depth.max(), 0) - min(depth.min(), 0) + _BLOCK > MAX_NESTING)


def _per_block(found: Bools) -> Ints:
    if hasattr(np, "bitwise_count"):  # numpy 2
        counts: Ints = np.bitwise_count(np.packbits(found).view(np.uint64)).view(np.int8)
    else:
        counts = found.reshape(-1, _BLOCK).sum(axis=1, dtype=np.int8)
    return counts
