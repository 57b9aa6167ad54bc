"""Kernels, copies, memsets, and replays that were timed as a whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from trace_tools.model.trace import Lane, Signature
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.nsight.database import Export
from trace_tools.read.nsight.demangle import demangle
from trace_tools.read.nsight.ids import RecordedProcesses
from trace_tools.read.tables import NO_TIME, LazyDict, per_distinct
from trace_tools.util.arrays import Interner, groups

WHOLE_GRAPH = "(whole graph)"

# The words of the PyTorch profiler, by Nsight's numbers.
_DIRECTIONS = dict(enumerate("HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP HtoD DtoH DtoD".split(), 1))  # noqa: SIM905
_MEMORY = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")))


class GpuRows:
    """Reads the four tables into the builder, and keeps what the other tables are read by."""

    def __init__(self, export: Export, builder: TraceBuilder) -> None:
        self._export = export
        self._builder = builder
        #: A process, a device and a stream, in the order of the builder's lanes.
        self._streams: Interner[tuple[int, int, int]] = Interner()
        self._kernel_names: LazyDict[str] = LazyDict(self._kernel_name)
        self.mangled_names: dict[str, str] = {}
        #: By process, the `graphNodeId` of each node that was replayed.
        self.nodes: dict[int, set[int]] = defaultdict(set)

    def read(self) -> RecordedProcesses:
        """Returns the processes that have GPU work, in the order of their devices."""
        shape = [(f"{part}{axis}",) for part in ("grid", "block") for axis in "XYZ"]
        self._table("KERNEL", self._kernel, ("demangledName", "shortName"), ("mangledName",), *shape)
        self._table("MEMCPY", _copy, ("bytes",), ("copyKind",), ("srcKind",), ("dstKind",))
        self._table("MEMSET", _memset, ("bytes",), ("memKind",))
        self._builder.warnings["whole_graph"] += self._table("GRAPH_TRACE", _whole_graph, ("graphExecId",))
        processes = RecordedProcesses(dict.fromkeys(process for _, process in sorted(self.devices()) if process))
        for process, device, stream in self._streams:
            self._builder.lanes[Lane(device, stream, processes.gpu_pid(process, device), stream)]
        return processes

    def devices(self) -> set[tuple[int, int]]:
        """Each device that was used, with the process that used it."""
        return {(device, process) for process, device, _ in self._streams}

    def _table(self, kind: str, describe: Callable[..., Signature], *described_by: tuple[str, ...]) -> int:
        """`describe` is given a value for each of `described_by`, or -1. Returns the number of rows."""
        table, builder, column = f"CUPTI_ACTIVITY_KIND_{kind}", self._builder, self._export.column
        columns = {
            "start": f"coalesce(start, {NO_TIME})",
            "duration": f"coalesce(end - start, {NO_TIME})",
            "correlation": column(table, "correlationId"),
            "node_id": column(table, "graphNodeId"),
            "process": column(table, "globalPid") + " >> 24",
            "device": column(table, "deviceId"),
            "stream": column(table, "streamId"),
        }
        columns |= {names[0]: column(table, *names, default=-1) for names in described_by}
        signatures: LazyDict[int] = LazyDict(lambda values: builder.signatures[describe(*values)])
        count = 0
        for batch in self._export.batches(table, columns):
            described = [batch.pop(names[0]) for names in described_by]
            process, node = batch.pop("process"), batch["node_id"]
            batch["signature"] = per_distinct(lambda *values: signatures[values], *described)
            batch["lane"] = per_distinct(
                lambda *key: self._streams[key], process, batch.pop("device"), batch.pop("stream")
            )
            batch["node_id"] = np.where(node > 0, node, -1)
            if kind == "GRAPH_TRACE":
                batch["graph_id"] = np.maximum(described[0], 0)
            for number, rows in groups(process[node > 0]):
                self.nodes[number].update(node[node > 0][rows].tolist())
            builder.add_gpu(batch)
            count += len(node)
        return count

    def _kernel(self, name: int, mangled: int, *shape: int) -> Signature:
        grid, block = (() if min(part) < 0 else part for part in (shape[:3], shape[3:]))
        return Signature("kernel", self._kernel_names[name, mangled], grid, block, -1)

    def _kernel_name(self, numbers: tuple[int, int]) -> str:
        shown, mangled = map(self._export.strings.__getitem__, numbers)
        name = demangle(mangled) or shown or mangled
        if mangled and mangled != name:
            self.mangled_names[name] = mangled
        return name


def _copy(size: int, direction: int, source: int, target: int) -> Signature:
    memories = f"{_MEMORY.get(source, 'Unknown')} -> {_MEMORY.get(target, 'Unknown')}"
    return Signature("memcpy", f"Memcpy {_DIRECTIONS.get(direction, 'Unknown')} ({memories})", (), (), size)


def _memset(size: int, memory: int) -> Signature:
    return Signature("memset", f"Memset ({_MEMORY.get(memory, 'Unknown')})", (), (), size)


def _whole_graph(executable: int) -> Signature:
    return Signature("other", WHOLE_GRAPH, (), (), -1)
