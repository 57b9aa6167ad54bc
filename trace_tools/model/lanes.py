"""Numbers from 0 for the devices and the streams of a trace. Index a result with `trace.gpu.lane` for each event's."""

from __future__ import annotations

from trace_tools.model.trace import Trace, TrackId
from trace_tools.util.arrays import Interner, Ints


def device_of_lane(trace: Trace) -> Ints:
    return Interner[TrackId]().numbers(lane.device for lane in trace.lanes)


def stream_of_lane(trace: Trace) -> Ints:
    """An annotated copy draws one stream on several tracks, so several lanes may have one stream."""
    return Interner[tuple[TrackId, TrackId]]().numbers((lane.device, lane.stream) for lane in trace.lanes)
