"""Folding: `layers.0` to `layers.31` become `layers.*`."""

from __future__ import annotations

import functools
import re

from ..model.paths import ROOT, Paths
from ..util.arrays import Ints, ints

# A name folds the same way whatever its siblings are, so that two traces fold alike. `fc1` and `bs=8` are no instances.
_INDEX = re.compile(
    r"(?i)(^|_|[^\w=]|(?:layer|block|expert|head|stage|step|iter|iteration|chunk|microbatch)s?)\d+(?![^\W_])"
)


@functools.lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    return _INDEX.sub(r"\1*", name)


def fold(paths: Paths, keep_first: bool) -> tuple[Paths, Ints]:
    """The folded paths, and the one that each of `paths` becomes. `keep_first` spares each path's first part."""
    folded, numbers = Paths(), [ROOT]
    for parent, parts in zip(paths.parent[1:], paths.parts[1:], strict=True):
        name = parts[-1] if keep_first and parent == ROOT else fold_name(parts[-1])
        numbers.append(folded.child(numbers[parent], name))
    return folded, ints(numbers)
