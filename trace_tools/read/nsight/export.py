"""Reads the tables of an export into a `TraceBuilder`."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import msgspec
import numpy as np

from trace_tools.model.trace import Trace
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.contract import ReadOptions
from trace_tools.read.header import DEVICE_FIGURES
from trace_tools.read.nsight.database import Export, RecordedProcesses, open_export
from trace_tools.read.nsight.gpu import GpuRows, read_origins
from trace_tools.read.nsight.nvtx import NvtxRows
from trace_tools.read.roles import AUTOGRAD_THREAD, Group
from trace_tools.read.tables import NO_TIME, per_distinct
from trace_tools.util.arrays import ints
from trace_tools.util.files import TraceFile

_SESSION = "TARGET_INFO_SESSION_START_TIME"
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
#: The tables that say what else a thread was doing.
_INTERRUPTIONS = {
    "CUPTI_ACTIVITY_KIND_OVERHEAD": Group.OVERHEAD,
    "PROFILER_OVERHEAD": Group.OVERHEAD,
    "OSRT_API": Group.OS_CALL,
}
#: As in `cudaGraphLaunch_v10000`.
_API_VERSION = re.compile(r"_v\d{4,}$")
#: The key in a PyTorch trace's `deviceProperties` for each column of `TARGET_INFO_GPU`.
_DEVICE_KEYS = {
    "name": "name",
    "computeMajor": "computeMajor",
    "computeMinor": "computeMinor",
    "smCount": DEVICE_FIGURES["sm_count"],
    "memoryBandwidth": DEVICE_FIGURES["memory_bandwidth"],
    "clockRate": DEVICE_FIGURES["clock_hz"],
}
#: The environment variables in which torchrun, Open MPI and Slurm give a process its rank, the most telling first.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")

#: By a thread's number: when the thread's first call began, and its last ended.
_Activity = dict[int, tuple[int, int]]


def read_export(file: TraceFile, options: ReadOptions) -> list[Trace]:
    builder = TraceBuilder(file.name, options, clock_begins_at_zero=True)
    with open_export(file) as export:
        gpu = GpuRows(export, builder)
        processes = gpu.read()
        activity = _read_calls(export, builder, processes)
        _read_interruptions(export, builder, processes)
        nvtx = NvtxRows(export, builder, processes)
        nvtx.read(max((end for _, end in activity.values()), default=0))
        _mark_autograd_threads(export, builder, processes, activity, nvtx.with_nodes)
        if nvtx.first_start is not None and gpu.nodes:
            read_origins(export, builder, processes, gpu.nodes, nvtx.first_start)
        if devices := _devices(export, gpu.devices()):
            builder.add_key("deviceProperties", msgspec.json.encode(devices))
        for (began,) in export.rows(_SESSION, export.column(_SESSION, "utcEpochNs")).fetchmany(1):
            builder.add_key("baseTimeNanoseconds", msgspec.json.encode(began if isinstance(began, int) else 0))
        if len(processes.all) == 1 and (rank := _rank(export)) is not None:
            builder.add_key("distributedInfo", msgspec.json.encode({"rank": rank}))
    facts: dict[str, Any] = {
        "mangled_names": gpu.mangled_names,
        "nvtx_domains": nvtx.domains.names,
        "left_out_domains": nvtx.domains.left_out_names,
    }
    traces = [
        dataclasses.replace(trace, from_nsight=True, notes_node_origins=True, **facts) for trace in builder.finish()
    ]
    if traces[0].warnings.pop("no_gpu_events", 0):
        traces[0].warnings["no_cuda_rows"] = 1
    order = [str(processes.pid(process)) for process in processes.all]
    return sorted(traces, key=lambda trace: order.index(trace.process) if trace.process in order else len(order))


def _read_calls(export: Export, builder: TraceBuilder, processes: RecordedProcesses) -> _Activity:
    columns = {
        "start": f"coalesce(start, {NO_TIME})",
        "duration": f"coalesce(end - start, {NO_TIME})",
        "correlation": export.column(_CALLS, "correlationId"),
        "thread": "globalTid",
        "name": export.column(_CALLS, "nameId", default=-1),
    }
    activity: _Activity = {}
    for batch in export.batches(_CALLS, columns, processes.sql()):
        batch["thread"] = per_distinct(lambda number: builder.threads[processes.thread(number)], batch["thread"])
        timed = batch["duration"] >= 0
        thread, start, end = batch["thread"][timed], batch["start"][timed], (batch["start"] + batch["duration"])[timed]
        for number in np.flatnonzero(np.bincount(thread)).tolist():
            first, last = int(start[thread == number].min()), int(end[thread == number].max())
            before = activity.get(number, (first, last))
            activity[number] = min(first, before[0]), max(last, before[1])
        batch["name"] = per_distinct(lambda n: builder.names[_API_VERSION.sub("", export.strings[n])], batch["name"])
        builder.add_calls(batch, every_call=True)
    return activity


def _read_interruptions(export: Export, builder: TraceBuilder, processes: RecordedProcesses) -> None:
    """Only those of threads that call CUDA: the GPU never waits for another thread, except through one of these."""
    callers = [tid for (tid,) in export.rows(_CALLS, "distinct globalTid", where=processes.sql())]
    where = f"globalTid in ({', '.join(str(tid) for tid in callers if isinstance(tid, int))})"
    for table, group in _INTERRUPTIONS.items():
        columns = {
            "start": f"coalesce(start, {NO_TIME})",
            "duration": f"coalesce(end - start, {NO_TIME})",
            "thread": "globalTid",
            "name": export.column(table, "nameId", default=-1),
        }
        for batch in export.batches(table, columns, where):
            batch["thread"] = per_distinct(lambda number: builder.threads[processes.thread(number)], batch["thread"])
            batch["name"] = per_distinct(lambda number: builder.names[export.strings[number]], batch["name"])
            builder.add_cpu(group, batch)


def _mark_autograd_threads(
    export: Export, builder: TraceBuilder, processes: RecordedProcesses, activity: _Activity, with_nodes: set[int]
) -> None:
    """Without `emit_nvtx` only its name says that a thread runs backward passes. All its work counts as one node."""
    names = export.rows("ThreadNames", "distinct globalTid", export.column("ThreadNames", "nameId", default=-1))
    named = {tid for tid, name in names if isinstance(tid, int) and export.strings[name].startswith("pt_autograd")}
    numbers = (builder.threads.get(processes.thread(tid), -1) for tid in sorted(named - with_nodes))
    if threads := [number for number in numbers if number in activity]:
        start, end = (ints(activity[number][side] for number in threads) for side in (0, 1))
        name = np.full(len(threads), builder.names[AUTOGRAD_THREAD])
        builder.add_cpu(Group.OP, {"start": start, "duration": end - start, "thread": ints(threads), "name": name})


def _devices(export: Export, used: set[tuple[int, int]]) -> list[dict[str, Any]]:
    """A process numbers the GPUs that it may see from 0, and the export numbers those of the machine."""
    columns = [export.column("TARGET_INFO_GPU", name, default="null") for name in ("id", *_DEVICE_KEYS)]
    gpus = {row[0]: row[1:] for row in export.rows("TARGET_INFO_GPU", *columns)}
    columns = [export.column("TARGET_INFO_CUDA_DEVICE", name, default=-1) for name in ("pid", "cudaId", "gpuId")]
    gpu_of = {(pid, device): gpu for pid, device, gpu in export.rows("TARGET_INFO_CUDA_DEVICE", *columns)}
    found: dict[int, dict[str, Any]] = {}
    for device, process in sorted(used):
        if values := gpus.get(gpu_of.get((process & 0xFFFFFF, device), device)):
            pairs = zip(_DEVICE_KEYS.values(), values, strict=True)
            found.setdefault(device, {"id": device} | {key: v for key, v in pairs if isinstance(v, int | str)})
    return list(found.values())


def _rank(export: Export) -> int | None:
    """The rank in the environment of the program that `nsys` started, as when each rank has an `nsys` of its own."""
    for variable in _RANK_VARIABLES:
        where = f"name = 'PROCESS_0:ENVIRONMENT_VARIABLE' and value glob '{variable}=*'"
        for (setting,) in export.rows("META_DATA_CAPTURE", "value", where=where):
            if number := re.fullmatch(r'\w+="?(\d{1,9})"?', str(setting)):
                return int(number[1])
    return None
