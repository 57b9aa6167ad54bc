"""From a list of allocations to the bytes of each owner. Captures and eager traces are counted by these same rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.model.labelmap import MemoryOwner
from trace_tools.model.paths import Path, Paths
from trace_tools.util.arrays import Bools, Ints

#: The time of a free that did not happen.
NEVER = np.iinfo(np.int64).max
#: The last part of the path of the scratch memory that torch gives cuBLAS for each stream.
WORKSPACE = "(cuBLAS workspace)"


class Lifetimes(NamedTuple):
    """A row per allocation, in the order in which they were made. Times only order events, and no two are the same."""

    size: Ints
    #: What the pool reserved to serve it.
    grew: Ints
    born: Ints
    #: When the program freed it, and when the allocator could reuse it. `record_stream` sets the two apart.
    released: Ints
    freed: Ints

    def live_at(self, time: int) -> Bools:
        live: Bools = (self.born <= time) & (time < self.freed)
        return live


def live_bytes(size: Ints, born: Ints, freed: Ints) -> Ints:
    """The sum of what is live just after each allocation.

    Sizes 4, 64 and 8 that are born at 0, 1 and 3, of which the second is freed at 2, give 4, 68 and 12.
    """
    order = np.argsort(freed, kind="stable")
    freed_so_far = np.concatenate(([0], np.cumsum(size[order])))
    live: Ints = np.cumsum(size) - freed_so_far[np.searchsorted(freed[order], born)]
    return live


def bytes_by_owner(
    lifetimes: Lifetimes, peak_time: int, paths: Paths, path: Ints, backward: Bools
) -> tuple[MemoryOwner, ...]:
    """An owner for each of `paths`. `path` and `backward` say where each allocation was made."""
    size = lifetimes.size
    at_peak = size * lifetimes.live_at(peak_time)
    figures: Sequence[Ints] = (
        size,
        at_peak,
        size * (lifetimes.released == NEVER),
        lifetimes.grew,
        at_peak * backward,
        at_peak * (lifetimes.released < peak_time),
    )
    # Floats hold these sums exactly up to 9 PB.
    sums = [np.bincount(path, figure, len(paths)).astype(np.int64).tolist() for figure in figures]
    names = ["", *(parts[-1] for parts in paths.parts[1:])]
    return tuple(map(MemoryOwner, names, [None, *paths.parent[1:]], *sums))


def owner_paths(owners: Sequence[MemoryOwner]) -> list[Path]:
    paths: list[Path] = []
    for owner in owners:
        paths.append(() if owner.parent is None else (*paths[owner.parent], owner.name))
    return paths
