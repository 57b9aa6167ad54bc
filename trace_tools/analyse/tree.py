"""The tree of paths: sums over it, and folding it so that `layers.0` to `layers.31` become `layers.*`."""

from __future__ import annotations

import functools
import re
from collections.abc import Container, Mapping

import numpy as np

from trace_tools.model.blocks import BlockName, proven
from trace_tools.model.paths import ROOT, Path, Paths
from trace_tools.util.arrays import Ints, groups, ints


class Tree:
    """The paths, and after them a second root, `outside`, for the events that the user did not select."""

    def __init__(self, paths: Paths) -> None:
        self.outside = len(paths)
        self.parent = ints([*paths.parent, -1])
        self.depth = ints([*map(len, paths.parts), 0])
        self._deepest_first = [level for depth, level in groups(self.depth) if depth][::-1]

    def __len__(self) -> int:
        return len(self.parent)

    def totals(self, own: Ints) -> Ints:
        """Each path's own value plus those of all the paths below it."""
        totals = own.astype(np.int64)
        for level in self._deepest_first:
            np.add.at(totals, self.parent[level], totals[level])
        return totals

    def least(self, own: Ints) -> Ints:
        """The least value at or below each path."""
        least = own.copy()
        for level in self._deepest_first:
            np.minimum.at(least, self.parent[level], least[level])
        return least

    def common_ancestors(self, one: Ints, other: Ints) -> Ints:
        """The deepest for each pair, or -1 for paths under different roots."""
        one, other = one.astype(np.intp), other.astype(np.intp)
        apart = np.flatnonzero(one != other)
        while len(apart):
            # A parent's number is lower than its children's, so the higher of two is no ancestor of the lower.
            a, b = one[apart], other[apart]
            one[apart], other[apart] = a, b = np.minimum(a, b), self.parent[np.maximum(a, b)]
            apart = apart[a != b]
        return one


# A name folds the same way whatever its siblings are, so that two traces fold alike. `fc1` and `bs=8` are no instances.
_INDEX = re.compile(
    r"(?i)(^|_|[^\w=]|(?:layer|block|expert|head|stage|step|iter|iteration|chunk|microbatch)s?)\d+(?![^\W_])"
)


#: No label is this long. A damaged trace may have a kernel name of megabytes, which would take seconds to search.
_LONGEST_NAME = 1 << 16


@functools.lru_cache(maxsize=4096, typed=True)
def fold_name(name: str) -> str:
    """A bare number stays: the children of a `Sequential` that nothing names are no instances of one thing."""
    if isinstance(name, BlockName):
        return BlockName(name.pattern, None)
    return name if name.isdigit() or len(name) > _LONGEST_NAME else _INDEX.sub(r"\1*", name)


def fold_path(path: Path) -> Path:
    """Of a path from the outermost label inwards. The number of a position in a block is no instance."""
    labels_and_block = len(proven(path)) + 1
    return (*map(fold_name, path[:labels_and_block]), *path[labels_and_block:])


def unfold_sole(path: Path, sole_names: Mapping[Path, str]) -> Path:
    """A folded path for people, with no star in a name that stands for only one."""
    return tuple(sole_names.get(path[:depth], name) for depth, name in enumerate(path, 1)) if sole_names else path


def fold(paths: Paths, keep_first: bool, keep: Container[str]) -> tuple[Paths, Ints]:
    """The folded paths, and the one that each of `paths` becomes.

    The names in `keep` stay as they are, and with `keep_first` so does each path's first part.
    """
    folded, numbers = Paths(), [ROOT]
    for parent, parts in zip(paths.parent[1:], paths.parts[1:], strict=True):
        name = parts[-1] if keep_first and parent == ROOT or parts[-1] in keep else fold_name(parts[-1])
        numbers.append(folded.child(numbers[parent], name))
    return folded, ints(numbers)
