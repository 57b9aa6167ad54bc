"""The parts of the memory JSON. docs/reference/memory.md defines each field."""

from __future__ import annotations

from msgspec import Struct

from trace_tools.model.paths import Path


class MemoryRow(Struct, frozen=True, gc=False):
    """The allocations at or below a path."""

    path: Path
    allocated_bytes: int
    peak_bytes: int
    kept_bytes: int
    grew_bytes: int
    peak_backward_bytes: int
    peak_put_off_bytes: int
    #: How many paths were folded into this one.
    instances: int


class GraphMemory(Struct, frozen=True):
    """One graph or, in `batches`, the consecutive graphs that an engine captured for one batch size."""

    name: str
    #: Indexes the result's `pools`.
    pool: int
    #: Numbers the streams that were captured, in order of first use.
    stream: int
    #: Where the allocation was made with which it reached its peak.
    peak_path: Path
    labels: tuple[MemoryRow, ...]


class BatchMemory(GraphMemory, frozen=True):
    #: Indexes the result's `graphs`.
    graphs: tuple[int, ...]


class MemoryPool(Struct, frozen=True):
    id: int
    device: int
    #: As `CUDAGraph.pool()` gives it.
    torch_id: tuple[int, int]
    #: How many of the recorded graphs were captured into it.
    graphs: int
    reserved_bytes: int
    #: The most that was in use at once during any capture, and the rest of `reserved_bytes`.
    peak_bytes: int
    unused_bytes: int
    #: The part of `reserved_bytes` that no recorded graph asked for.
    other_bytes: int


class EagerMemory(Struct, frozen=True):
    device: int
    #: The most that the allocator had handed out, and the most that it had reserved.
    peak_bytes: int
    reserved_bytes: int
    #: The part of `peak_bytes` that was allocated before the trace began.
    before_bytes: int
    peak_path: Path
    labels: tuple[MemoryRow, ...]


class MemoryFinding(Struct, frozen=True):
    code: str
    #: The most that following the advice could save.
    bytes: int
    message: str
    advice: str
