"""The ranges of numbers by which users choose steps, replays and devices."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from trace_tools.util.arrays import Bools, Ints
from trace_tools.util.errors import InputError

#: Where a range such as `3-` ends.
_NO_END = 1 << 62


class Numbers(NamedTuple):
    """Numbers as a user writes them: `3`, `3-5`, `3-` or several of these with commas. Both ends are included."""

    text: str
    spans: tuple[tuple[int, int], ...]

    @staticmethod
    def parse(value: str | int | range, option: str) -> Numbers:
        text = ",".join(map(str, value)) if isinstance(value, range) else str(value)
        spans = []
        for part in text.split(","):
            found = re.fullmatch(r"\s*(\d{1,18})\s*(?:(-)\s*(\d{1,18})?\s*)?", part)
            if not found or found[3] and int(found[3]) < int(found[1]):
                raise InputError(option, f"{text!r} is no range of numbers", "Write it as 3, 3-5, 3- or 1,4-6")
            first, dash, last = found.groups()
            spans.append((int(first), int(last or _NO_END) if dash else int(first)))
        return Numbers(text, tuple(spans))

    def holds(self, numbers: Ints) -> Bools:
        held = np.zeros(len(numbers), bool)
        for low, high in self.spans:
            held |= (numbers >= np.int64(low)) & (numbers <= np.int64(high))
        return held
