"""Frames: the entries of a thread's stack. The names along a frame's parents are the path of the work done in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from trace_tools.model.labelmap import NodeCollective, OpCall

FrameKind = Literal[
    "label",
    "module",
    "range",  # record_function: the profiler shows it without our help
    "nvtx",  # an NVTX range that the user's code already has
    "collective",  # the range that torch opens in C++ around one, which the profiler shows too
    "kernel",  # the origin of one kernel in compiled code
    "op",  # one call of an op, under ops=True
    "backward",  # a call of backward()
    "node",  # one autograd node
    "recompute",  # a checkpointed function, run again
]
#: One part of a path.
NameAndMeta = tuple[str, "dict[str, Any] | None"]

# The key of `meta` that holds declared work. `trace_tools.model.markers` has it too, but is slow to import.
WORK_KEY = "graphlabel.work"


class ObservedOp:
    """One call of an op under `ops=True`. Most launch nothing, so the arguments stay JSON until a node needs them."""

    __slots__ = ("caller", "inputs", "name", "outputs", "source")

    def __init__(self, name: str, inputs: bytes, caller: ObservedOp | None, source: str | None) -> None:
        self.name = name
        self.inputs = inputs
        #: Set when the call returns.
        self.outputs: bytes | None = None
        self.caller = caller
        #: The user's code, as `file:line`.
        self.source = source


class Frame:
    """One entry into a label, or a nameless step that changes where the work inside it is filed.

    `below` is the frame that leaving this one returns to; `parent` is the previous part of its path. Mostly they are
    the same. But while backward runs the node of `with label("mlp"): y = x @ w`, the frame below is that of the
    `backward()` call, and the parent is that of `mlp`, which was left long ago.
    """

    # Few frames need these, so they are defaults of the class, which cost nothing to set up.

    #: The parts that this entry adds, outermost first, where these are not just its own name and meta.
    parts: Sequence[NameAndMeta] = ()
    #: How many of its first parts go on with an earlier entry that was interrupted, and so are no new calls.
    resumed = 0
    #: In backward, the frame of the outermost backward() call.
    launch: Frame | None = None
    #: The innermost op that is running.
    op: ObservedOp | None = None
    #: What the compiler says that this frame's kernel computes. It goes before `op`.
    call: OpCall | None = None
    #: On the range around a collective: its name, size and group.
    collective: NodeCollective | None = None
    #: The origins of a fused kernel, each a path below this frame.
    fused: tuple[tuple[str, ...], ...] | None = None
    #: In compiled code, the `file:line` of each op that this frame's kernel computes, that of the main op first.
    lines: tuple[str, ...] = ()
    #: It belongs to captured code, so a replay will not enter it again.
    captured = False
    #: The replay's caller may or may not have it open again.
    outer = False
    #: The names entered directly inside it during a capture and, if it has no parent, those entered beside it.
    children: set[str] | None = None
    siblings: set[str] | None = None
    #: Its open profiler events, and the number of its open NVTX ranges.
    markers: Sequence[Any] = ()
    nvtx_ranges = 0

    def __init__(
        self, kind: FrameKind, owner: object, name: str | None, meta: dict[str, Any] | None, below: Frame | None
    ) -> None:
        self.kind = kind
        #: Whoever entered it, and will leave it by this name.
        self.owner = owner
        self.name = name
        self.meta = meta
        self.below = self.parent = below

    def own_parts(self) -> Sequence[NameAndMeta]:
        return self.parts or ([] if self.name is None else [(self.name, self.meta)])


class Anchor(NamedTuple):
    """A running `nn.Module`. Those that it calls are named from it."""

    module: Any
    outer: Anchor | None
    #: The backward call in which it was entered.
    task: int


def ancestry(frame: Frame | None) -> Iterator[Frame]:
    """The frame and its parents, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.parent


def nearest_named(frame: Frame | None) -> Frame | None:
    while frame is not None and frame.name is None:
        frame = frame.parent
    return frame


def around_ops(frame: Frame | None) -> Frame | None:
    """The frame that would be on top in place of this one without `ops=True`."""
    while frame is not None and frame.kind == "op":
        frame = frame.below
    return frame


def without_work(meta: dict[str, Any] | None) -> dict[str, Any] | None:
    """For the later stretches of one entry: its declared FLOPs and bytes count once."""
    return {key: value for key, value in (meta or {}).items() if key != WORK_KEY} or None
