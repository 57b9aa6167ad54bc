"""What is kept of a trace once it is read: columns of events, with times in integer nanoseconds."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ..util.arrays import Ints
from .labelmap import Graph, Kind

#: A `pid` or `tid`. Digits in a string are read as the number.
TrackId = int | str


class Signature(NamedTuple):
    """What a GPU event is, whenever and wherever it ran. A shape that the trace does not give is `()`."""

    kind: Kind
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    bytes: int


class Lane(NamedTuple):
    """Where a GPU event ran (`device`, `stream`) and the track that the file draws it on (`pid`, `tid`)."""

    device: TrackId
    stream: TrackId
    pid: TrackId
    tid: TrackId


class Thread(NamedTuple):
    pid: TrackId
    tid: TrackId


class Annotation(NamedTuple):
    """The args in which PyTorch's `mark_kernels` leaves its labels, unparsed."""

    annotation: str
    name: str
    autograd_phase: str


@dataclass(frozen=True)
class GpuEvents:
    """Kernels, copies and memsets, sorted by correlation and start. Ties do not depend on the file's order."""

    start: Ints
    duration: Ints
    #: 0 where there is none.
    correlation: Ints
    signature: Ints
    lane: Ints
    #: The executable graph's id, or 0.
    graph_id: Ints
    #: The node's id within its graph, or -1.
    node_id: Ints
    annotation: Ints
    #: The event's place among all the events of the file. Empty unless it was asked for.
    position: Ints

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Calls:
    """Runtime and driver calls that may put work on the GPU, or that begin or end a capture. In file order."""

    start: Ints
    duration: Ints
    thread: Ints
    name: Ints
    correlation: Ints
    #: The kernel that the call names, as ROCm's do, else -1. Empty unless details were asked for.
    signature: Ints


class Role(enum.IntEnum):
    """Why a CPU event is kept."""

    RANGE = 1  # record_function
    LABEL = 2
    REPLAY = 3
    FUSED = 4
    STEP = 5
    MODULE = 6
    #: The autograd engine's whole work on one node, hooks and accumulation included.
    EVALUATE = 7
    #: An autograd node's own function.
    BACKWARD = 8
    #: An op with a sequence number. The last one with a number is the one that made that autograd node.
    FORWARD = 9
    #: An addition outside autograd, which may be the engine summing gradients.
    ADD = 10
    #: The profiler's own span.
    WINDOW = 11
    #: Any op, and a Python frame. Only when details were asked for.
    OP = 12
    FRAME = 13


@dataclass(frozen=True)
class CpuEvents:
    """The CPU events of one role, in file order."""

    start: Ints
    duration: Ints
    thread: Ints
    name: Ints
    #: Autograd's sequence number, or -1. For `Role.OP`, an index into `Trace.inputs` instead.
    number: Ints
    #: The profiler's own number for the thread that ran the forward op, or 0.
    forward_thread: Ints

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Trace:
    #: The file's name, for messages.
    origin: str
    gpu: GpuEvents
    calls: Calls
    cpu: dict[Role, CpuEvents]
    # The tables that the columns index.
    signatures: tuple[Signature, ...]
    lanes: tuple[Lane, ...]
    annotations: tuple[Annotation, ...]
    threads: tuple[Thread, ...]
    names: tuple[str, ...]
    #: An op's `Input Dims` and `Input type`, each as JSON.
    inputs: tuple[tuple[bytes, bytes], ...]
    #: The top-level keys other than the events, each with its value as JSON.
    header: dict[str, bytes]
    #: The graphs of the label maps inside the trace.
    graphs: tuple[Graph, ...]
    #: For a GPU event written as a `B`/`E` pair: the position of the `E` by the position of the `B`.
    pair_ends: dict[int, int]
    warnings: Counter[str]
    #: If the file was read in parts: the position of the first event of each part but the first.
    part_starts: tuple[int, ...] = ()
