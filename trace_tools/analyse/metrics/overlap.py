"""What summed durations leave out: overlap, as busy and exposed time, and the gaps inside and between replays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from trace_tools.analyse.elapsed.intervals import covered_before, on_each_device
from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, batches, time_column
from trace_tools.analyse.tree import Tree
from trace_tools.model.paths import ROOT
from trace_tools.model.trace import device_of_lane
from trace_tools.util.arrays import Ints, groups, run_starts, sum_by


class BusyTime(Metric):
    busy_ns: int
    exposed_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        found = events.once(overlap)
        return {"busy_ns": found.busy, "exposed_ns": found.exposed}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        yield time_column("idle", "Busy", "busy_ns", adds_up=False)
        yield time_column("idle", "Exposed", "exposed_ns", "Exposed: nothing else ran.", adds_up=False)


class Communication(Metric):
    comm_ns: int
    exposed_comm_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        communicates = events.table.signature_communicates[events.labelled.trace.gpu.signature]
        return {"comm_ns": events.time(where=communicates), "exposed_comm_ns": events.once(overlap).exposed_comm}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        if rows[ROOT].comm_ns:
            yield time_column("critical", "Comm", "comm_ns")
            meaning = "Unhidden: communication while no other kernel ran."
            yield time_column("critical", "Unhidden", "exposed_comm_ns", meaning, adds_up=False)


class Overlap(Struct, frozen=True):
    #: A row per path.
    busy: Ints
    exposed: Ints
    exposed_comm: Ints
    #: A row per replay: how long its device ran nothing since the replay before it there.
    idle_before: Ints


def overlap(events: GroupedEvents) -> Overlap:
    labelled, path, tree, spans = events.labelled, events.path, events.tree, events.once(replay_spans)
    trace, gpu = labelled.trace, labelled.trace.gpu
    communicates, computes = events.table.signature_communicates, events.table.signature_computes
    device = device_of_lane(trace)
    replays_of = dict(groups(device[gpu.lane[labelled.launches.first[labelled.replays.launch]]]))
    everything, communication = Unions(tree), Unions(tree)
    idle_before = np.zeros(len(labelled.replays), np.int64)
    for on_device in on_each_device(trace):
        replays = replays_of.get(on_device.number, np.zeros(0, np.intp))
        idle = _IdleBetween(spans.start[replays], spans.end[replays])
        for rows, start, end in on_device.in_stretches():
            reach, own = np.maximum.accumulate(end), path[rows]
            everything.add(start, end, reach, own)
            idle.add(start, reach)
            if communicates.any() and (comm := communicates[gpu.signature[rows]]).any():
                # On a clock that stands still during compute, what is left of a collective is its exposed part.
                compute = computes[gpu.signature[rows]]
                low, high = (t[comm] - covered_before(start[compute], end[compute], t[comm]) for t in (start, end))
                communication.add(low, high, np.maximum.accumulate(high), own[comm])
        idle_before[replays[1:]] = idle.finish()
    return Overlap(*everything.finish(), communication.finish()[0], idle_before)


class _IdleBetween:
    """Reads a clock that runs only while the device is idle at the start and the end of each of its replays."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._times = (start[1:], np.maximum.accumulate(end)[:-1])
        self._readings = np.zeros((2, len(start[1:])), np.int64)
        self._clock = 0
        self._reach: int | None = None

    def add(self, start: Ints, reach: Ints) -> None:
        before = np.append(start[0] if self._reach is None else self._reach, reach[:-1])
        clock = self._clock + np.cumsum(np.maximum(start - before, 0))
        for times, readings in zip(self._times, self._readings, strict=True):
            within = slice(np.searchsorted(times, start[0]), np.searchsorted(times, reach[-1], "right"))
            readings[within] = clock[np.searchsorted(start, times[within], "right") - 1]
        self._clock, self._reach = int(clock[-1]), int(reach[-1])

    def finish(self) -> Ints:
        idle: Ints = np.maximum(self._readings[0] - self._readings[1], 0)
        return idle


class Unions:
    """Per path, the length of the union of its intervals, and of the part that no other path's interval covers.

        a/x   [0.......6]
        a/y         [4.....8]
        b                 [7...10]

                 a/x   a/y    a     b    all
        busy      6     4     8     3    10
        exposed   4     1     7     2    10

    From 4 to 6, `a/x` and `a/y` hide each other, but nothing hides `a`.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # Amounts that count for a path and all its ancestors. The spare row at -1 takes those that count for none.
        self._busy_upwards, self._exposed_upwards = np.zeros((2, len(tree) + 1), np.int64)
        # Amounts that count for one path only.
        self._busy, self._exposed = np.zeros((2, len(tree)), np.int64)

    def add(self, start: Ints, end: Ints, reach: Ints, path: Ints) -> None:
        """Intervals by start, which overlap none that were added before. `reach` is the running maximum of `end`."""
        path = path.astype(np.intp)
        shared_until = np.minimum(end[1:], reach[:-1])
        # An interval that begins while two others run makes its whole cluster of overlapping intervals the hard case.
        third = np.flatnonzero(start[2:] < np.maximum.accumulate(shared_until)[:-1]) + 2
        if len(third):
            cluster = np.cumsum(np.append(False, start[1:] >= reach[:-1]))
            is_crowded = np.zeros(cluster[-1] + 1, bool)
            is_crowded[cluster[third]] = True
            crowded = is_crowded[cluster]
            self._add_any(start[crowded], end[crowded], path[crowded])
            start, end, reach, path = (column[~crowded] for column in (start, end, reach, path))
        self._add_pairs(start, end, reach, path)

    def finish(self) -> tuple[Ints, Ints]:
        totals = self._tree.totals
        return totals(self._busy_upwards[:-1]) + self._busy, totals(self._exposed_upwards[:-1]) + self._exposed

    def _add_pairs(self, start: Ints, end: Ints, reach: Ints, path: Ints) -> None:
        """At most two intervals overlap at a time, as when each kernel starts just before the last one ends."""
        for amounts in (self._busy_upwards, self._exposed_upwards):
            np.add.at(amounts, path, end - start)
        later = np.flatnonzero(start[1:] < reach[:-1]) + 1
        if not len(later):
            return
        earlier = np.maximum.accumulate(np.where(end == reach, np.arange(len(end)), 0))[later - 1]
        shared = np.minimum(end[later], end[earlier]) - start[later]
        ancestor = self._tree.common_ancestors(path[earlier], path[later])
        # From their common ancestor up, the shared time counts once. Below it, it is exposed for neither.
        np.add.at(self._busy_upwards, ancestor, -shared)
        for paths, amount in ((path[earlier], -shared), (path[later], -shared), (ancestor, shared)):
            np.add.at(self._exposed_upwards, paths, amount)

    def _add_any(self, start: Ints, end: Ints, path: Ints) -> None:
        """Any number may overlap. All starts and ends are sorted, and nothing changes between two of these times."""
        tree, count = self._tree, len(start)
        times = np.concatenate((start, end))
        order = np.argsort(times, kind="stable")
        times = times[order]
        rank = np.empty(2 * count, np.int64)
        rank[order] = np.arange(2 * count)
        starts = order < count
        event, sign = np.where(starts, order, order - count), np.where(starts, 1, -1)
        running = np.cumsum(sign)[:-1]
        length = np.where(running > 0, np.diff(times), 0)

        # One level of the tree at a time, from the deepest. `key` is each event's ancestor on that level.
        keys = np.flatnonzero(np.bincount(path, minlength=len(tree)))
        key_of_path = np.zeros(len(tree), np.intp)
        key_of_path[keys] = np.arange(len(keys))
        key = key_of_path[path]
        for depth in range(int(tree.depth[keys].max()), -1, -1):
            if len(keys) == 1:
                for amounts in (self._busy_upwards, self._exposed_upwards):
                    amounts[keys] += length.sum()
                return
            on_level = tree.depth[keys] == depth

            by_key = np.argsort(key.astype(np.int16) if len(keys) < 1 << 15 else key, kind="stable")
            offset = key[by_key] * (2 * count)  # keeps one key's running maximum out of the next key's
            opens, closes = rank[:count][by_key] + offset, rank[count:][by_key] + offset
            opens[1:] = np.maximum(opens[1:], np.maximum.accumulate(closes)[:-1])
            fresh = times[closes - offset] - times[np.minimum(opens, closes) - offset]
            self._busy[keys[on_level]] += np.add.reduceat(fresh, np.flatnonzero(run_starts(offset)))[on_level]

            # The running events all have one key exactly when their keys' variance is zero.
            ordered = key[event]
            signed = sign * ordered
            total, squares = np.cumsum(signed)[:-1], np.cumsum(signed * ordered)[:-1]
            sole = np.flatnonzero((squares * running == total * total) & (length > 0))
            self._exposed[keys[on_level]] += sum_by(total[sole] // running[sole], length[sole], len(keys))[on_level]

            keys, merged = np.unique(np.where(on_level, tree.parent[keys], keys), return_inverse=True)
            key = merged[key]


class ReplayGaps(Metric):
    gap_ns: int

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        return {"gap_ns": events.tree.totals(events.once(replay_spans).gap_of_path)}

    @staticmethod
    def columns(rows: Sequence[Any], facts: None) -> Iterator[TableColumn]:
        yield time_column("idle", "Gaps", "gap_ns", "Gaps: inside replays.")


class ReplaySpans(Struct, frozen=True):
    """A row per replay. `events`, `time` and `gap` count only the selected events."""

    start: Ints
    end: Ints
    events: Ints
    time: Ints
    gap: Ints
    #: A row per path: the gaps that its own events end.
    gap_of_path: Ints


def replay_spans(grouped: GroupedEvents) -> ReplaySpans:
    labelled, path, tree = grouped.labelled, grouped.path, grouped.tree
    gpu = labelled.trace.gpu
    starts, ends, events, time, gaps = np.zeros((5, len(labelled.replays)), np.int64)
    gap_of_path = np.zeros(len(tree), np.int64)
    for part, rows, first, count in batches(labelled.launches, labelled.replays.launch):
        start, duration, own = gpu.start[rows].astype(np.int64), gpu.duration[rows].astype(np.int64), path[rows]
        end = start + duration
        starts[part], ends[part] = start[first], np.maximum.reduceat(end, first)
        # Laying the replays end to end lets one running maximum serve them all.
        span = ends[part] - starts[part]
        shift = np.repeat(np.cumsum(span) - span - starts[part], count)
        gap = np.zeros(len(rows), np.int64)
        np.maximum((start + shift)[1:] - np.maximum.accumulate(end + shift)[:-1], 0, out=gap[1:])
        np.add.at(gap_of_path, own.astype(np.intp), gap)
        selected = own != tree.outside
        events[part] = np.add.reduceat(selected, first, dtype=np.int64)
        time[part], gaps[part] = np.add.reduceat(duration * selected, first), np.add.reduceat(gap * selected, first)
    return ReplaySpans(starts, ends, events, time, gaps, gap_of_path)
