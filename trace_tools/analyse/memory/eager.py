"""The owners of eager code's memory, from the profiler's memory events."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options, hidden_names
from trace_tools.attribute.timeline.launch_ranges import find_launch_ranges
from trace_tools.model.allocations import NEVER, Lifetimes, bytes_by_owner
from trace_tools.model.labelmap import MemoryOwner
from trace_tools.model.paths import ROOT, Paths
from trace_tools.model.trace import Trace
from trace_tools.read.memory_events import CPU, MemoryEvents
from trace_tools.util.arrays import Ints, groups, ints, take


class EagerOwners(NamedTuple):
    device: int
    peak: int
    reserved: int
    owners: tuple[MemoryOwner, ...]
    peak_owner: int
    #: How often the allocator's total moved by more than the events explain.
    gaps: int


def fullest_device(events: MemoryEvents, wanted: int | None, or_cpu: bool) -> MemoryEvents | None:
    """The events of the wanted device, or else of the GPU with the highest peak. None if there are none to use.

    With `or_cpu`, a trace that has no events of any GPU gives those of the CPU.
    """
    usable = events.allocated >= 0
    peaks = {
        device: events.allocated[rows].max()
        for device, rows in groups(events.device)
        if usable[rows].any() and wanted in (None, device)
    }
    if len(peaks) > 1 or not or_cpu:
        peaks.pop(CPU, None)
    if not peaks:
        return None
    rows = usable & (events.device == max(peaks, key=peaks.__getitem__))
    return MemoryEvents(*(column[rows] for column in events))


def eager_owners(trace: Trace, events: MemoryEvents, options: Options) -> EagerOwners:
    """`events` are of one device. An allocation gets the path that a kernel launched at that moment would get."""
    made = np.flatnonzero(events.size > 0)
    freed = _time_of_free(events)[made]
    grew = np.maximum(np.diff(events.reserved, prepend=events.reserved[0]), 0)[made]
    lifetimes = Lifetimes(events.size[made], grew, born=made, released=freed, freed=freed)

    paths = Paths()
    ranges = find_launch_ranges(trace, events.thread[made], events.time[made], paths, options, hidden_names(options))
    path = take(ints(ranges.entries.path), ranges.entry, ROOT)

    # The peak is that of the allocator's own total, which also counts what is older than the trace. If the trace only
    # ever frees more than it allocates, the peak is before its first event.
    totals = np.concatenate((events.allocated[:1] - events.size[:1], events.allocated))
    peak_time = int(totals.argmax()) - 1
    return EagerOwners(
        device=int(events.device[0]),
        peak=int(totals.max()),
        reserved=int(events.reserved.max()),
        owners=bytes_by_owner(lifetimes, peak_time, paths, path, ranges.backward),
        peak_owner=next(iter(path[made == peak_time].tolist()), ROOT),
        gaps=_count_gaps(events),
    )


def _time_of_free(events: MemoryEvents) -> Ints:
    """For each event, the index of the next one at its address. Should a free be missing, the next allocation is it."""
    order = np.argsort(events.address, kind="stable")
    is_followed = events.address[order[:-1]] == events.address[order[1:]]
    following = np.full(len(order), NEVER)
    following[order[:-1][is_followed]] = order[1:][is_followed]
    return following


def _count_gaps(events: MemoryEvents) -> int:
    """The profiler follows only some threads, and the others' allocations show in nothing but the totals."""
    return int(np.count_nonzero(np.diff(events.allocated) != events.size[1:]))
