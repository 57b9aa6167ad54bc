"""Sums over the events that the filter has selected."""

from __future__ import annotations

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents
from trace_tools.util.arrays import Ints, windows


def selected_sums(events: GroupedEvents, key: Ints, length: int) -> tuple[Ints, Ints]:
    """The number and the time of the selected events with each key. Those with the key -1 count nowhere."""
    count, time = np.zeros((2, length + 1), np.int64)
    selected, duration = events.selected.events, events.labelled.trace.gpu.duration
    for rows in windows(len(key)):
        chosen = slice(None) if selected is None else selected[rows]
        keys = key[rows][chosen].astype(np.intp) + 1
        count += np.bincount(keys, minlength=length + 1)
        np.add.at(time, keys, duration[rows][chosen].astype(np.int64))
    return count[1:], time[1:]
