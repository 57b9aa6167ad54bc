"""What generated code calls while it runs (`added_lines`): from a launch's stamp to a label around that launch."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlabel._capture import tracker
from graphlabel._capture.memory import MemoryLog
from graphlabel._capture.recorder import Recorder
from graphlabel._core.frames import Anchor, NameAndMeta
from graphlabel._core.state import local, process
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.compile import buffers, dynamo, pieces, roots, source_lines, stamps
from graphlabel._hooks.compile.stamps import Step, StepPath
from graphlabel._torch_private import runtime

#: For each call of a module or entry into a label, the position in some code at which it first launches anything.
FirstPositions = dict[object, int]


class OpenPiece:
    """A running piece of a split graph, whose table gives its slots their paths (`pieces`).

    It is entered even while nothing watches, because an engine may begin a capture inside the piece.
    """

    def __init__(self, firsts: FirstPositions, position: int, table: str) -> None:
        #: Where the call of the piece is, in the code that calls it.
        self.firsts, self.position = firsts, position
        self.table = table
        self._outer, _running.piece = _running.piece, self

    def leave(self) -> None:
        _running.piece = self._outer


class _OuterLaunch(NamedTuple):
    owner: object
    steps: StepPath


class _Running(threading.local):
    piece: OpenPiece | None = None
    #: The innermost launch that is open. There can be several, since an op may run compiled code.
    launch: _OuterLaunch | None = None


_running = _Running()


class OpenLaunch:
    """The label around one launch, from the line before it to the line after it."""

    def __init__(self, steps: StepPath, anchor: Anchor | None) -> None:
        self.owner = object()
        self._thread: Any = local.thread
        self._outer_launch, _running.launch = _running.launch, _OuterLaunch(self.owner, steps)
        self._outer_anchor, self._anchor = self._thread.anchor, anchor
        self._thread.anchor = anchor

    def leave(self) -> None:
        thread, self._thread = self._thread, None
        if thread is None:
            return
        # After an exception we may come late, when its traceback is dropped. The program has then moved on.
        if _running.launch is not None and _running.launch.owner is self.owner:
            _running.launch = self._outer_launch
        if thread.anchor is self._anchor:
            thread.anchor = self._outer_anchor
        tracker.leave(self.owner)

    __del__ = leave


def enter_generated(
    firsts: FirstPositions, position: int, stamp: str, describe: Callable[[], Any]
) -> OpenLaunch | None:
    return _enter(firsts, position, stamp, describe) if process.watching else None


def enter_op(firsts: FirstPositions, position: int, stamp: str) -> OpenLaunch | None:
    return _enter(firsts, position, stamp, None) if process.watching else None


def note_buffer(buffer: torch.Tensor, is_new: bool, stamp: str) -> None:
    if process.recorders:
        recorder = local.thread.recorder
        if isinstance(recorder, Recorder) and recorder.memory is not None:
            _claim(recorder.memory, buffer, is_new, stamp)


#: What `added_lines.HEADER` looks up.
FORMAT_3 = (enter_generated, enter_op, OpenPiece, note_buffer)


class _Origins(NamedTuple):
    """Where the ops that one launch computes came from."""

    paths: list[StepPath]
    #: The steps with which all of the paths begin.
    shared: StepPath
    roots: list[Step]
    #: The ops' lines of code, that of the main op first.
    lines: list[Step]
    #: They were looked up in the table of the piece that is running.
    from_table: bool


class _Placed(NamedTuple):
    #: The deepest path that all origins share, and the step that each of its parts came from.
    parts: list[NameAndMeta]
    steps: list[Step]
    #: The rest of each origin's path, if they differ.
    fused: tuple[tuple[str, ...], ...] | None


@runtime.untraced
def _enter(firsts: FirstPositions, position: int, stamp: str, describe: Callable[[], Any] | None) -> OpenLaunch | None:
    try:
        piece = _running.piece
        origins = _origins(stamp, None if piece is None else piece.table, dynamo.MODULES.active)
        places = {root.name: roots.place(root) for root in origins.roots}
        already_open = _count_open_steps(origins.paths)
        placed = _place([path[already_open:] for path in origins.paths], places)
        resumed = _count_resumed(placed.steps, firsts, position, piece if origins.from_table else None)
        call = buffers.op_call(describe) if describe is not None and process.notes_ops else None
        lines = _files_and_lines(origins.lines) if process.notes_ops else ()
        steps = origins.shared
        anchor = local.thread.anchor
        if describe is None:
            anchor = roots.anchor_at(steps[already_open:], {name: place.module for name, place in places.items()})
    except Exception as error:
        warn_fault("a compiled kernel has only the labels around it", error, "compiled_launch")
        return None
    launch = OpenLaunch(steps, anchor)
    if placed.parts or placed.fused or call or lines:
        frame = tracker.new_frame("kernel", launch.owner, placed.parts)
        frame.fused, frame.resumed = placed.fused, resumed
        frame.call, frame.lines = call, lines
        tracker.enter(frame)
    return launch


def _files_and_lines(steps: list[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(source_lines.file_and_line, steps))))


@runtime.untraced
def _claim(memory: MemoryLog, buffer: torch.Tensor, is_new: bool, stamp: str) -> None:
    """Gives a buffer the path that the ops which compute its value have in common."""
    try:
        piece = _running.piece
        origins = _origins(stamp, None if piece is None else piece.table, dynamo.MODULES.active)
        names: list[str] = []
        for step in origins.shared[_count_open_steps(origins.paths) :]:
            names += [name for name, _ in roots.place(step).parts] if step.kind == "root" else [step.name]
        memory.claim(buffer.data_ptr(), is_new, local.thread.top, tuple(names))
    except Exception as error:
        warn_fault("the memory of compiled code has only the labels around it", error, "compiled_buffer")


@functools.lru_cache(maxsize=1 << 14)
def _origins(stamp: str, table: str | None, with_modules: bool) -> _Origins:
    paths = stamps.parse(stamp)
    if from_table := pieces.has_slots(paths):
        paths = pieces.fill_slots(paths, table)
    lines = [step for path in paths for step in path if step.kind == "line"]
    paths = stamps.without_lines([step for step in path if with_modules or step.kind == "label"] for path in paths)
    root_steps = {step.name: step for path in paths for step in path if step.kind == "root"}
    return _Origins(paths, paths[0][: _shared_depth(paths)], list(root_steps.values()), lines, from_table)


def _count_open_steps(paths: list[StepPath]) -> int:
    """How many leading steps of these paths are entered already, and so must not be entered twice.

    That happens inside an op such as `torch.cond`, which runs a subgraph whose stamps begin with the op's own steps.
    """
    outer = _running.launch
    if outer is None or not any(frame.owner is outer.owner for frame in local.thread.frames()):
        return 0
    return _shared_depth([outer.steps, *paths])


def _place(paths: list[StepPath], places: dict[str, roots.RootPlace]) -> _Placed:
    def parts_of(step: Step) -> Sequence[NameAndMeta]:
        return places[step.name].parts if step.kind == "root" else [(step.name, step.meta)]

    shown = [[(part, step) for step in path for part in parts_of(step)] for path in paths]
    names = [tuple(name for (name, _), _ in path) for path in shown]
    depth = _common_length(names)
    rests = sorted({path[depth:] for path in names})
    shared = shown[0][:depth]
    return _Placed([part for part, _ in shared], [step for _, step in shared], tuple(rests) if len(rests) > 1 else None)


def _shared_depth(paths: Sequence[StepPath]) -> int:
    return _common_length([[(step.name, step.call) for step in path] for path in paths])


def _common_length(sequences: Sequence[Sequence[object]]) -> int:
    levels = list(zip(*sequences, strict=False))
    return next((depth for depth, items in enumerate(levels) if len(set(items)) > 1), len(levels))


def _count_resumed(steps: list[Step], firsts: FirstPositions, position: int, piece: OpenPiece | None) -> int:
    """How many of the steps, from the outermost, continue a call that has launched something before.

    A call of `mlp` with kernels at positions 4, 5 and 7 is entered three times, and must count once: the first position
    that it was ever seen at is 4, so at 5 and 7 it is resumed. Positions outlast a run, so this also holds where the
    earlier kernels are being replayed, and not launched. In a piece, the call may have begun in an earlier piece.
    """
    resumed = 0
    for depth, step in enumerate(steps, 1):
        if piece is None:
            began_earlier = _note_position(firsts, step.call, position)
        else:
            began_earlier = _note_position(firsts, (piece.table, step.call), position)
            began_earlier |= _note_position(piece.firsts, step.call, piece.position)
        resumed = depth if began_earlier else resumed
    return resumed


def _note_position(firsts: FirstPositions, call: object, position: int) -> bool:
    """Whether the call has an earlier position."""
    firsts[call] = min(position, firsts.get(call, position))
    return firsts[call] < position
