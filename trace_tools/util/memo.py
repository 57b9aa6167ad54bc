"""A cache for hot loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

V = TypeVar("V")


class Memo(dict[Any, V]):
    """`memo[key]` is `compute(key)`, as fast as a dict where it is known. At `limit` entries it forgets them all."""

    def __init__(self, compute: Callable[[Any], V], limit: int | None = None) -> None:
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: Any) -> V:
        if self._limit and len(self) >= self._limit:
            self.clear()
        value = self[key] = self._compute(key)
        return value
