"""The GPU's side of an export: kernels, copies, memsets and whole replays, and when each node was captured."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from trace_tools.model.trace import Lane, NodeOrigin, Signature
from trace_tools.read.builder import TraceBuilder
from trace_tools.read.nsight.database import Export, RecordedProcesses
from trace_tools.read.tables import NO_TIME, Columns, per_distinct
from trace_tools.util.arrays import Interner, Ints, groups, ints, run_starts
from trace_tools.util.memo import Memo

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
        self._kernel_names: Memo[str] = Memo(self._kernel_name)
        self.mangled_names: dict[str, str] = {}
        #: By process, the `graphNodeId` of each node that was replayed.
        self.nodes: dict[int, set[int]] = defaultdict(set)

    def read(self) -> RecordedProcesses:
        """Returns the processes that have GPU work, in the order of their devices."""
        shape = [(f"{part}{axis}",) for part in ("grid", "block") for axis in "XYZ"]
        self._table("KERNEL", self._kernel, ("demangledName", "shortName"), ("mangledName",), *shape)
        self._table("MEMCPY", _copy, ("bytes",), ("copyKind",), ("srcKind",), ("dstKind",))
        self._table("MEMSET", _memset, ("bytes",), ("memKind",))
        self._table("GRAPH_TRACE", _whole_graph, ("graphExecId",))
        processes = RecordedProcesses(dict.fromkeys(process for _, process in sorted(self.devices()) if process))
        for process, device, stream in self._streams:
            self._builder.lanes[Lane(device, stream, processes.gpu_pid(process, device), stream)]
        return processes

    def devices(self) -> set[tuple[int, int]]:
        """Each device that was used, with the process that used it."""
        return {(device, process) for process, device, _ in self._streams}

    def _table(self, kind: str, describe: Callable[..., Signature], *described_by: tuple[str, ...]) -> None:
        """Reads one table. `describe` is given a value for each of `described_by`, or -1."""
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
        signatures: Memo[int] = Memo(lambda values: builder.signatures[describe(*values)])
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


# Kernel names as the PyTorch profiler spells them.
#
# Nsight has a demangler of its own, which writes `f<(int)4>(T2)` where C++'s writes `f<4>(float*)`. With C++'s
# spelling, one kernel has one name in both kinds of trace, and in label maps.


_LIBRARY = "libc++abi.dylib" if sys.platform == "darwin" else "libstdc++.so.6"
#: The demangler recurses, and a longer name could overflow the stack. No compiler's kernel has one.
_LONGEST = 1 << 14


def demangle(mangled: str) -> str | None:
    """None if it is no mangled name, or this machine has no C++ library."""
    demangler = _demangler()
    return demangler(mangled) if demangler and mangled.startswith("_Z") and len(mangled) <= _LONGEST else None


@functools.cache
def _demangler() -> Callable[[str], str | None] | None:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return None
    cxa_demangle, free = library["__cxa_demangle"], library["free"]
    cxa_demangle.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def call(mangled: str) -> str | None:
        if not (text := cxa_demangle(mangled.encode(), None, None, None)):
            return None
        name = ctypes.string_at(text).decode(errors="replace")
        free(text)
        return name

    return call


# Follows each replayed node back to the moment of its capture.
#
# Nsight writes a row whenever a node is made. Instantiating or cloning a graph makes new nodes, each with two rows, of
# which only the second names the node that it was copied from:
#
#     time  graphNodeId  originalGraphNodeId
#      100  1:0                                 captured, under the ranges that we want
#      900  2:0                                 instantiated
#      901  2:0          1:0
#
# A kernel of the replay says `2:0`, and its origin is the time 100 and the thread of that row.


_TABLE = "CUDA_GRAPH_NODE_EVENTS"
_MOST_COPIES = 64


def read_origins(
    export: Export, builder: TraceBuilder, processes: RecordedProcesses, replayed: dict[int, set[int]], since: int
) -> None:
    """`replayed` has the nodes of each process. One that was captured before the time `since` was in no range."""
    columns = {
        name: export.column(_TABLE, name) for name in ("start", "globalTid", "graphNodeId", "originalGraphNodeId")
    }
    batches = list(export.batches(_TABLE, columns, processes.sql()))
    if not batches:
        return
    table = {name: np.concatenate([batch[name] for batch in batches]) for name in columns}
    del batches
    for process, own_nodes in replayed.items():
        own = table["globalTid"] >> 24 == process
        nodes = ints(sorted(own_nodes))
        rows = _one_row_per_node({name: column[own] for name, column in table.items()})
        origin = _origin_rows(rows, nodes)
        builder.node_origins[processes.pid(process)] = {
            divmod(node, 1 << 32): NodeOrigin(builder.threads[processes.thread(global_tid)], time)
            for node, global_tid, time in zip(
                nodes[origin >= 0].tolist(),
                rows["globalTid"][origin[origin >= 0]].tolist(),
                rows["start"][origin[origin >= 0]].tolist(),
                strict=True,
            )
            if time >= since
        }


def _one_row_per_node(rows: Columns) -> Columns:
    """Sorted by node: the row that names an original, or else the first."""
    order = np.lexsort((rows["start"], -rows["originalGraphNodeId"], rows["graphNodeId"]))
    order = order[run_starts(rows["graphNodeId"][order])]
    return {name: column[order] for name, column in rows.items()}


def _origin_rows(rows: Columns, nodes: Ints) -> Ints:
    """For each node, the row of its first ancestor, or -1. A node that is no copy was made by the instantiation."""
    known, original = np.append(rows["graphNodeId"], -1), np.append(rows["originalGraphNodeId"], 0)

    def row_of(node: Ints) -> Ints:
        row = np.searchsorted(known[:-1], node)
        return np.where(known[row] == node, row, -1)

    row = row_of(original[row_of(nodes)])
    for _ in range(_MOST_COPIES):
        if not (copied := original[row] > 0).any():
            break
        row[copied] = row_of(original[row[copied]])
    return np.where(original[row] > 0, -1, row)
