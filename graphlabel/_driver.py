"""The only module that talks to the CUDA driver. It reads, and never changes, a graph.

Most calls go through cuda-bindings. But the bindings make several Python objects for every node and edge, which is
much of the cost of labelling a large graph. So the few calls that are made per node or per label go through ctypes.
"""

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
_CAPTURE_IS_ACTIVE = 1
# The start of CUDA_KERNEL_NODE_PARAMS: func, grid and block. The whole of it takes 72 bytes in CUDA 12.3.
_LAUNCH, _LAUNCH_BYTES = struct.Struct("P6I"), 128


class DriverError(Exception):
    """A call failed."""


class Unsupported(Exception):
    """There is no driver that we can use. The message has the remedy."""


class StreamCapture(NamedTuple):
    id: int
    graph: int
    #: The handles of the nodes that the stream's next node will depend on.
    frontier: list[int]


class StreamQuery:
    """A stream, and room for the driver's answer about it. One thread at a time may use it."""

    def __init__(self, handle: int) -> None:
        self.state, self.id, self.graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_size_t()
        self.frontier, self.frontier_size = ctypes.POINTER(ctypes.c_size_t)(), ctypes.c_size_t()
        # We never read the edges' data, but the query fails without it in a graph that has programmatic launches.
        results = (self.state, self.id, self.graph, self.frontier, ctypes.c_void_p(), self.frontier_size)
        self.arguments = (ctypes.c_void_p(handle), *map(ctypes.byref, results))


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


def _array(length: int) -> Any:
    """Room for that many handles. The data of an edge has the same size, 8 bytes."""
    return (ctypes.c_uint64 * length)()


def _listed(array: Any) -> list[int]:
    return list(struct.unpack(f"{len(array)}Q", array))


class CudaDriver:
    def __init__(self, bindings: Any, version: int) -> None:
        self.cuda_version = _spelt(version)
        self.has_ids = version >= _IDS_VERSION and hasattr(bindings, "cuGraphNodeGetToolsId")
        self._api = bindings
        self._capture_info = self._c_function("cuStreamGetCaptureInfo", 7)
        self._get_nodes = self._c_function("cuGraphGetNodes", 3)
        self._get_edges = self._c_function("cuGraphGetEdges", 5)
        self._get_dependents = self._c_function("cuGraphNodeGetDependentNodes", 4)
        self._get_type = self._c_function("cuGraphNodeGetType", 2)
        self._get_launch = self._c_function("cuGraphKernelNodeGetParams", 2)

    def _c_function(self, name: str, pointers: int) -> Any:
        """The form that this function has in CUDA 12.3, which later drivers keep. Its arguments are all pointers."""
        address = int(self._call(self._api.cuGetProcAddress, name.encode(), MIN_VERSION, 0)[0])
        if not address:
            raise Unsupported(f"the NVIDIA driver lacks {name}. Upgrade to a driver for CUDA 12.3 or later")
        function: Any = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * pointers)(address)
        function.__name__ = name
        return function

    def stream(self, handle: int) -> StreamQuery:
        return StreamQuery(handle)

    def capture_on(self, stream: StreamQuery) -> StreamCapture | None:
        """The stream's capture, if it has one and that is still valid. Only then may its graph be touched."""
        if self._capture_info(*stream.arguments) or stream.state.value != _CAPTURE_IS_ACTIVE:
            return None
        return StreamCapture(stream.id.value, stream.graph.value, stream.frontier[: stream.frontier_size.value])

    def last_node(self, stream: StreamQuery, capture_id: int) -> int:
        """The one node in which the stream ends, if it is in that capture and nothing depends on the node. Else 0.

        That is the usual answer at a label's edge, and this is the quickest way to it.
        """
        if self._capture_info(*stream.arguments) or stream.state.value != _CAPTURE_IS_ACTIVE:
            return 0
        if stream.id.value != capture_id or stream.frontier_size.value != 1:
            return 0
        node: int = stream.frontier[0]
        # The count of dependents goes where the frontier's size was.
        failed = self._get_dependents(node, None, None, stream.arguments[-1])
        return 0 if failed or stream.frontier_size.value else node

    def exchange_capture_mode(self, mode: int) -> int:
        """Sets which calls this thread may make while a capture runs, and returns the earlier mode."""
        return int(self._call(self._api.cuThreadExchangeStreamCaptureMode, self._api.CUstreamCaptureMode(mode))[0])

    def count_dependents(self, node: int) -> int:
        count = ctypes.c_size_t()
        if status := self._get_dependents(node, None, None, ctypes.addressof(count)):
            raise self._error(self._get_dependents, status)
        return count.value

    def dependents(self, node: int, count: int) -> list[int]:
        nodes, edge_data = _array(count), _array(count)
        self._fill(self._get_dependents, node, nodes, edge_data, size=count)
        return _listed(nodes)

    def count(self, graph: int) -> int:
        """The number of nodes. The driver walks the whole graph to find it."""
        return self._fill(self._get_nodes, graph, None)

    def exec_id(self, handle: int) -> int:
        return int(self._call(self._api.cuGraphExecGetId, self._api.CUgraphExec(handle))[0])

    def list_nodes(self, graph: int, *, top_level: bool = True) -> Listing:
        handles = _array(self.count(graph))
        if handles:
            self._fill(self._get_nodes, graph, handles, size=len(handles))
        nodes = _listed(handles)
        positions = dict(zip(nodes, range(len(nodes)), strict=True))
        deps = self._deps(graph, positions)
        # Nodes in a body are numbered afresh when the graph is instantiated.
        ids = self._ids(nodes) if self.has_ids and top_level else None
        return Listing(positions, self._work(nodes), deps, ids)

    def _deps(self, graph: int, positions: dict[int, int]) -> list[tuple[int, ...]]:
        deps: list[tuple[int, ...]] = [()] * len(positions)
        if count := self._fill(self._get_edges, graph, None, None, None):
            sources, targets, edge_data = _array(count), _array(count), _array(count)
            self._fill(self._get_edges, graph, sources, targets, edge_data, size=count)
            position = positions.__getitem__
            for source, target in zip(map(position, _listed(sources)), map(position, _listed(targets)), strict=True):
                deps[target] += (source,)
        return deps

    def _ids(self, nodes: list[int]) -> list[int]:
        ids = [tools_id & 0xFFFFFFFF for status, tools_id in map(self._api.cuGraphNodeGetToolsId, nodes) if not status]
        if len(ids) < len(nodes):
            raise DriverError("cuGraphNodeGetToolsId failed")
        return ids

    def _work(self, nodes: list[int]) -> list[NodeWork]:
        """The hot loop: a large graph has 100,000 nodes and few distinct launches."""
        get_type, get_launch = self._get_type, self._get_launch
        node_type, params = ctypes.c_int(), _array(_LAUNCH_BYTES // 8)
        type_address, params_address = ctypes.byref(node_type), ctypes.byref(params)
        start_of_params = (ctypes.c_char * _LAUNCH.size).from_buffer(params)
        launches: dict[bytes, NodeWork] = {}
        found = []
        for node in nodes:
            if get_type(node, type_address):
                found.append(NodeWork("other", opaque=True))
            elif node_type.value != _KERNEL:
                found.append(self._other_work(node, node_type.value))
            elif get_launch(node, params_address):
                found.append(NodeWork("kernel"))
            elif (work := launches.get(launch := start_of_params.raw)) is not None:
                found.append(work)
            else:
                function, *shape = _LAUNCH.unpack(launch)
                found.append(NodeWork("kernel", self._kernel_name(node, function), tuple(shape[:3]), tuple(shape[3:])))
                if function:
                    launches[launch] = found[-1]
        return found

    def _kernel_name(self, node: int, function: int) -> str | None:
        if function:
            status, name = self._api.cuFuncGetName(function)
        else:  # The node has another kind of handle in its place.
            status, params = self._api.cuGraphKernelNodeGetParams(node)
            status, name = (status, b"") if status else self._api.cuKernelGetName(int(params.kern))
        return None if status else str(name, errors="backslashreplace")

    def _other_work(self, node: int, node_type: int) -> NodeWork:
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
                return NodeWork("other", body=self.list_nodes(int(body), top_level=False))
        return NodeWork("other", opaque=node_type not in _SILENT_TYPES)

    def _fill(self, function: Any, handle: int, *arrays: Any, size: int = 0) -> int:
        """Calls a C function that fills arrays of this size, or only counts if they are None. Returns the count."""
        count = ctypes.c_size_t(size)
        if status := function(handle, *arrays, ctypes.byref(count)):
            raise self._error(function, status)
        return count.value

    def _error(self, function: Any, status: int) -> DriverError:
        return DriverError(f"{function.__name__} gave {self._api.CUresult(status).name}")

    @staticmethod
    def _call(function: Any, *args: Any) -> list[Any]:
        status, *results = function(*args)
        if status:
            raise DriverError(f"{function.__name__} gave {status.name}")
        return list(results)
