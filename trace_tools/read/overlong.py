"""Finds GPU events whose recorded end must be wrong, because their stream went on without them.

A stream runs one thing at a time, so an event cannot still be running when many later ones have ended. But a kernel may
let the next few start early, and a graph's parallel branches may be shown on one stream. So only the events of other
launches count, and the event must also be far longer than its kernel usually is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from trace_tools.model.trace import Lane, TrackId
from trace_tools.read.tables import Columns, keep_rows
from trace_tools.util.arrays import Interner, Ints, groups, narrow, windows

_MANY = 8
#: Looking at this many of the later events is enough to tell, and keeps the work linear.
_SAMPLE = 100
#: How many times the usual duration is far longer: for a short event, and for one of `_LONG_NS` or more.
_FAR_IF_SHORT, _FAR_IF_LONG, _LONG_NS = 20, 4, 1_000_000


def drop_overlong(gpu: Columns, lanes: Sequence[Lane]) -> int:
    """Leaves them out of the columns, and returns their number."""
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
