"""Leaves impossible records out of the columns, and puts the GPU events in their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from trace_tools.model.trace import Lane, Role, TrackId
from trace_tools.read.tables import Columns, Records, keep_rows
from trace_tools.util.arrays import Interner, Ints, groups, narrow, windows

# A record is impossible if it is this many times longer than all the rest of the trace, and is not short.
_OUTLASTS = 100
_SHORT_NS = 10_000_000
#: A record at time 0 that is longer than this has lost its start: its duration is the clock's reading at its end.
_LONGEST_FIRST_NS = 10_000_000_000

_LABELLING = (Role.RANGE, Role.LABEL, Role.REPLAY, Role.STEP, Role.MODULE, Role.EVALUATE)


def tidy(records: Records, lanes: Sequence[Lane], clock_begins_at_zero: bool) -> Counter[str]:
    """Changes `records` in place, and returns the warnings."""
    impossible = _drop_impossible(records, clock_begins_at_zero)
    _sort_gpu(records.gpu)
    overlong = drop_overlong(records.gpu, lanes)
    no_gpu_events = int(not len(records.gpu["start"]))
    return +Counter(impossible_event=impossible, overlong_event=overlong, no_gpu_events=no_gpu_events)


def _drop_impossible(records: Records, clock_begins_at_zero: bool) -> int:
    """Leaves out the records whose times cannot be true, and returns their number.

    CUPTI gives time 0 to a record that it could not time, and a lost start or end makes one last for days.
    """
    gpu, calls, window = records.gpu, records.calls, records.cpu[Role.WINDOW]
    tables = [table for table in (gpu, calls, *map(records.cpu.__getitem__, _LABELLING)) if len(table["start"])]
    first, last = _extent([*tables, window])
    begins_at_zero = clock_begins_at_zero or _begins_at_zero(tables, first, last)
    longest = max(_OUTLASTS * (last - (min(first, 0) if begins_at_zero else first)), _SHORT_NS)
    longest = max(longest, int(window["duration"].max(initial=0)))
    if len(gpu["start"]) < 3:  # nothing to compare with
        longest = 1 << 62
    count = 0
    uncounted = [records.cpu[role] for role in (Role.SYNC, Role.OTHER_CALL, Role.OVERHEAD)]
    for table in (*tables, *uncounted):
        at_zero = table["start"] == 0
        if begins_at_zero and at_zero.any():
            launched_later = calls["correlation"][calls["start"] > 0]
            at_zero &= table is gpu and (table["duration"] == 0) | np.isin(table["correlation"], launched_later)
        impossible = at_zero | (table["duration"] > np.int64(min(longest, 1 << 62)))
        if impossible.any():
            count += int(impossible.sum()) if any(table is counted for counted in tables) else 0
            keep_rows(table, ~impossible)
    return count


def _begins_at_zero(tables: list[Columns], first: int, last: int) -> bool:
    """Whether the trace was shifted to begin at time 0. If so, the rest of it follows soon after the records there."""
    durations = [table["duration"][table["start"] == 0] for table in tables]
    longest = np.int64(min(2 * last, _LONGEST_FIRST_NS))
    reach = max((int(duration[duration <= longest].max(initial=0)) for duration in durations), default=0)
    return first - reach <= max(last - first, reach)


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


def _sort_gpu(gpu: Columns) -> None:
    keys = [gpu[name] for name in ("correlation", "start", "duration", "signature", "node_id")]
    if _is_sorted(keys):
        return
    order = np.lexsort((keys[1], keys[0]))
    del keys
    keep_rows(gpu, order)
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


# Finds GPU events whose recorded end must be wrong, because their stream went on without them.
#
# A stream runs one thing at a time, so an event cannot still be running when many later ones have ended. But a
# kernel may let the next few start early, and a graph's parallel branches may be shown on one stream. So only the
# events of other launches count, and the event must also be far longer than its kernel usually is.


_MANY = 8
#: Looking at this many of the later events is enough to tell, and keeps the work linear.
_SAMPLE = 100
#: How many times the usual duration is far longer: for a short event, and for one of `_LONG_NS` or more.
_FAR_IF_SHORT, _FAR_IF_LONG, _LONG_NS = 20, 4, 1_000_000


def drop_overlong(gpu: Columns, lanes: Sequence[Lane]) -> int:
    """Leaves such events out of the columns, and returns their number."""
    streams: Interner[tuple[TrackId, TrackId]] = Interner()
    stream = narrow(streams.numbers((lane.device, lane.stream) for lane in lanes))[gpu["lane"]]
    suspects: dict[int, float] = {}
    for number in np.flatnonzero(np.bincount(stream) > _MANY).tolist():
        suspects.update(_outlasting(gpu, np.flatnonzero(stream == number)))
    if not suspects:
        return 0
    keep = np.ones(len(stream), bool)
    keep[list(suspects)] = False
    others = gpu["duration"][keep]
    usual = {signature: float(np.median(others[rows])) for signature, rows in groups(gpu["signature"][keep])}
    for row, of_those_outlasted in suspects.items():
        duration = int(gpu["duration"][row])
        far = _FAR_IF_LONG if duration >= _LONG_NS else _FAR_IF_SHORT
        keep[row] = duration < far * usual.get(int(gpu["signature"][row]), of_those_outlasted)
    count = int(np.count_nonzero(~keep))
    keep_rows(gpu, keep)
    return count


def _outlasting(gpu: Columns, rows: Ints) -> Iterator[tuple[int, float]]:
    """Those of one stream's `rows` that outlast many later launches, each with the median duration of those."""
    start, duration, correlation = gpu["start"][rows], gpu["duration"], gpu["correlation"]
    if (start[1:] < start[:-1]).any():
        rows = rows[np.argsort(start, kind="stable")]
        start.sort()
    for window in windows(len(rows) - _MANY):
        end = start[window] + duration[rows[window]]
        at = np.flatnonzero(end > start[_MANY:][window])
        end, at = end[at], at + window.start
        after = np.searchsorted(start, end)  # the first event to begin after it has ended
        own = correlation[rows[at]]
        for index in np.flatnonzero((own != correlation[rows[after - 1]]) | (own == 0)).tolist():
            later = rows[at[index] + 1 : after[index]][-_SAMPLE:]
            later = later[(correlation[later] != own[index]) | (own[index] == 0)]
            later = later[gpu["start"][later] + duration[later] <= end[index]]
            if len(later) >= _MANY:
                yield int(rows[at[index]]), float(np.median(duration[later]))
