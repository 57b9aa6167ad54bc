"""The `range` source: the labels and `record_function` ranges that were open on a thread."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trace_tools.attribute.timeline.nesting import concatenate, outer_first
from trace_tools.model import markers
from trace_tools.model.labelmap import MAX_DEPTH
from trace_tools.model.paths import ROOT, Paths
from trace_tools.model.trace import CpuEvents, Role, Trace
from trace_tools.read.roles import MODULE_PREFIX
from trace_tools.util.arrays import Ints, groups, ints
from trace_tools.util.errors import InputError


class Range(NamedTuple):
    name: str
    meta: dict[str, Any] | None
    work: markers.DeclaredWork | None = None
    #: Whether it goes on with an earlier entry, as compiled code does when it interleaves modules. That is no new call.
    resumed: bool = False


class Entries:
    """A tree of entries into ranges: the eager twin of a graph's scopes. -1 stands for outside every range."""

    def __init__(self, origin: str, paths: Paths) -> None:
        # There can be millions, and a list of numbers takes five times the memory of an array.
        self.parent = array("i")
        self.range: list[Range] = []
        #: When the range was entered.
        self.start = array("q")
        self.path = array("i")
        self.paths = paths
        self._origin = origin

    def add(self, parent: int, range_: Range, start: int) -> int:
        path = self.paths.child(self.path[parent] if parent >= 0 else ROOT, range_.name)
        if len(self.paths.parts[path]) > MAX_DEPTH:
            cause = f"its labels are nested over the limit of {MAX_DEPTH} deep"
            raise InputError(self._origin, cause, "Leave some out with --hide")
        self.parent.append(parent)
        self.range.append(range_)
        self.start.append(start)
        self.path.append(path)
        return len(self.path) - 1


class Timeline:
    """Which entry was innermost on each thread over time."""

    def __init__(self, trace: Trace, entries: Entries, hidden: Callable[[str], bool], modules: bool) -> None:
        events, ranges = labelling_ranges(trace, modules)
        shown = np.isin(events.name, [name for name, range_ in ranges.items() if not hidden(range_.name)])
        #: For each thread, what `_sweep` gives.
        self._changes: dict[int, tuple[Ints, Ints]] = {}
        self._entry_counts: list[int] = []
        for thread, rows in groups(events.thread):
            rows = outer_first(events, rows[shown[rows]])
            start = events.start[rows]
            named = [ranges[name] for name in events.name[rows].tolist()]
            self._changes[thread] = _sweep(start, start + events.duration[rows], named, entries)
            self._entry_counts.append(len(entries.path))

    def entry_threads(self) -> Ints:
        """The thread of each entry that this timeline made."""
        return np.repeat(ints(self._changes), np.diff(ints(self._entry_counts), prepend=0))

    @property
    def threads(self) -> set[int]:
        return set(self._changes)

    def at(self, thread: Ints, time: Ints) -> Ints:
        found = np.full(len(time), -1, np.int64)
        for number, rows in groups(thread):
            if number in self._changes:
                times, innermost = self._changes[number]
                found[rows] = innermost[np.searchsorted(times, time[rows], "right")]
        return found


def labelling_ranges(trace: Trace, modules: bool) -> tuple[CpuEvents, dict[int, Range]]:
    """The events that can be labels, and what each of their names stands for."""
    roles = (Role.RANGE, Role.LABEL, Role.MODULE) if modules else (Role.RANGE, Role.LABEL)
    events = concatenate([trace.cpu[role] for role in roles])
    module_names = set(trace.cpu[Role.MODULE].name.tolist())
    return events, {name: _range(trace.names[name], name in module_names) for name in set(events.name.tolist())}


def _range(name: str, is_module: bool) -> Range:
    if name.startswith(markers.LABEL):
        return Range(*markers.parse_label(name), markers.parse_work(name), markers.is_resumed(name))
    return Range(name.removeprefix(MODULE_PREFIX) if is_module else name, None)


def _sweep(start: Ints, end: Ints, ranges: list[Range], entries: Entries) -> tuple[Ints, Ints]:
    """The times at which a range opens or closes, and the innermost entry before the first and after each.

    Ranges may cross, as NVTX's do. With `A` from 0 to 6 and `B` from 3 to 9, the path is `A`, then `A/B`, then `B`.
    """
    count = len(start)
    # A range holds [start, end), and at least its start. Closings come first, and the inner ones before the outer.
    times = np.concatenate((np.maximum(end, start + 1)[::-1], start))
    order = np.argsort(times, kind="stable").astype(np.int32)
    times = times[order]
    starts = start.data  # unlike a list, this view copies nothing
    rows: list[int] = []
    chain = [-1]
    innermost = array("i", [-1])
    for boundary in order.data:
        if boundary >= count:
            row = boundary - count
            rows.append(row)
            chain.append(entries.add(chain[-1], ranges[row], starts[row]))
        elif rows[-1] == count - 1 - boundary:
            rows.pop()
            chain.pop()
        else:  # it closes before a range that opened inside it, which then goes on under its remaining ancestors
            depth = rows.index(count - 1 - boundary)
            del rows[depth], chain[depth + 1 :]
            for row in rows[depth:]:
                chain.append(entries.add(chain[-1], ranges[row], starts[row]))
        innermost.append(chain[-1])
    return times, np.asarray(innermost)
