"""A sequence of GPU events as a string, one character each, so that Python's fast string search can work on it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from trace_tools.model.categories import event_category
from trace_tools.model.kernel_names import short_name
from trace_tools.model.trace import Signature
from trace_tools.util.arrays import Ints, ints

#: Stands for an event that is already in a block. No pattern holds it, and none is followed across it.
TAKEN = "\0"
#: There is a character for this many signatures.
MOST_SIGNATURES = 0x10FFFF

_BACKWARD = re.compile(r"(?i)backward|bwd|bprop|grad|cutlassB")


class Alphabet:
    """A character is a signature's number plus one. Spelt by name, it is that of the first signature of its name."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        first: dict[str, int] = {}
        self._by_name = ints(first.setdefault(each.name, number) for number, each in enumerate(signatures))

    def by_name(self, signatures: Ints) -> str:
        return self.by_shape(self._by_name[signatures])

    def by_shape(self, signatures: Ints) -> str:
        return from_codes(signatures.astype(np.int32) + 1)

    def name(self, character: str) -> str:
        return self.signatures[ord(character) - 1].name

    def category(self, character: str) -> str:
        if character == TAKEN:
            return ""
        kind, name, *_ = self.signatures[ord(character) - 1]
        return event_category(kind, name)

    def is_like_a_layer(self, template: str) -> bool:
        return any(self.category(character) in ("attention", "normalization") for character in set(template))

    def is_backward(self, template: str) -> bool:
        return any(_BACKWARD.search(short_name(self.name(character))) for character in set(template))


def codes(text: str) -> Ints:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def from_codes(numbers: Ints) -> str:
    return numbers.astype("<i4").tobytes().decode("utf-32-le", "surrogatepass")
