"""A single gap that is so much of the mean step that the mean would mislead."""

from __future__ import annotations

from trace_tools.analyse.elapsed.waits import LONG_NS
from trace_tools.analyse.results import Record


class LoneGap(Record, frozen=True):
    gap_ns: int
    #: The mean elapsed time of a step, had that gap not been.
    without_ns: int


def lone_gap(longest_gap: int, windows: int, mean_elapsed: int, mean_idle: int) -> LoneGap | None:
    """The longest gap, if it is over a third of all elapsed time and over two thirds of all idle time.

    The means are over `windows`: one for each step on each device.
    """
    added = longest_gap // windows
    if longest_gap > LONG_NS and 3 * added > mean_elapsed and 3 * added > 2 * mean_idle:
        return LoneGap(longest_gap, mean_elapsed - added)
    return None
