"""The GPU events of all the processes of a file, in one set of columns, so that they are laid out together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trace_tools.annotate.shown import ShownProcess


class Scene:
    """Rows are those of the first process, then those of the second, and so on. Most files have one process."""

    def __init__(self, processes: Sequence[ShownProcess]) -> None:
        self.processes = processes
        labelled = [process.labelled for process in processes]
        traces = [each.trace for each in labelled]
        #: The first row of each process, and the number of all rows.
        self.first_row = [0, *itertools.accumulate(len(trace.gpu) for trace in traces)]

        # A row per GPU event.
        self.start = chained([trace.gpu.start for trace in traces])
        self.duration = chained([trace.gpu.duration for trace in traces])
        self.position = chained([trace.gpu.position for trace in traces])
        self.correlation = chained([trace.gpu.correlation for trace in traces])
        self.backward = chained([each.backward for each in labelled])
        self.lane = renumbered([trace.gpu.lane for trace in traces], [len(trace.lanes) for trace in traces])
        rates = [process.rates for process in processes if process.rates is not None]
        self.rates = chained(rates) if rates else np.empty((len(self.start), 0))

        # A row per launch.
        self.launch_first = renumbered([each.launches.first for each in labelled], [len(t.gpu) for t in traces])
        self.launch_count = chained([each.launches.count for each in labelled])
        self.is_replay = chained([each.launches.is_replay for each in labelled])

        self.lanes = [lane for trace in traces for lane in trace.lanes]
        self.threads = [thread for trace in traces for thread in trace.threads]
        self.pair_ends = {begin: end for trace in traces for begin, end in trace.pair_ends.items()}
        self.is_simulated = any(trace.note for trace in traces)


def chained(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """One after another. A single column is not copied."""
    return columns[0] if len(columns) == 1 else np.concatenate(columns)


def renumbered(indexes: Sequence[NDArray[Any]], table_sizes: Sequence[int]) -> NDArray[Any]:
    """Each column indexes a table of its own. The result indexes all those tables, chained. -1 stays -1."""
    if len(indexes) == 1:
        return indexes[0]
    offsets = itertools.accumulate(table_sizes, initial=0)
    return chained(
        [np.where(i < 0, -1, i.astype(np.int32) + offset) for i, offset in zip(indexes, offsets, strict=False)]
    )
