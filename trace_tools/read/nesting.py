"""The limit on how deep JSON may nest."""

from __future__ import annotations

import re

import numpy as np

MAX_NESTING = 200

_BLOCK = 64
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_ADD_BYTES = np.uint64(0x0101010101010101)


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
    step = (folded == 0x7B).view(np.uint8) + (folded != 0x7D).view(np.uint8)  # 1 more than the change in depth
    lanes = np.einsum("ij->i", step.view(np.uint64).reshape(-1, _BLOCK // 8))
    depth = np.cumsum((lanes * _ADD_BYTES >> np.uint64(56)).astype(np.int64) - _BLOCK)
    floor = np.minimum(np.minimum.accumulate(depth), 0)
    return bool((depth - floor).max() + _BLOCK > MAX_NESTING)
