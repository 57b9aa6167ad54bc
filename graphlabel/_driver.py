"""The only module that talks to the CUDA driver. It reads, and never changes, a graph."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any, NamedTuple

from trace_tools.model.labelmap import Kind

MIN_VERSION = 12030
_IDS_VERSION = 13010

_KERNEL, _MEMCPY, _MEMSET, _CHILD_GRAPH = 0, 1, 2, 4
# Host, empty, event, semaphore, allocation and stream-memory nodes. Any type beyond these may run GPU work.
_SILENT_TYPES = frozenset({3, 5, 6, 7, 8, 9, 10, 11, 12})
# The start of CUDA_KERNEL_NODE_PARAMS: func, grid and block.
_LAUNCH = struct.Struct("P6I")


class DriverError(Exception):
    """A call failed."""


class Unsupported(Exception):
    """There is no driver that we can use. The message has the remedy."""


class StreamCapture(NamedTuple):
    id: int
    graph: Any
    #: The handles of the nodes that the stream's next node will depend on.
    frontier: list[int]


class NodeWork:
    """What a node does. Equal launches share one object, so it is compared by identity, which is quick."""

    def __init__(
        self,
        kind: Kind,
        name: str | None = None,
        grid: tuple[int, ...] | None = None,
        block: tuple[int, ...] | None = None,
        *,
        bytes: int | None = None,
        opaque: bool = False,
        body: Listing | None = None,
    ) -> None:
        self.kind, self.name, self.grid, self.block, self.bytes = kind, name, grid, block, bytes
        #: It may run GPU work that we cannot list.
        self.opaque = opaque
        #: The nodes of a child graph.
        self.body = body


class Listing(NamedTuple):
    """A graph's nodes, in the driver's order."""

    #: By handle.
    positions: dict[int, int]
    work: list[NodeWork]
    deps: list[tuple[int, ...]]
    ids: list[int] | None


@functools.cache
def connect() -> CudaDriver:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise Unsupported(f"cuda-bindings cannot be imported ({error}). Run: pip install cuda-bindings") from None
    try:
        status, version = driver.cuDriverGetVersion()
    except Exception as error:  # The class differs between versions of the bindings.
        cause = str(error).partition("\n")[0]
        raise Unsupported(f"no NVIDIA driver was found ({cause}). Install one for CUDA 12.3 or later") from None
    if status or version < MIN_VERSION:
        raise Unsupported(
            f"the NVIDIA driver supports CUDA {_spelt(version)}, which cannot name a graph's kernels. "
            "Upgrade to a driver for CUDA 12.3 or later"
        )
    return CudaDriver(driver, version)


def _spelt(version: int) -> str:
    """12030 is 12.3."""
    return f"{version // 1000}.{version % 1000 // 10}"


class CudaDriver:
    def __init__(self, bindings: Any, version: int) -> None:
        self.cuda_version = _spelt(version)
        self.has_ids = version >= _IDS_VERSION and hasattr(bindings, "cuGraphNodeGetToolsId")
        self._api = bindings
        # Only the forms that return edge data work on graphs with programmatic launches. Bindings 12.9 give them a
        # suffix. We never read that data, which dangles in 13.0.3.
        self._capture_info = getattr(bindings, "cuStreamGetCaptureInfo_v3", bindings.cuStreamGetCaptureInfo)
        self._edges = getattr(bindings, "cuGraphGetEdges_v2", bindings.cuGraphGetEdges)
        self._dependents = getattr(bindings, "cuGraphNodeGetDependentNodes_v2", bindings.cuGraphNodeGetDependentNodes)
        self._get_nodes = bindings.cuGraphGetNodes
        self._active = bindings.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE

    def stream(self, handle: int) -> Any:
        return self._api.CUstream(handle)

    def capture_on(self, stream: Any) -> StreamCapture | None:
        """The stream's capture, if it has one and that is still valid. Only then may its graph be touched."""
        status, state, number, graph, frontier, _, _ = self._capture_info(stream)
        if status or state != self._active:
            return None
        return StreamCapture(int(number), graph, list(map(int, frontier)))

    def exchange_capture_mode(self, mode: int) -> int:
        """Sets which calls this thread may make while a capture runs, and returns the earlier mode."""
        return int(self._call(self._api.cuThreadExchangeStreamCaptureMode, self._api.CUstreamCaptureMode(mode))[0])

    def count_dependents(self, node: int) -> int:
        status, _, _, count = self._dependents(node)
        if status:
            raise DriverError(f"cuGraphNodeGetDependentNodes gave {status.name}")
        return int(count)

    def dependents(self, node: int, count: int) -> list[int]:
        return list(map(int, self._call(self._dependents, node, count)[0]))

    def count(self, graph: Any) -> int:
        """The number of nodes. The driver walks the whole graph to find it."""
        status, _, count = self._get_nodes(graph)
        if status:
            raise DriverError(f"cuGraphGetNodes gave {status.name}")
        return int(count)

    def exec_id(self, handle: int) -> int:
        return int(self._call(self._api.cuGraphExecGetId, self._api.CUgraphExec(handle))[0])

    def list_nodes(self, graph: Any, *, top_level: bool = True) -> Listing:
        count = self.count(graph)
        nodes = self._call(self._get_nodes, graph, count)[0] if count else []
        positions = dict(zip(map(int, nodes), range(count), strict=True))
        deps = self._deps(graph, positions)
        # Nodes in a body are numbered afresh when the graph is instantiated.
        ids = self._ids(nodes) if self.has_ids and top_level else None
        return Listing(positions, self._work(nodes), deps, ids)

    def _deps(self, graph: Any, positions: dict[int, int]) -> list[tuple[int, ...]]:
        deps: list[tuple[int, ...]] = [()] * len(positions)
        if count := self._call(self._edges, graph)[-1]:
            sources, targets = (map(int, ends) for ends in self._call(self._edges, graph, count)[:2])
            for source, target in zip(sources, targets, strict=True):
                deps[positions[target]] += (positions[source],)
        return deps

    def _ids(self, nodes: list[Any]) -> list[int]:
        ids = [tools_id & 0xFFFFFFFF for status, tools_id in map(self._api.cuGraphNodeGetToolsId, nodes) if not status]
        if len(ids) < len(nodes):
            raise DriverError("cuGraphNodeGetToolsId failed")
        return ids

    def _work(self, nodes: list[Any]) -> list[NodeWork]:
        """The hot loop: a large graph has 100,000 nodes and few distinct launches."""
        get_type, get_launch = self._api.cuGraphNodeGetType, self._api.cuGraphKernelNodeGetParams
        view = (ctypes.c_char * _LAUNCH.size).from_address
        launches: dict[bytes, NodeWork] = {}
        found = []
        for node in nodes:
            try:
                status, node_type = get_type(node)
            except ValueError:  # A type that is newer than the bindings.
                status = 1
            if status or node_type != _KERNEL:
                found.append(NodeWork("other", opaque=True) if status else self._other_work(node, node_type))
                continue
            status, params = get_launch(node)
            if status:
                found.append(NodeWork("kernel"))
                continue
            launch = view(params.getPtr()).raw
            if (work := launches.get(launch)) is None:
                function, *shape = _LAUNCH.unpack(launch)
                work = NodeWork("kernel", self._kernel_name(params, function), tuple(shape[:3]), tuple(shape[3:]))
                if function:
                    launches[launch] = work
            found.append(work)
        return found

    def _kernel_name(self, params: Any, function: int) -> str | None:
        status, name = self._api.cuFuncGetName(function) if function else self._api.cuKernelGetName(int(params.kern))
        return None if status else str(name, errors="backslashreplace")

    def _other_work(self, node: Any, node_type: int) -> NodeWork:
        if node_type == _MEMCPY:
            status, copy = self._api.cuGraphMemcpyNodeGetParams(node)
            return NodeWork(
                "memcpy", bytes=None if status else copy.WidthInBytes * (copy.Height or 1) * (copy.Depth or 1)
            )
        if node_type == _MEMSET:
            status, fill = self._api.cuGraphMemsetNodeGetParams(node)
            return NodeWork("memset", bytes=None if status else fill.elementSize * fill.width * (fill.height or 1))
        if node_type == _CHILD_GRAPH:
            status, body = self._api.cuGraphChildGraphNodeGetGraph(node)
            if not status:
                return NodeWork("other", body=self.list_nodes(body, top_level=False))
        return NodeWork("other", opaque=node_type not in _SILENT_TYPES)

    @staticmethod
    def _call(function: Any, *args: Any) -> list[Any]:
        status, *results = function(*args)
        if status:
            raise DriverError(f"{function.__name__} gave {status.name}")
        return list(results)
