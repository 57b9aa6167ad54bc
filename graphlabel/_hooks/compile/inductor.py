"""Writes each kernel's origins around its launch in Inductor's generated code, and into the compile cache's key."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.compile import added_lines, buffers, stamps
from graphlabel._hooks.compile.stamps import StepPath
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import inductor

Function = Callable[..., Any]


class _Writing(threading.local):
    #: A launch is being written. Any further one is part of it.
    inside = False
    #: What the next kernel computes, if that is not the scheduler's current node.
    gathered: list[Any] | None = None


_writing = _Writing()


@contextlib.contextmanager
def _labelled(scheduled: Callable[[], list[Any]], *, generated: bool) -> Iterator[None]:
    was_inside, wrapper = _writing.inside, None
    try:
        wrapper = None if was_inside else _write_entry(scheduled(), generated)
    except Exception as error:
        warn_fault("compiled kernels have only the labels around them", error, "inductor")
    _writing.inside = True
    try:
        yield
    finally:
        _writing.inside = was_inside
    if wrapper is not None:
        inductor.write_line(wrapper, added_lines.LEAVE)


def _write_entry(scheduled: list[Any], generated: bool) -> Any:
    """Writes the line that enters a kernel's label. Returns the program written to, or None if there is no stamp."""
    paths = _main_op_first(list(inductor.origins(scheduled)))
    if not any(paths) or (wrapper := inductor.writable_wrapper()) is None:
        return None
    position = next(inductor.notes_on_graph().setdefault("graphlabel_positions", itertools.count()))
    if generated:
        line = added_lines.enter_generated(position, paths, buffers.describe(scheduled))
    else:
        line = added_lines.enter_op(position, json.dumps(paths))
    inductor.write_header(wrapper, added_lines.HEADER)
    inductor.write_line(wrapper, line)
    return wrapper


def _main_op_first(nodes: list[torch.fx.Node]) -> list[StepPath]:
    """The paths of a kernel's ops. The first is that of the op whose line stands for the whole kernel.

    That is its matrix product or else its reduction, as those cost most. Of equal ops it is the last, whose result the
    kernel is there to give.
    """
    paths = stamps.read(nodes)
    stamped = [node for node in nodes if stamps.computes(node) and stamps.text(node)]
    main = stamps.read(sorted(stamped, key=lambda node: (inductor.costliness(node), node))[-1:])
    return sorted(paths, key=lambda path: path not in main)


def _write_buffer(original: Function, *, is_new: bool) -> Function:
    """Buffers are allocated before the label of the kernel that fills them is entered, so each names its own."""

    def codegen(self: Any, code: Any) -> None:
        original(self, code)
        try:
            if inductor.has_header(self, added_lines.HEADER):
                variable, nodes = inductor.buffer_of(self)
                paths = stamps.without_lines(stamps.read(nodes)) or [[]]
                inductor.write_line(code, added_lines.note_buffer(variable, is_new, paths))
        except Exception as error:
            warn_fault("the memory of compiled code has only the labels around it", error, "inductor_buffer")

    return codegen


def _write_library_call(original: Function) -> Function:
    def write(self: Any, node: Any) -> Any:
        with _labelled(lambda: [node], generated=False):
            return original(self, node)

    return write


def _write_kernel_call(original: Function) -> Function:
    def scheduled() -> list[Any]:
        return inductor.scheduled_now() if _writing.gathered is None else _writing.gathered

    def write(*args: Any, **kwargs: Any) -> Any:
        with _labelled(scheduled, generated=True):
            return original(*args, **kwargs)

    return write


def _write_cpu_kernel(original: Function) -> Function:
    def write(self: Any) -> Any:
        _writing.gathered = inductor.scheduled_for_cpu(self)
        try:
            return original(self)
        finally:
            _writing.gathered = None

    return write


def _cache_key(original: Function) -> Function:
    """Adds the stamps to Inductor's cache key. Otherwise a renamed label would get cached code with the old name."""

    def __init__(self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        original(self, gm, *args, **kwargs)
        texts = [stamps.text(node) for node in stamps.calls_within(gm)]
        if any(texts):
            self.graphlabel = json.dumps([added_lines.cache_tag(), texts])

    return __init__


PATCHES = Patches(
    "Inductor",
    {
        inductor.CACHE_KEY: _cache_key,
        inductor.WRITE_LIBRARY_CALL: _write_library_call,
        inductor.WRITE_KERNEL_CALL: _write_kernel_call,
        inductor.WRITE_ALLOCATION: functools.partial(_write_buffer, is_new=True),
        inductor.WRITE_REUSE: functools.partial(_write_buffer, is_new=False),
        inductor.WRITE_CPU_KERNEL: _write_cpu_kernel,
    },
)
