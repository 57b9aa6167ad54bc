"""Gives a captured collective what the profiler gives an eager one: a label such as `nccl:all_reduce`, and its size.

torch opens that range in C++, and DDP starts its collectives from there too, so no Python patch would see them. The
observer in `_torch_private/op_observer.cpp` does.
"""

from __future__ import annotations

import contextlib

import torch

from graphlabel._capture import tracker
from graphlabel._core.state import local, process
from graphlabel._core.warnings import warn_fault, warn_once
from graphlabel._torch_private import op_observer, runtime
from trace_tools.model.labelmap import NodeCollective


def observing() -> contextlib.ExitStack:
    """Follows the collectives of this thread and of its backward passes, until the result is closed."""
    stack = contextlib.ExitStack()
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        return stack  # The observer must be compiled, so it is not loaded where there can be no collective.
    stack.callback(_leave_unfinished)
    try:
        stack.enter_context(op_observer.start_for_collectives(_started, _ended))
    except op_observer.CannotBuild as error:
        warn_once(
            "collectives",
            f"captured collectives get neither a label of their own nor a size: {error}. "
            "Install a C++ compiler such as g++, or name one in CXX",
        )
    return stack


@runtime.untraced
def _started(range_name: str, name: str, inputs: int, outputs: int, ranks: int, dtype: str, group: str) -> object:
    """Returns the owner of the collective's frame, which the observer hands to `_ended`."""
    if not process.recorders:
        return None
    try:
        frame = tracker.new_frame("collective", object(), ((range_name, None),))
        if name and min(inputs, outputs, ranks) >= 0:
            frame.collective = NodeCollective(name, inputs, outputs, ranks, dtype, group)
    except Exception as error:
        warn_fault("a collective has no label", error, "collective")
        return None
    tracker.enter(frame)
    return frame.owner


@runtime.untraced
def _ended(owner: object) -> None:
    if any(frame.owner is owner for frame in local.thread.frames()):
        tracker.leave(owner)


def _leave_unfinished() -> None:
    tracker.leave_all(("collective",))
