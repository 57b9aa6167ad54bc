"""The growing tables that events are collected in."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..model.trace import Calls, CpuEvents, GpuEvents, TrackId
from ..util.arrays import Bools, Column, Ints
from .kineto.events import NO_TIME, nanoseconds

Columns = dict[str, Ints]
V = TypeVar("V")

#: Values wait in lists until there are this many, because one numpy call costs as much as dozens of events.
BATCH = 2048


class Memo(dict[Any, V]):
    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute = compute

    def __missing__(self, key: Any) -> V:
        value = self[key] = self._compute(key)
        return value


class Table:
    def __init__(self, shape: type[GpuEvents | Calls | CpuEvents]) -> None:
        widths: dict[str, Any] = {"start": np.int64, "duration": np.int32}
        self._columns = {field.name: Column(widths.get(field.name, np.int16)) for field in dataclasses.fields(shape)}

    def extend(self, values: Columns, keep: Bools) -> None:
        everything = keep.all()
        for name, column in values.items():
            self._columns[name].extend(column if everything else column[keep])

    def finish(self) -> Columns:
        return {name: column.finish() for name, column in self._columns.items()}


def timed(ts: Sequence[Any], dur: Sequence[Any], regular: bool, warnings: Counter[str]) -> tuple[Columns, Bools]:
    """The columns `start` and `duration`, and which rows have usable ones. The others are counted in `warnings`."""
    start, duration = nanoseconds(ts, regular), nanoseconds(dur, regular)
    readable = (start != NO_TIME) & (duration != NO_TIME)
    keep = readable & (duration >= 0)
    warnings["unreadable_event"] += int(np.count_nonzero(~readable))
    warnings["impossible_event"] += int(np.count_nonzero(readable & ~keep))
    return {"start": start, "duration": duration}, keep


def track_id(value: TrackId) -> TrackId:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value) else value
