"""Chrome trace events, as PyTorch's profiler spells them, for a format that has none, such as a Nsight export."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Raw

from trace_tools.annotate.events import EventBatch, WholeEvent, to_json
from trace_tools.attribute import LabelledTrace
from trace_tools.model.trace import Role, Signature, Trace, TrackId
from trace_tools.read.kineto.events import format_time
from trace_tools.util.arrays import Ints, windows

_BATCH = 4096
_GPU_CATEGORIES = {"kernel": "kernel", "memcpy": "gpu_memcpy", "memset": "gpu_memset", "other": "gpu_graph"}
#: The roles that are left out only repeat rows of these, or of the calls.
_CPU_CATEGORIES = {
    **dict.fromkeys((Role.STEP, Role.RANGE, Role.LABEL, Role.REPLAY, Role.FUSED), "user_annotation"),
    **dict.fromkeys((Role.EVALUATE, Role.BACKWARD, Role.OP), "cpu_op"),
    Role.OVERHEAD: "overhead",
    Role.OS_CALL: "os_runtime",
}


def chrome_events(processes: Sequence[LabelledTrace]) -> Iterator[EventBatch]:
    """Reading the events gives the same columns again."""
    traces = [labelled.trace for labelled in processes]
    shift = _shift(traces)
    flow_ids = itertools.count(1)
    gpu_categories, row = set(_GPU_CATEGORIES.values()), 0
    for labelled in processes:
        trace = labelled.trace
        flows = _flows(labelled, flow_ids)
        events = itertools.chain(
            _names(trace), _cpu(trace, shift), _calls(trace, shift, flows), _gpu(trace, shift, flows)
        )
        while batch := list(itertools.islice(events, _BATCH)):
            indexes = [index for index, event in enumerate(batch) if event.cat in gpu_categories]
            yield EventBatch(batch, indexes, np.arange(row, row + len(indexes)), shift)
            row += len(indexes)


def _shift(traces: Sequence[Trace]) -> int:
    """Nsight counts from the start of the recording, and may have events before that. Protobuf has no such times."""
    columns = [column for trace in traces for column in (trace.gpu.start, trace.calls.start)]
    columns += [events.start for trace in traces for events in trace.cpu.values()]
    earliest = min(int(column.min(initial=1)) for column in columns)
    return 1000 - earliest if earliest <= 0 else 0


def _flows(labelled: LabelledTrace, ids: Iterator[int]) -> dict[int, int]:
    """By correlation, an id for the arrow from each eager launch to its kernel. A replay gets its arrow later."""
    launches = labelled.launches
    eager = launches.first[~launches.is_replay & (launches.call >= 0) & (launches.count == 1)]
    return dict(zip(labelled.trace.gpu.correlation[eager].tolist(), ids, strict=False))


def _rows(*columns: Ints) -> Iterator[tuple[int, ...]]:
    for window in windows(len(columns[0])):
        yield from zip(*(column[window].tolist() for column in columns), strict=True)


def _slice(
    category: str, name: str, track: Iterable[TrackId], start: int, duration: int, args: dict[str, object]
) -> WholeEvent:
    pid, tid = track
    times = Raw(format_time(start)), Raw(format_time(duration))
    return WholeEvent("X", category, name, pid, tid, *times, args=Raw(to_json(args)))


def _names(trace: Trace) -> Iterator[WholeEvent]:
    def named(pid: TrackId, name: str) -> WholeEvent:
        return WholeEvent("M", None, "process_name", pid, 0, args=Raw(to_json({"name": name})))

    for pid in dict.fromkeys(thread.pid for thread in trace.threads):
        yield named(pid, f"CPU of process {trace.process.rpartition(' ')[2]}" if trace.merged else "CPU")
    for pid, device in {lane.pid: lane.device for lane in trace.lanes}.items():
        yield named(pid, f"GPU {device}" + (f" of process {trace.process.rpartition(' ')[2]}" if trace.merged else ""))


def _cpu(trace: Trace, shift: int) -> Iterator[WholeEvent]:
    for role, category in _CPU_CATEGORIES.items():
        events = trace.cpu[role]
        columns = (events.name, events.thread, events.start, events.duration)
        for name, thread, start, duration, sequence, forward, inputs in _rows(
            *columns, events.sequence_number, events.forward_thread, events.inputs
        ):
            args: dict[str, object] = {"Sequence number": sequence, "Fwd thread id": forward} if sequence >= 0 else {}
            if inputs >= 0 and (dims := trace.op_inputs[inputs].dims) != b"null":
                args["Input Dims"] = Raw(dims)
            yield _slice(category, trace.names[name], trace.threads[thread], start + shift, duration, args)


def _calls(trace: Trace, shift: int, flows: dict[int, int]) -> Iterator[WholeEvent]:
    calls = trace.calls
    for name, thread, start, duration, correlation in _rows(
        calls.name, calls.thread, calls.start, calls.duration, calls.correlation
    ):
        args: dict[str, object] = {"correlation": correlation}
        call = _slice("cuda_runtime", trace.names[name], trace.threads[thread], start + shift, duration, args)
        yield call
        if correlation in flows:
            yield WholeEvent("s", "ac2g", "ac2g", call.pid, call.tid, call.ts, id=flows[correlation])


def _gpu(trace: Trace, shift: int, flows: dict[int, int]) -> Iterator[WholeEvent]:
    gpu = trace.gpu
    shapes = [_shape_args(signature) for signature in trace.signatures]
    for number, lane_number, start, duration, correlation, graph, node in _rows(
        gpu.signature, gpu.lane, gpu.start, gpu.duration, gpu.correlation, gpu.graph_id, gpu.node_id
    ):
        signature, lane = trace.signatures[number], trace.lanes[lane_number]
        args = {"device": lane.device, "stream": lane.stream, "correlation": correlation, **shapes[number]}
        if graph:
            args["graph id"] = graph
        if node >= 0:
            args["graph node id"] = graph << 32 | node
        category = _GPU_CATEGORIES.get(signature.kind, "gpu_graph")
        event = _slice(category, signature.name, (lane.pid, lane.tid), start + shift, duration, args)
        yield event
        if correlation in flows:
            yield WholeEvent("f", "ac2g", "ac2g", event.pid, event.tid, event.ts, id=flows[correlation], bp="e")


def _shape_args(signature: Signature) -> dict[str, object]:
    args: dict[str, object] = {"grid": signature.grid, "block": signature.block} if signature.grid else {}
    return args | ({"bytes": signature.bytes} if signature.bytes >= 0 else {})
