"""Tells kernels that came or went from those that only have a finer or a coarser label than before.

If one trace has `gemm` under `model` and the other under `model/attention`, the rows say that it went from the one
and came to the other. But it runs as it did.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from trace_tools.analyse.compare.diff import DiffRow
from trace_tools.model.paths import Path


def without_moves(rows: Sequence[DiffRow]) -> list[DiffRow]:
    """The rows, less the kernels that went from one label and came to one above or below it."""
    came_near = _listed_near({row.path: row.kernels_added for row in rows})
    went_near = _listed_near({row.path: row.kernels_removed for row in rows})
    return [
        replace(
            row,
            kernels_added=tuple(name for name in row.kernels_added if not went_near(row.path, name)),
            kernels_removed=tuple(name for name in row.kernels_removed if not came_near(row.path, name)),
        )
        for row in rows
    ]


def _listed_near(kernels: dict[Path, Sequence[str]]) -> Callable[[Path, str], bool]:
    """Gives a test of whether a kernel is listed at a path, above it or below it."""
    at = {(path, _plain(name)) for path, names in kernels.items() for name in names}
    at_or_below = {(above, name) for path, name in at for above in _at_and_above(path)}

    def test(path: Path, name: str) -> bool:
        return (path, _plain(name)) in at_or_below or any((above, _plain(name)) in at for above in _at_and_above(path))

    return test


def _at_and_above(path: Path) -> list[Path]:
    return [path[:depth] for depth in range(len(path) + 1)]


def _plain(name: str) -> str:
    """The profiler calls a memset `Memset (Device)`, but `Memset (Unknown)` in a replay."""
    return "Memset" if name.startswith("Memset (") else name
