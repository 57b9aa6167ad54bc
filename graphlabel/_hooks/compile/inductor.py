"""Writes each kernel's origins around its launch in Inductor's generated code, and into the compile cache's key."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphlabel._core.warnings import warn_fault
from graphlabel._torch_private import compiler

from ..patches import Patches
from . import stamps as _stamps

Function = Callable[..., Any]

# Raise it when the generated lines or the stamps change, so that cached code is not reused.
_FORMAT = 1
# An engine may load this code from a cache of its own, into a process that has no graphlabel.
_HEADER = "_graphlabel = getattr(__import__('sys').modules.get('graphlabel._hooks.compile'), 'enter_kernel', len)"


class _Writing(threading.local):
    #: A launch is being written. Any further one is part of it.
    inside = False
    #: What the next kernel computes, if that is not the scheduler's current node.
    gathered: list[Any] | None = None


_writing = _Writing()


@contextlib.contextmanager
def _labelled(scheduled: Callable[[], list[Any]]) -> Iterator[None]:
    was_inside, wrapper = _writing.inside, None
    try:
        paths = [] if was_inside else _stamps.read(compiler.origins(scheduled()))
        if any(paths) and (wrapper := compiler.writable_wrapper()) is not None:
            compiler.write_header(wrapper, _HEADER)
            compiler.write_line(wrapper, f"_graphlabel_launch = _graphlabel({json.dumps(paths)!r})")
    except Exception as error:
        warn_fault("compiled kernels have only the labels around them", error)
    _writing.inside = True
    try:
        yield
    finally:
        _writing.inside = was_inside
    if wrapper is not None:
        compiler.write_line(wrapper, "_graphlabel_launch = None")


def _write_library_call(original: Function) -> Function:
    def write(self: Any, node: Any) -> Any:
        with _labelled(lambda: [node]):
            return original(self, node)

    return write


def _write_kernel_call(original: Function) -> Function:
    def write(*args: Any, **kwargs: Any) -> Any:
        with _labelled(lambda: compiler.scheduled_now() if _writing.gathered is None else _writing.gathered):
            return original(*args, **kwargs)

    return write


def _write_cpu_kernel(original: Function) -> Function:
    def write(self: Any) -> Any:
        _writing.gathered = compiler.scheduled_for_cpu(self)
        try:
            return original(self)
        finally:
            _writing.gathered = None

    return write


def _replace_pattern(original: Function) -> Function:
    """A rewrite such as `mm` and `add` into `addmm` would drop the stamps, or keep those of one node only."""

    def replace(match: Any, graph: torch.fx.Graph, *args: Any, **kwargs: Any) -> Any:
        matched = compiler.matched_nodes(match)
        paths = _stamps.read(matched)
        created: list[torch.fx.Node] = []
        with compiler.noting_new_nodes(graph, created) if any(paths) else contextlib.nullcontext():
            result = original(match, graph, *args, **kwargs)
        for node in created:
            _stamps.write(node, paths)
        return result

    return replace


def _cache_key(original: Function) -> Function:
    """The key leaves node metadata out, so a renamed label would get the code that has the old name."""

    def __init__(self: Any, gm: Any, *args: Any, **kwargs: Any) -> None:
        original(self, gm, *args, **kwargs)
        modules = gm.modules() if isinstance(gm, torch.nn.Module) else ()
        graphs = [module.graph for module in modules if isinstance(module, torch.fx.GraphModule)]
        stamps = [_stamps.text(node) for graph in graphs for node in graph.nodes]
        if any(stamps):
            self.graphlabel = json.dumps([_FORMAT, stamps])

    return __init__


PATCHES = Patches(
    "Inductor",
    {
        compiler.CACHE_KEY: _cache_key,
        compiler.REPLACE_PATTERN: _replace_pattern,
        compiler.WRITE_LIBRARY_CALL: _write_library_call,
        compiler.WRITE_KERNEL_CALL: _write_kernel_call,
        compiler.WRITE_CPU_KERNEL: _write_cpu_kernel,
    },
)
