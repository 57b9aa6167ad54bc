"""What is kept of a trace once it is read: columns of events, with times in integer nanoseconds."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trace_tools.model.labelmap import Graph, Kind
from trace_tools.util.arrays import Interner, Ints

#: A `pid` or `tid`. Digits in a string are read as the number.
TrackId = int | str


class Signature(NamedTuple):
    """What a GPU event is, whenever and wherever it ran. A shape that the trace does not give is `()`.

    The kind `other` is a whole replay, which Nsight Systems times as one event by default.
    """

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


class Device(NamedTuple):
    """A GPU, as far as the file describes it. A figure that it does not give is None."""

    #: As in `Lane.device`.
    id: TrackId
    name: str
    #: Major and minor, such as `(9, 0)`.
    compute_capability: tuple[int, int] | None = None
    sm_count: int | None = None
    #: Bytes per second.
    memory_bandwidth: int | None = None
    clock_hz: int | None = None


class OpInputs(NamedTuple):
    """What `record_shapes` notes on an op. Each field is JSON, left unparsed, and `null` where the file lacks it."""

    dims: bytes = b"null"
    types: bytes = b"null"
    strides: bytes = b"null"
    #: The values of scalar arguments, as strings.
    concrete: bytes = b"null"


class Collective(NamedTuple):
    """What PyTorch notes on a communication kernel. A number that the file lacks is -1."""

    name: str
    elements_in: int
    elements_out: int
    group_size: int
    #: As the file spells it, such as `BFloat16`.
    dtype: str


class NodeOrigin(NamedTuple):
    """Where and when a graph's node was captured."""

    #: Indexes `Trace.threads`.
    thread: int
    time: int


class AnnotatedCopy(NamedTuple):
    """How `annotate` labelled the eager kernels of a copy that it wrote."""

    #: The profiler's `nn.Module: ` events were labels.
    modules: bool
    #: The outermost ops stood in for modules.
    ops_as_modules: bool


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
    #: Indexes `Trace.collectives`, or -1.
    collective: Ints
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
    #: The name of the kernel that the call says it launches, as ROCm's do: indexes `Trace.names`, or -1.
    kernel: Ints
    #: That kernel with its grid and block, or -1.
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
    #: Any op, and a Python frame.
    OP = 12
    FRAME = 13
    #: A runtime call that makes the CPU wait for the GPU: a synchronize, a blocking copy or a free.
    SYNC = 14
    # The rest only say what the CPU was doing.
    #: A runtime call that is neither among `Trace.calls` nor a `SYNC`, such as `cudaEventQuery`.
    OTHER_CALL = 15
    #: The driver's or the profiler's own work, such as `Lazy Function Loading`. PyTorch's traces name no thread for it.
    OVERHEAD = 16
    #: A call to the operating system, such as `read`, that Nsight Systems saw on a thread that calls CUDA.
    OS_CALL = 17


@dataclass(frozen=True)
class CpuEvents:
    """The CPU events of one role, in file order."""

    start: Ints
    duration: Ints
    thread: Ints
    name: Ints
    #: Autograd's sequence number, or -1.
    sequence_number: Ints
    #: The profiler's own number for the thread that ran the forward op, or 0.
    forward_thread: Ints
    #: For `Role.OP` and `Role.RANGE`, an index into `Trace.op_inputs`. Else -1.
    inputs: Ints = field(default_factory=lambda: np.zeros(0, np.int16))

    def __len__(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Trace:
    """The work of one process. A file that merges several processes gives one of these for each."""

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
    op_inputs: tuple[OpInputs, ...]
    collectives: tuple[Collective, ...]
    #: The rank that the file states for this process.
    rank: int | None
    #: The `pid` of the process that launched the work, as text. Empty if the trace has no launch.
    process: str
    #: Whether the file holds other processes too.
    merged: bool
    devices: tuple[Device, ...]
    #: What a trace of made-up data says of itself. Empty for any other.
    note: str
    #: None unless `annotate` wrote the file.
    annotated: AnnotatedCopy | None
    #: The top-level keys other than the events, each with its value as JSON.
    header: dict[str, bytes]
    #: The graphs of the label maps inside the trace.
    graphs: tuple[Graph, ...]
    #: For a GPU event written as a `B`/`E` pair: the position of the `E` by the position of the `B`.
    pair_ends: dict[int, int]
    warnings: Counter[str]
    #: If the file was read in parts: the position of the first event of each part but the first.
    part_starts: tuple[int, ...] = ()
    #: The mangled name of each kernel by its name in `signatures`, where the file has both.
    mangled_names: dict[str, str] = field(default_factory=dict)
    #: The names of its NVTX domains, and those of libraries whose ranges were not taken as labels.
    nvtx_domains: tuple[str, ...] = ()
    left_out_domains: tuple[str, ...] = ()
    #: By `graph_id` and `node_id`, for the nodes whose capture the file recorded.
    node_origins: dict[tuple[int, int], NodeOrigin] = field(default_factory=dict)
    #: Whether the format says where each node was captured. A node that `node_origins` lacks was then in no range.
    notes_node_origins: bool = False
    #: Whether Nsight Systems recorded it, which changes what advice fits.
    from_nsight: bool = False


def device_of_lane(trace: Trace) -> Ints:
    """Numbers the devices from 0. Index the result with `trace.gpu.lane` for each event's."""
    return Interner[TrackId]().numbers(lane.device for lane in trace.lanes)


def stream_of_lane(trace: Trace) -> Ints:
    """An annotated copy draws one stream on several tracks, so several lanes may have one stream."""
    return Interner[tuple[TrackId, TrackId]]().numbers((lane.device, lane.stream) for lane in trace.lanes)
