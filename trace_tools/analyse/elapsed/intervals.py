"""Each device's events in the order in which they began, a bounded number at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trace_tools.model.trace import GpuEvents, Trace, device_of_lane
from trace_tools.util import arrays
from trace_tools.util.arrays import Bools, Ints, groups, take, windows


class Intervals(NamedTuple):
    #: Rows of the trace's GPU events.
    rows: Ints
    start: Ints
    end: Ints


class DeviceEvents:
    def __init__(self, gpu: GpuEvents, number: int, rows: Ints | None) -> None:
        """`number` is as in `device_of_lane`. `rows` are the device's, or None if it has them all."""
        self.number = number
        self._gpu, self._count = gpu, len(gpu if rows is None else rows)
        if rows is not None:
            rows = rows[np.argsort(gpu.start[rows], kind="stable")]
        elif (gpu.start[1:] < gpu.start[:-1]).any():
            rows = np.argsort(gpu.start, kind="stable")
        self._order = rows

    def in_any_order(self) -> Iterator[Intervals]:
        return (self._intervals(window.start, window.stop) for window in windows(self._count))

    def in_stretches(self) -> Iterator[Intervals]:
        """By start, in pieces that are cut only where nothing runs."""
        at, size = 0, arrays.WINDOW
        while at < self._count:
            stretch = self._intervals(at, min(at + size, self._count))
            if at + size < self._count:
                idle = np.flatnonzero(stretch.start[1:] >= np.maximum.accumulate(stretch.end)[:-1])
                if not len(idle):
                    size *= 2
                    continue
                stretch = Intervals(*(column[: idle[-1] + 1] for column in stretch))
            yield stretch
            at, size = at + len(stretch.rows), arrays.WINDOW

    def busy(self) -> Periods:
        return Periods.union(*(Periods.covering(start, end) for _, start, end in self.in_any_order()))

    def _intervals(self, first: int, stop: int) -> Intervals:
        rows = np.arange(first, stop) if self._order is None else self._order[first:stop]
        start = self._gpu.start[rows].astype(np.int64)
        return Intervals(rows, start, start + self._gpu.duration[rows])


def on_each_device(trace: Trace) -> Iterator[DeviceEvents]:
    device = device_of_lane(trace)
    if device.any():
        for number, rows in groups(device.astype(np.int32)[trace.gpu.lane]):
            yield DeviceEvents(trace.gpu, number, rows)
    elif len(trace.gpu):
        yield DeviceEvents(trace.gpu, 0, None)


def covered_before(start: Ints, end: Ints, times: Ints) -> Ints:
    """How much of the time before each of `times` lies in at least one of the intervals, which are sorted by start."""
    if not len(start):
        return np.zeros(len(times), np.int64)
    reach = np.maximum.accumulate(end)
    covered = np.cumsum(reach - np.maximum(start, np.append(start[0], reach[:-1])))
    at = np.searchsorted(start, times, "right") - 1
    return np.where(at < 0, 0, covered[at] - np.maximum(reach[at] - times, 0))


class Periods(NamedTuple):
    """Stretches of time that are in order and do not overlap. Each holds its start and not its end."""

    start: Ints
    end: Ints

    @staticmethod
    def covering(start: Ints, end: Ints) -> Periods:
        """The time that lies in at least one of any intervals."""
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        is_apart = start[1:] > reach[:-1]
        return Periods(np.append(start[:1], start[1:][is_apart]), np.append(reach[:-1][is_apart], reach[-1:]))

    @staticmethod
    def union(*several: Periods) -> Periods:
        return Periods.covering(*map(np.concatenate, zip(*several, strict=True)))

    def overlap(self, start: Ints, end: Ints) -> Bools:
        """For each of any intervals: whether it shares some time with these."""
        if not len(self.start):
            return np.zeros(len(start), bool)
        following = np.searchsorted(self.end, start, "right")
        return (following < len(self.start)) & (self.start.take(following, mode="clip") < end)

    def hold(self, times: Ints) -> Bools:
        return self.overlap(times, times + 1)

    def cut_at(self, times: Ints, since: int, until: int) -> tuple[Ints, Ints, Ints]:
        """What lies from `since` to `until`, cut at each of `times`: the row, start and end of each piece."""
        near = slice(np.searchsorted(self.end, since, "right"), np.searchsorted(self.start, until))
        cuts = np.concatenate((times, self.start[near], self.end[near]))
        cuts = np.sort(np.append(cuts[(cuts > since) & (cuts < until)], (since, max(since, until))))
        start, end = cuts[:-1], cuts[1:]
        row = np.searchsorted(self.start[near], start, "right") - 1
        inside = (start < end) & (start < take(self.end[near], row, since))
        return row[inside] + near.start, start[inside], end[inside]
