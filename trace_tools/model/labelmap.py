"""The label map: which scope each node of each captured graph was added in. See docs/reference/label-map.md."""

from __future__ import annotations

import base64
import binascii
import zlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from trace_tools.model.op_info import dtype_name
from trace_tools.util.errors import InputError

FORMAT = "graphlabel.labels"
VERSION = 1
TRACE_KEY_PREFIX = "graphlabel"
MAX_DEPTH = 256
MAX_BYTES = 256 << 20

Phase = Literal["forward", "backward"]
Kind = Literal["kernel", "memcpy", "memset", "other"]
Bytes = Annotated[int, msgspec.Meta(ge=0, lt=1 << 56)]

_REMEDY = "Write it again with graphlabel.save_labels(), or record the trace again"


class Scope(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One entry into a label. `outer` scopes were open before the capture began."""

    name: str
    parent: int | None
    phase: Phase
    meta: dict[str, Any] | None = None
    outer: bool = False
    #: The work of this one entry, as declared with `label(name, flops=, bytes=)`.
    flops: int | None = None
    bytes: int | None = None
    #: It goes on with an entry that began before this graph, and so is no new call.
    resumed: bool = False


class Argument(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One argument or result of an op. With no field set it is None, a string, or something else that is not recorded.

    A tensor has a `shape`, a list of tensors has `tensors`, and a number, a bool or a list of them has a `value`.
    """

    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    dtype: str | None = None
    #: Spelt as in a trace's `Concrete Inputs`: "True", "0.125", "[2, 2]".
    value: str | None = None
    tensors: tuple[Argument, ...] | None = None


class OpCall(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One call of an op during a capture. It is to nodes what a `cpu_op` event is to the kernels of an eager trace."""

    op: str
    #: One per position in the op's schema.
    inputs: tuple[Argument, ...] = ()
    outputs: tuple[Argument, ...] | None = None
    #: The call that made this one, as `aten::linear` makes `aten::addmm`. An earlier index into `Graph.calls`.
    parent: int | None = None


class NodeCollective(msgspec.Struct, frozen=True, gc=False):
    """What torch's profiler notes on the kernel of an eager collective, for one that was captured."""

    #: Such as `allreduce`.
    name: str
    elements_in: Bytes
    elements_out: Bytes
    group_size: Bytes
    #: As C++ spells it, such as `BFloat16`.
    dtype: str
    #: torch's name for the process group.
    group: str


class Node(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    id: int | None
    kind: Kind
    name: str | None = None
    raw_name: str | None = None
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    bytes: int | None = None
    deps: tuple[int, ...]
    scope: int | None
    #: On a backward node, the scope around `backward()`.
    launch_scope: int | None = None
    #: Overrides the scope's phase; the only way for a node with no scope to be backward.
    phase: Phase | None = None
    op: str | None = None
    shapes: tuple[tuple[int, ...], ...] | None = None
    dtypes: tuple[str, ...] | None = None
    #: The user's code, as `file:line`.
    source: str | None = None
    #: For a compiled kernel with ops from several lines: all of those, beginning with `source`.
    lines: tuple[str, ...] | None = None
    #: The origins of a fused kernel, each a path below `scope`.
    fused: tuple[tuple[str, ...], ...] | None = None
    #: A child graph or conditional node whose body's events have no nodes of their own.
    opaque: bool = False
    #: In a pinned graph: the event fitted several labels, and `scope` is their deepest common ancestor.
    ambiguous: bool = False
    #: The innermost op call that added it, as an index into `Graph.calls`. The nodes of one call share it.
    call: int | None = None
    collective: NodeCollective | None = None


class Pin(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Marks a graph whose nodes are just the events, in start order, of some replays in the trace that holds it.

    This is how an annotated trace keeps labels that came from elsewhere than a capture. Its `deps` are unknown.
    """

    #: What the labels rest on, as a summary's `sources` names it.
    source: Literal["id", "annotation", "borrowed"]
    correlations: tuple[int, ...]
    partial: bool = False
    #: Only in files of version 0.1, which wrote the source `id` here. `loads` moves it to `source`.
    evidence: str | None = None


class MemoryOwner(msgspec.Struct, frozen=True, omit_defaults=True, array_like=True, gc=False):
    """A label path, and the bytes that a capture allocated at exactly that path. It is stored as a list."""

    name: str
    #: An earlier index into `CaptureMemory.owners`. The first owner is the empty path, and has None.
    parent: int | None
    allocated: Bytes = 0
    #: Of those: what was live when the graph first reached its peak, and what was still alive when the capture ended.
    peak: Bytes = 0
    kept: Bytes = 0
    #: What the pool had to reserve for them.
    grew: Bytes = 0
    #: Of `peak`: what backward allocated, and what the program had freed but `record_stream` kept from being reused.
    peak_backward: Bytes = 0
    peak_put_off: Bytes = 0


class CaptureMemory(msgspec.Struct, frozen=True, gc=False):
    """What one capture allocated in its graph's memory pool."""

    #: Its place among the captures of its process.
    order: int
    device: int
    #: torch's id of the pool, and the handle of the stream that was captured.
    pool: tuple[int, int]
    stream: int
    #: What the pool had reserved when the capture ended, and the most that was in use in it during the capture.
    #: Both include what earlier captures left there.
    pool_reserved: Bytes
    pool_peak: Bytes
    #: What the pools of all recorded captures held at its end. A pool that had been freed by then is not in it.
    all_pools_reserved: Bytes
    #: How many allocations it made, not counting workspaces.
    allocations: int
    #: What its peak would have been had `record_stream` put off no free.
    prompt_peak: Bytes
    #: The owner whose allocation made the graph reach its peak.
    peak_owner: int
    owners: tuple[MemoryOwner, ...]


class Graph(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    key: str
    name: str
    exec_ids: tuple[int, ...]
    scopes: tuple[Scope, ...]
    nodes: tuple[Node, ...]
    meta: dict[str, Any] | None = None
    pinned: Pin | None = None
    calls: tuple[OpCall, ...] = ()
    memory: CaptureMemory | None = None


class _MapHeader(msgspec.Struct):
    format: Any = None
    version: Any = None


class _MapFile(msgspec.Struct):
    format: str
    version: int
    graphs: tuple[Graph, ...]


def pool(graphs: Iterable[Graph]) -> tuple[Graph, ...]:
    """The graphs, with those that differ only in their executables' ids made one."""
    by_key: dict[str, list[Graph]] = {}
    for graph in graphs:
        known = by_key.setdefault(graph.key, [])
        for index, other in enumerate(known):
            if replace(graph, exec_ids=other.exec_ids) == other:
                known[index] = replace(other, exec_ids=tuple(dict.fromkeys(other.exec_ids + graph.exec_ids)))
                break
        else:
            known.append(graph)
    return tuple(graph for known in by_key.values() for graph in known)


def dumps(graphs: Iterable[Graph]) -> bytes:
    return msgspec.json.encode(_MapFile(FORMAT, VERSION, tuple(graphs)))


def pack(graphs: Iterable[Graph]) -> str:
    """The form that a map takes inside a trace, where the profiler corrupts anything less plain."""
    return base64.b64encode(zlib.compress(dumps(graphs))).decode()


def loads(data: bytes, origin: object) -> tuple[Graph, ...]:
    if len(data) > MAX_BYTES:
        raise InputError(origin, "the label map is over the limit of 256 MB", "Save fewer graphs per file")
    try:
        header = msgspec.json.decode(data, type=_MapHeader)
        if header.format != FORMAT:
            raise InputError(origin, f'not a label map: its "format" is not "{FORMAT}"', _REMEDY)
        if isinstance(header.version, int) and header.version > VERSION:
            cause = f"label map version {header.version} is newer than version {VERSION}, which this graphlabel reads"
            raise InputError(origin, cause, "Upgrade graphlabel")
        graphs = msgspec.json.decode(data, type=_MapFile).graphs
    except (ValueError, RecursionError) as error:
        raise InputError(origin, f"bad label map ({error})", _REMEDY) from None
    for graph in graphs:
        if fault := _fault(graph):
            raise InputError(origin, f"bad label map (graph {graph.name!r}: {fault})", _REMEDY)
    return tuple(_migrated(graph, graph.pinned) if graph.pinned else graph for graph in graphs)


def _migrated(graph: Graph, pin: Pin) -> Graph:
    """A pinned graph as it is written today. Version 0.1 had `Pin.evidence`, and at first C++'s names for dtypes."""
    nodes = (replace(n, dtypes=tuple(map(dtype_name, n.dtypes))) if n.dtypes else n for n in graph.nodes)
    pin = replace(pin, source="id" if pin.evidence == "id" else pin.source, evidence=None)
    return replace(graph, nodes=tuple(nodes), pinned=pin)


def unpack(text: str, origin: object) -> tuple[Graph, ...]:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES + 1)
    except (binascii.Error, zlib.error, ValueError) as error:
        raise InputError(origin, f"the label map inside it is damaged ({error})", _REMEDY) from None
    return loads(data, origin)


def _fault(graph: Graph) -> str | None:
    depths: list[int] = []
    for index, scope in enumerate(graph.scopes):
        if scope.parent is not None and not 0 <= scope.parent < index:
            return f"the parent of scope {index} is not an earlier scope"
        if (scope.flops or 0) < 0 or (scope.bytes or 0) < 0:
            return f"scope {index} declares negative work"
        depths.append(1 if scope.parent is None else depths[scope.parent] + 1)
        if depths[-1] > MAX_DEPTH:
            return f"labels are nested over the limit of {MAX_DEPTH} deep"
    for index, call in enumerate(graph.calls):
        if call.parent is not None and not 0 <= call.parent < index:
            return f"the parent of call {index} is not an earlier call"
    for index, node in enumerate(graph.nodes):
        if node.call is not None and not 0 <= node.call < len(graph.calls):
            return f"node {index} is in call {node.call}, which does not exist"
        for number in (node.scope, node.launch_scope):
            if number is not None and not 0 <= number < len(depths):
                return f"node {index} is in scope {number}, which does not exist"
        for dep in node.deps:
            if not 0 <= dep < index:
                return f"node {index} depends on {dep}, which is not an earlier node"
    return None if graph.memory is None else _memory_fault(graph.memory)


def _memory_fault(memory: CaptureMemory) -> str | None:
    depths: list[int] = []
    for index, owner in enumerate(memory.owners):
        if (owner.parent is None) != (index == 0) or (owner.parent is not None and not 0 <= owner.parent < index):
            return f"the parent of memory owner {index} is not an earlier owner"
        depths.append(0 if owner.parent is None else depths[owner.parent] + 1)
        if depths[-1] > MAX_DEPTH + 1:  # A workspace adds one part to a path.
            return f"labels are nested over the limit of {MAX_DEPTH} deep"
    if not 0 <= memory.peak_owner < len(depths):
        return f"its peak is in memory owner {memory.peak_owner}, which does not exist"
    return None
