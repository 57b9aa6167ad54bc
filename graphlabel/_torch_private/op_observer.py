"""Calls back at the start and the end of each op, without changing how any op runs.

A `TorchDispatchMode` would be simpler, but under one ATen takes every tensor for a subclass and picks other kernels.
So this is a RecordFunction observer, as the profiler is, and it runs beside any profiler. torch takes those only from
C++: op_observer.cpp is compiled against the installed torch the first time that it is needed, and then cached.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import torch

from graphlabel._torch_private import native
from graphlabel._torch_private.native import CannotBuild

__all__ = ["CannotBuild", "start", "start_for_collectives"]


def start(started: Callable[[str, bytes], object], ended: Callable[[Any, bytes], None]) -> contextlib.ExitStack:
    """Observes this thread, and autograd's threads while they work for it, until the result is closed.

    `started` gets an op's name and inputs. Unless it returns None, `ended` gets its result and the op's outputs.
    Inputs and outputs are JSON: a list of the label map's `Argument`, with C++ names for dtypes.
    """
    library = native.load("op_observer", "-ltorch_cpu")
    library.start_observing.restype = ctypes.c_uint64
    stack = contextlib.ExitStack()
    for op in _ops_that_skip_the_dispatcher():
        op._enable_pyobj_dispatch(False)
        stack.callback(op._enable_pyobj_dispatch, True)
    handle = library.start_observing(ctypes.py_object(started), ctypes.py_object(ended))
    stack.callback(library.stop_observing, ctypes.c_uint64(handle))
    return stack


def start_for_collectives(started: Callable[..., object], ended: Callable[[Any], None]) -> contextlib.ExitStack:
    """Like `start`, for the ranges that c10d opens around NCCL's collectives. No op is observed.

    `started` gets the range's name, and then the fields of the label map's `NodeCollective`.
    """
    library = native.load("op_observer", "-ltorch_cpu")
    library.start_observing_collectives.restype = ctypes.c_uint64
    handle = library.start_observing_collectives(ctypes.py_object(started), ctypes.py_object(ended))
    stack = contextlib.ExitStack()
    stack.callback(library.stop_observing, ctypes.c_uint64(handle))
    return stack


def _ops_that_skip_the_dispatcher() -> list[Any]:
    """From torch 2.14 a `torch.library.custom_op` takes a short cut to the same kernel, which no observer sees."""
    ops: list[Any] = [definition._opoverload for definition in list(torch._library.custom_ops.OPDEFS.values())]
    return [op for op in ops if getattr(op, "_pyobj_dispatcher", None) is not None]
