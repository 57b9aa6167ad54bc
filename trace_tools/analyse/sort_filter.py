"""Orders and cuts the rows of a tree. No figure changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from trace_tools.analyse.metrics import LabelRow
from trace_tools.analyse.options import ViewOptions
from trace_tools.model.paths import ROOT, Path, join, matcher
from trace_tools.util.text import natural


class HasPath(Protocol):
    @property
    def path(self) -> Path: ...


R = TypeVar("R", bound=HasPath)


def arranged(rows: Sequence[LabelRow], view: ViewOptions, first: Mapping[Path, int]) -> tuple[LabelRow, ...]:
    """`rows` begin with the root, and so does the result. `first` is when each path first ran."""
    sort = view.sort or ("self" if view.flat else "time")

    def key(row: LabelRow) -> tuple[Any, ...]:
        if sort == "name":
            return tuple(map(natural, row.path))
        if sort == "start":
            return first[row.path], row.path
        return -getattr(row, sort if sort == "calls" else f"{sort}_ns"), -row.time_ns, row.path

    rows = narrowed(rows, view, ancestors=not view.flat)
    if view.flat:
        own = (row for row in rows[1:] if row.self_events or sort != "self" or len(row.path) == view.depth)
        rows = [rows[ROOT], *sorted(own, key=key)[: view.top]]
    else:
        rows = in_tree_order(rows, key, view.top)
    return tuple(replace(row, kernels=row.kernels[: view.top]) if row.kernels else row for row in rows)


def narrowed(rows: Sequence[R], view: ViewOptions, ancestors: bool = True) -> Sequence[R]:
    """The root, and the rows within `depth` that match or lie below a match; with `ancestors`, also those above one."""
    if view.match:
        matches = matcher(view.match)
        kept: set[Path] = set()
        for path in sorted((row.path for row in rows if row.path), key=len):
            if path[:-1] in kept or matches(path[-1]) or matches(join(path)):
                kept.add(path)
        if ancestors:
            kept |= {path[:depth] for path in kept if path[:-1] not in kept for depth in range(len(path))}
        rows = [row for row in rows if row.path in kept or not row.path]
    return rows if view.depth is None else [row for row in rows if len(row.path) <= view.depth]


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
