"""`ops=True`: each op call in a capture is a nameless frame, so that nodes learn their op, arguments and source."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from graphlabel._capture import tracker
from graphlabel._core.frames import Frame, ObservedOp, around_ops
from graphlabel._core.state import local, process
from graphlabel._core.warnings import warn_fault, warn_once
from graphlabel._hooks.compile import added_lines
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler, op_observer, runtime
from graphlabel._torch_private.op_mode import DYNAMO_IGNORES_MODES, OpMode
from trace_tools.model import markers
from trace_tools.model.op_info import is_bookkeeping, is_users_code


def observing() -> contextlib.ExitStack:
    """Follows the ops of this thread and of its backward passes, until the result is closed."""
    stack = contextlib.ExitStack()
    stack.callback(_leave_ops)
    try:
        stack.enter_context(op_observer.start(_started, _ended))
    except op_observer.CannotBuild as error:
        warn_once(
            "no_compiler",
            f"ops are watched through a dispatch mode, under which a few of them run other kernels: {error}. "
            "For the same graph as without ops=True, install a C++ compiler such as g++, or name one in CXX",
        )
        stack.enter_context(watching_with_mode(OpMode(_started, _ended)))
    return stack


def _leave_ops() -> None:
    """A Ctrl-C may have kept us from seeing one end, and it must not become the op of a later capture."""
    while (top := local.thread.top) is not None and top.kind == "op":
        tracker.leave(top.owner)


@runtime.untraced
def _started(name: str, inputs: bytes) -> object:
    """Returns the call, which the observer hands to `_ended`, or None if it is of no interest."""
    try:
        top = local.thread.top
        if not process.notes_ops or not _is_op(name, top):
            return None
        caller, fused = (None, None) if top is None else (top.op, top.fused)
        lines = _compiled_lines(top)
        op = ObservedOp(name, inputs, caller, lines[0] if lines else _source(around_ops(top)))
        frame = tracker.new_frame("op", op)
        frame.op, frame.fused, frame.lines = op, fused, lines
    except Exception as error:
        warn_fault("a node has no op", error, "op")
        return None
    tracker.enter(frame)
    return op


@runtime.untraced
def _ended(op: ObservedOp, outputs: bytes) -> None:
    op.outputs = outputs
    tracker.leave(op)


def _is_op(name: str, top: Frame | None) -> bool:
    """Beside the dispatcher's ops the observer sees custom autograd functions, and events that only mark a place."""
    if name.startswith(markers.PREFIXES):
        return False
    if "::" in name:
        return not name.startswith("profiler::")
    is_described = top is not None and top.call is not None  # Inductor's own event around a kernel that we know better.
    return not (is_described or is_bookkeeping(name))


def _compiled_lines(top: Frame | None) -> tuple[str, ...]:
    """The lines that compiled code has for this op. A custom op in Python has lines of its own for the ops it calls."""
    if top is None or not top.lines or (top.kind == "op" and _users_line(within_compiled_call=True)):
        return ()
    return top.lines


def _source(around: Frame | None) -> str | None:
    """The innermost line of the user's code. A backward op has the line of its forward op."""
    if around is not None and around.kind in ("node", "backward"):
        forward = around.parent if around.kind == "node" else None
        return forward.op.source if forward is not None and forward.op is not None else None
    return _users_line(within_compiled_call=False)


def _users_line(*, within_compiled_call: bool) -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        # The functions that torch generates at run time belong to no module.
        module = frame.f_globals.get("__name__")
        if isinstance(module, str) and is_users_code(module):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if within_compiled_call and (added_lines.POSITIONS in frame.f_globals or module == "torch.fx.interpreter"):
            break
        frame = frame.f_back
    return None


class _ThreadsMode(threading.local):
    mode: OpMode | None = None
    is_set_aside = False


_own = _ThreadsMode()


@contextlib.contextmanager
def watching_with_mode(mode: OpMode) -> Iterator[None]:
    """Runs the block under this dispatch mode, without making Dynamo compile anything again."""
    outer, _own.mode = _own.mode, mode
    mode.start()
    try:
        with contextlib.nullcontext() if DYNAMO_IGNORES_MODES else _STEP_ASIDE.held():
            yield
    finally:
        mode.stop()
        _own.mode, _own.is_set_aside = outer, False


def _switch_dynamo(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Stops watching ops for as long as Dynamo watches frames, or it would compile them again."""

    def switch(callback: Any) -> Any:
        previous = original(None)
        if (mode := _own.mode) is not None:
            if callback is not None:
                _own.is_set_aside |= mode.stop()
            elif _own.is_set_aside:
                _own.is_set_aside = False
                mode.start()
        original(callback)
        return previous

    return switch


_STEP_ASIDE = Patches("ops around compiled code", {compiler.SWITCH_DYNAMO: _switch_dynamo})
