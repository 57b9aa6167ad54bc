"""Label paths: a tree of names, patterns over them, and their short forms for running text."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

Path = tuple[str, ...]

ROOT = 0


class Paths:
    """Numbers paths. `ROOT` is the empty one, and a parent's number is lower than its children's."""

    def __init__(self) -> None:
        self.parent = [-1]
        self.parts: list[Path] = [()]
        self._children: dict[tuple[int, str], int] = {}

    def __len__(self) -> int:
        return len(self.parent)

    def child(self, parent: int, name: str) -> int:
        number = self._children.get((parent, name))
        if number is None:
            number = self._children[parent, name] = len(self.parent)
            self.parent.append(parent)
            self.parts.append((*self.parts[parent], name))
        return number

    def number(self, parts: Iterable[str]) -> int:
        number = ROOT
        for name in parts:
            number = self.child(number, name)
        return number


def join(path: Iterable[str]) -> str:
    """A path as one string, from which its parts can be recovered."""
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in path)


def common_depth(first: Path, second: Path) -> int:
    """The length of the deepest common ancestor."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Tests a whole name against shell-style patterns. A name also matches itself, whatever brackets it holds."""
    if not patterns:
        return lambda name: False
    expression = re.compile("|".join(map(fnmatch.translate, patterns)))
    return lambda name: name in patterns or expression.match(name) is not None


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
