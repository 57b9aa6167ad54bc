"""Paths, shortened for running text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from trace_tools.model.paths import Path, join


class ShortPathNamer:
    """Names a path in running text. A long one goes by its end: as much as fits, and enough to tell it from `paths`."""

    def __init__(self, paths: Iterable[Path], room: int = 44) -> None:
        self._paths, self._room = set(paths), room
        self._endings: dict[int, Counter[Path]] = {}

    def __call__(self, path: Path) -> str:
        for kept in range(1, len(path)):
            if len(join(path[-kept - 1 :])) > self._room and self._others(path, kept) == 0:
                return f"…/{join(path[-kept:])}"
        return join(path)

    def _others(self, path: Path, kept: int) -> int:
        if kept not in self._endings:
            self._endings[kept] = Counter(other[-kept:] for other in self._paths)
        return self._endings[kept][path[-kept:]] - (path in self._paths)
