"""Orders and cuts the rows of a tree. No figure changes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from ..model.paths import ROOT, Path, join, matcher
from .options import ViewOptions
from .results import LabelRow


class HasPath(Protocol):
    @property
    def path(self) -> Path: ...


R = TypeVar("R", bound=HasPath)


def natural(text: str) -> tuple[list[Any], str]:
    """A sort key that puts `layers.2` before `layers.10`."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def shaped(rows: Sequence[LabelRow], shape: ViewOptions, first: Mapping[Path, int]) -> tuple[LabelRow, ...]:
    """`rows` begin with the root, and so does the result. `first` is when each path first ran."""
    sort = shape.sort or ("self" if shape.flat else "time")

    def key(row: LabelRow) -> tuple[Any, ...]:
        if sort == "name":
            return tuple(map(natural, row.path))
        if sort == "start":
            return first[row.path], row.path
        return -getattr(row, sort if sort == "calls" else f"{sort}_ns"), -row.time_ns, row.path

    rows = narrowed(rows, shape, ancestors=not shape.flat)
    if shape.flat:
        own = (row for row in rows[1:] if row.self_events or sort != "self" or len(row.path) == shape.depth)
        rows = [rows[ROOT], *sorted(own, key=key)[: shape.top]]
    else:
        rows = in_tree_order(rows, key, shape.top)
    return tuple(replace(row, kernels=row.kernels[: shape.top]) if row.kernels else row for row in rows)


def narrowed(rows: Sequence[R], shape: ViewOptions, ancestors: bool = True) -> Sequence[R]:
    """The root, and the rows within `depth` that match or lie below a match; with `ancestors`, also those above one."""
    if shape.match:
        matches = matcher(shape.match)
        kept: set[Path] = set()
        for path in sorted((row.path for row in rows if row.path), key=len):
            if path[:-1] in kept or matches(path[-1]) or matches(join(path)):
                kept.add(path)
        if ancestors:
            kept |= {path[:depth] for path in kept if path[:-1] not in kept for depth in range(len(path))}
        rows = [row for row in rows if row.path in kept or not row.path]
    return rows if shape.depth is None else [row for row in rows if len(row.path) <= shape.depth]


def in_tree_order(rows: Sequence[R], key: Callable[[R], Any], top: int | None = None) -> list[R]:
    """Each row before its children, of which the first `top` by `key` are kept."""
    below = children(rows)
    ordered, pending = [], [rows[ROOT]]
    while pending:
        ordered.append(row := pending.pop())
        if row.path in below:
            pending += sorted(below[row.path], key=key)[:top][::-1]
    return ordered


def children(rows: Iterable[R]) -> dict[Path, list[R]]:
    below: dict[Path, list[R]] = defaultdict(list)
    for row in rows:
        if row.path:
            below[row.path[:-1]].append(row)
    return below
