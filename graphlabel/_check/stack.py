"""Where in the user's code the program is."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import torch

from graphlabel._check.report import Site
from graphlabel._core.frames import ancestry
from graphlabel._core.state import local
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.module_names import class_name
from graphlabel._torch_private import runtime
from trace_tools.model.op_info import is_users_code

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

#: How many calls and lines `find_next_rise` follows. One step of a large model makes fewer.
_MOST_TRACED_EVENTS = 200_000
#: How the names of files begin that torch has generated. Their code belongs to no module.
_GENERATED = ("<eval_with_key>", os.path.join(os.path.dirname(torch.__file__), ""))
_is_users_file: dict[str, bool] = {}


def never_fails(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """For our own bookkeeping, whose failure must not become the program's."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            warn_fault("the check may miss a fault", error, f"check_{function.__name__}")
            return None

    return runtime.untraced(call)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_users(frame: FrameType) -> bool:
    """Libraries such as transformers count, and code that a compiler has generated does not."""
    known = _is_users_file.get(file := frame.f_code.co_filename)
    if known is None:
        known = is_users_code(module_of(frame)) and not file.startswith(_GENERATED)
        if file != "<string>":  # Any module may run code under that name.
            _is_users_file[file] = known
    return known


def outwards(frame: FrameType | None = None) -> Iterator[FrameType]:
    """This frame, or the current one, and its callers."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def users_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost one of the user's, from this one outwards."""
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    return frame


def line_of(frame: FrameType) -> Site:
    return Site(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)


def here(frame: FrameType | None = None, *, waiting_thread: int | None = None) -> Site:
    """The user's innermost line. Autograd's threads have none, so they take that of the thread that waits for them."""
    found = users_frame(frame or sys._getframe(1))
    if found is None and runtime.backward_call_id() >= 0:
        found = users_frame(sys._current_frames().get(waiting_thread or threading.main_thread().ident or 0))
    if found is None:  # One of torch's own threads. The outermost function of torch tells which.
        frames = [each for each in outwards() if module_of(each).startswith("torch")]
        found = frames[-1] if frames else sys._getframe(1)
    caller = found.f_back
    while caller is not None and ("site-packages" in caller.f_code.co_filename or not is_users(caller)):
        caller = caller.f_back
    return Site(*line_of(found)[:2], *_labels(), caller and line_of(caller))


def _labels() -> tuple[tuple[str, ...], str | None]:
    """The label path, and the class of the innermost module."""
    thread = local.thread
    parts = [part for frame in ancestry(thread.top) if frame.name is not None for part in reversed(frame.own_parts())]
    module = next((meta["class"] for _, meta in parts if meta and "class" in meta), None)
    if module is None and thread.anchor is not None:
        module = class_name(thread.anchor.module)
    return tuple(name for name, _ in reversed(parts)), module and str(module)


def local_variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a frame's local variables.

    Before Python 3.13, asking for them leaves a copy in the frame. That would keep a tensor alive after its variable
    is rebound, so it is emptied, unless the program holds it too, as the result of `locals()`.
    """
    snapshot = frame.f_locals
    variables = dict(snapshot)
    held_only_by_the_frame = sys.version_info < (3, 13) and sys.getrefcount(snapshot) == 3
    if held_only_by_the_frame and snapshot is not frame.f_globals and frame.f_code.co_flags & 1:  # CO_OPTIMIZED
        snapshot.clear()
    return variables


def find_next_rise(measure: Callable[[], int], found: Callable[[Site], None], start: FrameType | None) -> None:
    """Follows the functions from `start` outwards line by line, and calls back with the line that raises `measure`.

    It is for a fault that recurs, once that has shown itself. It gives way to a debugger or a coverage tool.
    """
    start = users_frame(start)
    if start is None or sys.gettrace() is not None:
        return
    lowest, running, events = measure(), line_of(start), 0

    def on_call(*_: object) -> None:
        nonlocal events
        events += 1
        if events > _MOST_TRACED_EVENTS:
            sys.settrace(None)

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        nonlocal lowest, running
        now = measure()
        if now > lowest:
            stop_tracing()
            found(running)
            return None
        lowest = now
        running = line_of((users_frame(frame.f_back) if event == "return" else None) or frame)
        on_call()
        return frame.f_trace

    runtime.never_compile(on_call.__code__)
    for frame in filter(is_users, outwards(start)):
        frame.f_trace = runtime.untraced(on_line)
    sys.settrace(on_call)


def stop_tracing() -> None:
    """Ends `find_next_rise` on this thread."""
    if getattr(sys.gettrace(), "__module__", None) == __name__:
        sys.settrace(None)
        for frame in outwards():
            frame.f_trace = None
