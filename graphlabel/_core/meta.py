"""Copies of the user's names and `meta` dicts that any JSON writer accepts."""

from __future__ import annotations

import enum
import math
import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any

_MAX_DEPTH = 16


def text(value: str) -> str:
    """Spells out lone surrogates, as the profiler markers do."""
    return value.encode(errors="backslashreplace").decode()


def snapshot(meta: Mapping[Any, Any] | None) -> dict[str, Any] | None:
    return _mapping(meta, ()) if meta else None


def _mapping(value: Mapping[Any, Any], enclosing: tuple[int, ...]) -> dict[str, Any]:
    inner = (*enclosing, id(value))
    return {str(_plain(key, inner)): _plain(item, inner) for key, item in value.items()}


def _plain(value: object, enclosing: tuple[int, ...]) -> object:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    torch = sys.modules["torch"]  # Nothing records a label before it is loaded.
    if isinstance(value, (str, os.PathLike, torch.dtype, torch.device)):
        return text(str(value))
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, torch.Tensor):
        return f"<{value.dtype} {list(value.shape)}>"
    if id(value) not in enclosing and len(enclosing) < _MAX_DEPTH:
        if isinstance(value, Mapping):
            return _mapping(value, enclosing)
        if isinstance(value, (list, tuple, set, frozenset)):
            items = [_plain(item, (*enclosing, id(value))) for item in value]
            return sorted(items, key=str) if isinstance(value, (set, frozenset)) else items
    # Not repr(): that may print a tensor, and reading one back from the GPU invalidates a capture.
    return f"<{type(value).__name__}>"
