"""Small tools for integer columns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

#: Signed integers of any width. Stored columns are as narrow as their values allow: widen before multiplying.
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

#: Work on this many rows at a time wherever temporaries would otherwise grow with the trace.
WINDOW = 1 << 16

K = TypeVar("K", bound=Hashable)


class Column:
    """An integer column that grows in place and widens only when a value needs it."""

    def __init__(self, dtype: type[np.signedinteger[Any]] = np.int16) -> None:
        self._bytes = bytearray()
        self._dtype = np.dtype(dtype)

    def extend(self, values: Ints) -> None:
        narrow = values.astype(self._dtype)
        while self._dtype.itemsize < 8 and not (narrow == values).all():
            wider = np.dtype(f"i{self._dtype.itemsize * 2}")
            self._bytes = bytearray(np.frombuffer(self._bytes, self._dtype).astype(wider).data)
            self._dtype = wider
            narrow = values.astype(wider)
        self._bytes += narrow.data

    def finish(self) -> Ints:
        """Hands the values over, and leaves the column empty."""
        values, self._bytes = self._bytes, bytearray()
        return np.frombuffer(values, self._dtype)


class Interner(dict[K, int]):
    """Numbers values in the order in which they are first looked up. `list(interner)` is the table."""

    def __missing__(self, key: K) -> int:
        number = self[key] = len(self)
        return number

    def numbers(self, keys: Iterable[K]) -> Ints:
        return ints(map(self.__getitem__, keys))


def ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def narrow(numbers: Ints) -> Ints:
    """Row numbers in the narrowest type that is stored."""
    return numbers.astype(np.int16 if numbers.max(initial=0) < 1 << 15 else np.int32)


def windows(length: int) -> Iterator[slice]:
    return (slice(start, min(start + WINDOW, length)) for start in range(0, length, WINDOW))


def run_starts(values: Ints) -> Bools:
    """True wherever a value differs from the one before it."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key with its rows, in order."""
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(run_starts(keys[order]))[1:]):
        if len(rows):
            yield int(keys[rows[0]]), rows


def order_by(first: Ints, *tie_breakers: Ints | Bools) -> Ints:
    """The rows in the order of several columns. Far faster than `np.lexsort` where the first is nearly in order."""
    order = np.argsort(first, kind="stable")
    begins_a_run = run_starts(first[order])
    tied = np.flatnonzero(~(begins_a_run & np.append(begins_a_run[1:], True)))
    rows = order[tied]
    order[tied] = rows[np.lexsort([column[rows] for column in (*reversed(tie_breakers), first)])]
    return order


def take(table: Ints, index: Ints, default: int = -1) -> Ints:
    """`table[index]`, with `default` where the index is -1."""
    if not len(table):
        return np.full(index.shape, default, table.dtype)
    taken: Ints = table[index]
    taken[index == -1] = default
    return taken


def sum_by(keys: Ints, values: Ints | Bools, length: int) -> Ints:
    """Exact integer sums per key, which `np.bincount` would round through floats."""
    sums = np.zeros(length, np.int64)
    for window in windows(len(keys)):
        np.add.at(sums, keys[window].astype(np.intp), values[window].astype(np.int64))
    return sums


def with_ancestors(rows: Ints, parent: Ints) -> Bools:
    """For each row of a tree, whether it is one of `rows` or above one. -1 stands for no row, and for no parent."""
    marked = np.zeros(len(parent) + 1, bool)
    marked[rows] = marked[-1] = True  # the spare row at -1 ends every climb
    fresh = np.flatnonzero(marked[:-1])
    while len(fresh):
        fresh = parent[fresh][~marked[parent[fresh]]]
        marked[fresh] = True
    return marked[:-1]
