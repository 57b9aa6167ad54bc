"""The ranges that label a launch: those around it or, in backward, those around its forward code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.timeline.backward import BackwardPasses
from trace_tools.attribute.timeline.ranges import Entries, Timeline
from trace_tools.model.paths import Paths
from trace_tools.model.trace import Role, Trace
from trace_tools.util.arrays import Bools, Ints


@dataclass(frozen=True)
class LaunchRanges:
    """For each launch, its innermost entry (or -1), and whether it is part of a backward pass."""

    entries: Entries
    entry: Ints
    backward: Bools


def find_launch_ranges(
    trace: Trace, thread: Ints, time: Ints, paths: Paths, options: Options, is_hidden: Callable[[str], bool]
) -> LaunchRanges:
    """For launches on `thread` (-1 for none) at `time`."""
    entries = Entries(trace.origin, paths)
    timeline = Timeline(trace, entries, is_hidden, bool(options.modules))
    entry = timeline.at(thread, time)
    backward = np.zeros(len(entry), bool)
    if len(trace.cpu[Role.EVALUATE]) or len(trace.cpu[Role.BACKWARD]):
        rows, moved = BackwardPasses(trace, entries, timeline).relabel(thread, time, entry, options.backward)
        entry[rows], backward[rows] = moved, True
    return LaunchRanges(entries, entry, backward)
