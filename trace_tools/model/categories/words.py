"""The small language in which the rules are written.

A name is cut into lower-case words at underscores and capitals, so `fusedRMSNormKernel` and `fused_rms_norm_kernel`
are alike. A rule lists phrases, with spaces between them, and fits a name that holds any of them:

    rms_norm    these whole words, one after the other
    conv*       a word that begins so; `*gemm` is one that ends so, and `*gemm*` one that holds it
    ^nccl*      the same, at the start of the function's name or of one of its namespaces
    dpsk::ep    a namespace, and the start of what is in it
    ^triton$    the whole of the name's last part
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# The model Gemma and the library FBGEMM, which is mostly embeddings, are no matrix products.
_MISLEADING = re.compile(r"gemma|fbgemm")


def spell(identifiers: Iterable[str]) -> str:
    """`ns` and `fooBar` become `^_ns_^_foo_bar_$`, in which each phrase is a plain substring."""
    parts = (_BREAK.sub("_", identifier).strip("_").lower() for identifier in identifiers)
    return _MISLEADING.sub("", "".join(f"^_{part}_" for part in parts)) + "$"


def _substring(phrase: str) -> str:
    anchored = f"_{phrase}_".replace("_^", "^_").replace("$_", "_$").replace("::", "_^_")
    return anchored.removeprefix("_*").removesuffix("*_")


class Phrases:
    def __init__(self, text: str) -> None:
        self._substrings = tuple(map(_substring, text.split()))

    def found_in(self, spelt: str) -> bool:
        return any(map(spelt.__contains__, self._substrings))


class Rule:
    """Gives `category` to a name that holds one of `phrases`, and one of `given` too if that is not empty."""

    def __init__(self, category: str, phrases: str, given: str = "") -> None:
        self.category = category
        self._phrases = Phrases(phrases)
        self._given = Phrases(given) if given else None

    def fits(self, spelt: str) -> bool:
        return (self._given is None or self._given.found_in(spelt)) and self._phrases.found_in(spelt)


def first_fit(rules: Iterable[Rule], spelt: str) -> str | None:
    return next((rule.category for rule in rules if rule.fits(spelt)), None)
