"""The growing tables that events are collected in."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trace_tools.model.trace import Calls, CpuEvents, GpuEvents, Role, TrackId
from trace_tools.util.arrays import Bools, Column, Interner, Ints

Columns = dict[str, Ints]

#: Stands for a time that is missing or is no number.
NO_TIME = -(1 << 62)


class Records(NamedTuple):
    """The columns of a trace while they can still be changed. Each is replaced in turn, so that memory stays low."""

    gpu: Columns
    calls: Columns
    cpu: dict[Role, Columns]


class NameTable(Interner[str]):
    """Numbers names, and answers questions about whole columns of them."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._answers: dict[Callable[[str], int], Ints] = {}

    def __missing__(self, key: str) -> int:
        self.texts.append(key)
        return super().__missing__(key)

    def ask(self, question: Callable[[str], int], name: Ints) -> Ints:
        """`question`, which gives a number from 0 to 127, for each name. It is called once per distinct name."""
        answers = self._answers.get(question, np.zeros(0, np.int8))
        if len(answers) < len(self):
            answers = self._answers[question] = np.append(answers, np.full(len(self), -1, np.int8))
        for number in set(name[answers[name] < 0].tolist()):
            answers[number] = question(self.texts[number])
        return answers[name]


class GrowingTable:
    def __init__(self, shape: type[GpuEvents | Calls | CpuEvents], **constants: int) -> None:
        """`constants` are the columns that have one value in every row. They take no memory."""
        widths: dict[str, Any] = {"start": np.int64, "duration": np.int32}
        names = [field.name for field in dataclasses.fields(shape) if field.name not in constants]
        self._columns = {name: Column(widths.get(name, np.int16)) for name in names}
        self._constants = constants

    def extend(self, values: Columns, keep: Bools | None = None) -> None:
        everything = keep is None or keep.all()
        for name, column in values.items():
            if name not in self._constants:
                self._columns[name].extend(column if everything else column[keep])

    def finish(self) -> Columns:
        columns = {name: column.finish() for name, column in self._columns.items()}
        count = len(columns["start"])
        return columns | {name: np.broadcast_to(np.int16(value), count) for name, value in self._constants.items()}


def keep_rows(table: Columns, rows: Ints | Bools) -> None:
    """Columns that were not asked for are empty, and stay so."""
    for name in table:
        if len(table[name]):
            table[name] = table[name][rows]


def track_id(value: TrackId) -> TrackId:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value) else value


def per_distinct(compute: Callable[..., int], *columns: Ints) -> Ints:
    """`compute(*row)` for each row of the columns. It is called once per distinct row, in the order of the rows."""
    varying = [column for column in columns if (column != column[0]).any()]
    if not varying:
        return np.full(len(columns[0]), compute(*(int(column[0]) for column in columns)))
    key = np.zeros(len(columns[0]), np.uint64)
    for column in varying:  # a 64-bit hash, which two of a batch's rows share about once in 10**10 batches
        key = (key ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    distinct, inverse = np.unique(key, return_inverse=True)  # asking it for the first rows would sort far more slowly
    first = np.full(len(distinct), len(key))
    np.minimum.at(first, inverse, np.arange(len(key)))
    order = np.argsort(first)
    values = np.empty(len(first), np.int64)
    values[order] = list(map(compute, *(column[first[order]].tolist() for column in columns)))
    return values[inverse]


def renumbered(numbers: Ints) -> tuple[list[int], Ints]:
    """The distinct numbers in order, and the index of each number among them. They must lie close together."""
    lowest = numbers.min() if len(numbers) else 0
    present = np.bincount(numbers - lowest) > 0
    return (np.flatnonzero(present) + lowest).tolist(), (np.cumsum(present) - 1)[numbers - lowest]
