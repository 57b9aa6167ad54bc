"""Leaves impossible records out of the columns, and puts the GPU events in their order."""

from __future__ import annotations

from collections import Counter

import numpy as np

from ..util.arrays import Bools, Ints, windows
from .tables import Columns

# A record is impossible if it is this many times longer than all the rest of the trace, and is not short.
_OUTLASTS = 100
_SHORT_NS = 10_000_000


def drop_impossible(gpu: Columns, calls: Columns, cpu: list[Columns], window: Columns, warnings: Counter[str]) -> None:
    """CUPTI gives time 0 to a record that it could not time, and a lost start or end makes one last for days."""
    tables = [table for table in (gpu, calls, *cpu, window) if len(table["start"])]
    first, last = _extent(tables)
    longest = max(_OUTLASTS * (last - first), _SHORT_NS, int(window["duration"].max(initial=0)))
    if len(gpu["start"]) < 3:  # nothing to compare with
        longest = 1 << 62
    # A trace that someone shifted to begin at 0 has a real event there.
    begins_at_zero = first <= last - first
    for table in tables:
        at_zero = table["start"] == 0
        if begins_at_zero and at_zero.any():
            launched_later = calls["correlation"][calls["start"] > 0]
            at_zero &= table is gpu and (table["duration"] == 0) | np.isin(table["correlation"], launched_later)
        impossible = at_zero | (table["duration"] > np.int64(min(longest, 1 << 62)))
        if table is not window and impossible.any():
            warnings["impossible_event"] += int(impossible.sum())
            _keep(table, ~impossible)


def _extent(tables: list[Columns]) -> tuple[int, int]:
    """From the first start to the last end, without records at time 0 or the ends of those that may be impossible."""
    parts = [(table["start"][w], table["duration"][w]) for table in tables for w in windows(len(table["start"]))]
    spans = [(int(timed.min()), int(timed.max())) for start, _ in parts if len(timed := start[start != 0])]
    if not spans:
        return 0, 0
    first, last = min(span[0] for span in spans), max(span[1] for span in spans)
    plausible = np.int64(min(max(_OUTLASTS * (last - first), _SHORT_NS), 1 << 62))
    ends = ((start + duration)[(start != 0) & (duration <= plausible)] for start, duration in parts)
    return first, max(int(end.max(initial=last)) for end in ends)


def sort_gpu(gpu: Columns) -> None:
    keys = [gpu[name] for name in ("correlation", "start", "duration", "signature", "node_id")]
    if _is_sorted(keys):
        return
    order = np.lexsort((keys[1], keys[0]))
    del keys
    _keep(gpu, order)
    del order
    # Few events start at the same time as another of their replay, so sort only those by the other keys.
    start, correlation = gpu["start"], gpu["correlation"]
    tied = np.flatnonzero((start[1:] == start[:-1]) & (correlation[1:] == correlation[:-1]))
    if len(tied):
        rows = np.union1d(tied, tied + 1)
        names = ("node_id", "signature", "duration", "start", "correlation")
        moved = rows[np.lexsort([gpu[name][rows] for name in names])]
        for column in gpu.values():
            if len(column):
                column[rows] = column[moved]


def _is_sorted(keys: list[Ints]) -> bool:
    undecided = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in keys:
        if (undecided & (key[1:] < key[:-1])).any():
            return False
        undecided &= key[1:] == key[:-1]
    return True


def _keep(table: Columns, rows: Ints | Bools) -> None:
    for name in table:
        if len(table[name]):
            table[name] = table[name][rows]
