"""Which CPU event was open on a thread at a time."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from trace_tools.model.trace import CpuEvents
from trace_tools.util.arrays import Bools, Ints, groups, order_by, run_starts, take

#: Put after the last end, it is what row -1 finds: a stop that holds every time.
_NEVER = np.iinfo(np.int64).max


def middle(start: Ints, duration: Ints) -> Ints:
    """The time that stands for an event. Its ends may tie with a neighbour's, or stray as two clocks are aligned."""
    return start + duration // 2


def around(find: Callable[[Ints, Ints], Ints], starts: Ints, events: CpuEvents) -> Ints:
    """The innermost thing that holds each event, and not one that the event itself opened.

    `find(thread, time)` gives what is innermost at a time, as an index into `starts`, or -1.
    """
    found = find(events.thread, middle(events.start, events.duration))
    inner = np.flatnonzero((found >= 0) & (take(starts, found) > events.start))
    found[inner] = find(events.thread[inner], events.start[inner])
    return found


def holders(outer: CpuEvents, events: CpuEvents) -> Ints:
    """For each event, the row of the innermost of `outer` around it, or -1."""
    return around(functools.partial(innermost, outer), outer.start, events)


def concatenate(tables: Sequence[CpuEvents]) -> CpuEvents:
    names = [field.name for field in dataclasses.fields(CpuEvents)]
    return CpuEvents(**{name: np.concatenate([getattr(table, name) for table in tables]) for name in names})


def select(events: CpuEvents, rows: Ints | Bools) -> CpuEvents:
    return CpuEvents(**{field.name: getattr(events, field.name)[rows] for field in dataclasses.fields(events)})


def parents(events: CpuEvents) -> Ints:
    """For each event, the row of the innermost other one that holds it on its thread, or -1."""
    found = np.full(len(events), -1, np.int64)
    for _, rows in groups(events.thread):
        rows = outer_first(events, rows)
        end = np.append(events.start[rows] + events.duration[rows], _NEVER)
        found[rows] = take(rows, _previous_greater(end)[:-1])
    return found


def outermost(events: CpuEvents, rows: Ints) -> Ints:
    """Those of `rows`, all on one thread, that no other of them holds. By start."""
    rows = outer_first(events, rows)
    reach = np.maximum.accumulate(events.start[rows] + events.duration[rows])
    return rows[run_starts(reach)]


def innermost(events: CpuEvents, thread: Ints, time: Ints, event_thread: Ints | None = None) -> Ints:
    """For each thread and time, the row of the last event to begin that holds it, or -1.

    `event_thread` takes the place of the events' own threads, so that `thread` may number processes instead.
    """
    found = np.full(len(time), -1, np.int64)
    if not len(events):
        return found
    asked = dict(groups(thread))
    for number, rows in groups(events.thread if event_thread is None else event_thread):
        if number not in asked:
            continue
        rows = outer_first(events, rows)
        start = events.start[rows]
        end = np.append(start + events.duration[rows], _NEVER)
        outer = _previous_greater(end)
        times = time[asked[number]]
        at = np.searchsorted(start, times, "right") - 1
        at[np.maximum.accumulate(end)[at] < times] = -1
        _climb(at, times, end, outer)
        found[asked[number]] = np.where(at < 0, -1, rows[at])
    return found


def outer_first(events: CpuEvents, rows: Ints) -> Ints:
    """Events with equal times nest in the order of the file, which is the order in which they were entered."""
    return rows[order_by(events.start[rows], -events.duration[rows])]


class Nest:
    """Events that are sorted with the outer ones first. Each holds its start and not its end."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self.start, self.end = start, end
        self._ends = np.append(end, _NEVER)
        self._outer = _previous_greater(self._ends)

    def open_at(self, times: Ints) -> Ints:
        """The row of the last to begin of those that hold each time, or -1."""
        return self._last_open(np.searchsorted(self.start, times, "right") - 1, times)

    def parents(self) -> Ints:
        """For each event, the row of the last one before it that holds its middle, or -1."""
        return self._last_open(np.arange(len(self.start)) - 1, middle(self.start, self.end - self.start))

    def _last_open(self, at: Ints, times: Ints) -> Ints:
        at[np.maximum.accumulate(self._ends)[at] <= times] = -1
        _climb(at, times + 1, self._ends, self._outer)
        return at


def _previous_greater(end: Ints) -> Ints:
    """For events in start order, the last earlier one that does not end sooner, or -1."""
    outer = np.arange(-1, len(end) - 1)
    outer[1:][np.maximum.accumulate(end)[:-1] < end[1:]] = -1
    _climb(outer, end, end, outer)
    return outer


def _climb(at: Ints, times: Ints, end: Ints, outer: Ints) -> None:
    """Moves each of `at` outwards until it names an event that has not ended by its time."""
    moving = np.flatnonzero(end[at] < times)
    while len(moving):
        at[moving] = outer[at[moving]]
        moving = moving[end[at[moving]] < times[moving]]
