"""Where everything goes on the GPU's tracks, worked out from the columns before a byte is written."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import GpuEvents, TrackId
from trace_tools.util.arrays import Ints, ints

from ..header import Stamp
from .label_entries import Nodes, find_nodes
from .label_spans import Level, find_spans
from .lanes import first_fit
from .streams import Homes, Place, find_homes
from .tracks import Tracks, number_tracks


@dataclass(frozen=True)
class Layout:
    homes: Homes
    tracks: Tracks
    #: The `pid` and `tid` of every lane, and for each GPU event an index into these.
    lanes: list[Place]
    lane: Ints
    #: How many nanoseconds apart two times must be for Perfetto to be sure of their order.
    slack: int


def lay_out(
    labelled: LabelledTrace, earlier: Stamp | None, keep_streams: bool, float_times: bool
) -> tuple[Layout, Nodes, list[Level]]:
    gpu = labelled.trace.gpu
    slack = _slack(gpu) if float_times else 0
    homes = find_homes(labelled, earlier, fold=not keep_streams)
    lane = first_fit(homes.of_event, gpu.start, gpu.start + gpu.duration + slack)
    nodes = find_nodes(labelled)
    levels = find_spans(labelled, nodes, homes.of_event, slack)

    label_counts, lane_counts = np.zeros((2, len(homes.places)), np.int32)
    np.maximum.at(lane_counts, homes.of_event, lane + 1)
    for level in levels:
        np.maximum.at(label_counts, level.home, level.track + 1)
    counts = (label_counts.tolist(), lane_counts.tolist())
    note = " (simulated)" if "simulated" in labelled.trace.header else ""
    tracks = number_tracks(homes, *counts, labelled.trace.threads, keep_streams, note)
    lanes, first = flatten(homes, tracks.lanes)
    return Layout(homes, tracks, lanes, first[homes.of_event] + lane, slack), nodes, levels


def flatten(homes: Homes, tids: list[list[TrackId]]) -> tuple[list[Place], Ints]:
    """The tracks of all homes in one list, and where each home's begin in it."""
    places = [(pid, tid) for (pid, _), own in zip(homes.places, tids, strict=True) for tid in own]
    counts = ints(map(len, tids))
    return places, (np.cumsum(counts) - counts).astype(np.int32)


def _slack(gpu: GpuEvents) -> int:
    """Perfetto reads a JSON time with a fraction as a float, which from 2**43 microseconds on misses nanoseconds."""
    last = int(gpu.start.max(initial=0))
    if last < 1000 << 43 or not (gpu.start % 1000).any():
        return 0
    return int(1000 * np.spacing(last / 1000) + np.spacing(float(last))) + 1
