"""Follows labels and modules while Dynamo traces, and stamps each FX node with its path. It adds no node."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.nn import Module

from graphlabel._core import label as _label
from graphlabel._core import meta as _meta
from graphlabel._core.warnings import warn_fault
from graphlabel._torch_private import compiler

from ..module_names import class_name, only_holds, parts_below
from ..patches import Patches
from . import stamps as _stamps
from .stamps import Step

Function = Callable[..., Any]


class _Entry(NamedTuple):
    steps: list[Step]
    module: Module | None = None
    #: The variable through which the compiled frame reaches the module.
    variable: str | None = None


def _entries(output: Any) -> list[_Entry]:
    """What is open in one attempt at tracing. Dynamo starts again after a graph break, with a new `output`."""
    if not hasattr(output, "graphlabel_entries"):
        output.graphlabel_entries = _holder(output, compiler.SELF) if MODULES.active else []
    entries: list[_Entry] = output.graphlabel_entries
    return entries


def _holder(output: Any, variable: str) -> list[_Entry]:
    """The module in a variable of the compiled frame, or the one whose method is there."""
    value = compiler.value_of(output, variable)
    module = value.__self__ if inspect.ismethod(value) else value
    return [_root(module, variable)] if isinstance(module, Module) else []


def _root(module: Module, variable: str) -> _Entry:
    return _Entry([(class_name(module), {"class": class_name(module)}, "root")], module, variable)


def _module_entry(output: Any, module: Module, variable: str) -> _Entry:
    callers = [entry for entry in reversed(_entries(output)) if entry.module is not None]
    if not callers:  # Often a decorated `forward`, whose module is in `args`.
        for holder in _holder(output, variable):
            if (entry := _named_from([holder], module, variable)) is not None:
                return _Entry(holder.steps + entry.steps, entry.module or holder.module, variable)
    entry, root = _named_from(callers, module, variable), _root(module, variable)
    if entry is None and callers:
        return root._replace(steps=[(name, meta, "module") for name, meta, _ in root.steps])
    return root if entry is None else entry


def _named_from(callers: list[_Entry], module: Module, variable: str) -> _Entry | None:
    for caller in callers:
        # Dynamo guards the way from the variable to the module, so the name holds for every instance that shares
        # this compilation. That of a module in another variable may not.
        if caller.module is not None and caller.variable == variable:
            parts = parts_below(caller.module, module)
            if parts is None:
                continue
            if caller is not callers[0] and parts:
                parts = [(".".join(name for name, _ in parts), parts[-1][1])]
            elif parts and only_holds(module):
                return _Entry([])
            return _Entry([(name, meta, "module") for name, meta in parts], module, variable)
    return None


def _trace_module(original: Function) -> Function:
    @contextlib.contextmanager
    def traced(key: str, source: Any, tx: Any, module: Module) -> Iterator[None]:
        entries: list[_Entry] = []
        entry = _Entry([])
        try:
            output = compiler.output_of_interpreter(tx)
            entries, entry = _entries(output), _module_entry(output, module, compiler.variable(source))
        except Exception as error:
            warn_fault("a compiled module has no label", error)
        entries.append(entry)
        try:
            with original(key, source, tx, module):
                yield
        finally:
            _remove(entries, entry)

    return lambda *args: traced(*args)


def _remove(entries: list[_Entry], entry: _Entry) -> None:
    entries[:] = [other for other in entries if other is not entry]


def _trace_node(original: Function) -> Function:
    def create_node(self: Any, *args: Any, **kwargs: Any) -> Any:
        node = original(self, *args, **kwargs)
        try:
            output = compiler.output_of_tracer(self)
            path = [step for entry in _entries(output) for step in entry.steps]
            if path and node.op.startswith("call") and not compiler.is_export(output):
                _stamps.write(node, [path])
        except Exception as error:
            warn_fault("compiled kernels have only the labels around them", error)
        return node

    return create_node


def _trace_call(original: Function) -> Function:
    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        if compiler.traced_function(self) is not _label.traced_region:
            return original(self, tx, args, kwargs)
        entries = _entries(compiler.output_of_interpreter(tx))
        name, meta = map(compiler.constant, args)
        meta = json.loads(meta) if isinstance(meta, str) else _meta.snapshot(meta)
        steps: list[Step] = [(_meta.text(name), meta, "label")] if isinstance(name, str) else []
        entry = _Entry(steps)
        arguments = (str(name), json.dumps(meta))
        return compiler.traced_context(
            lambda: entries.append(entry), lambda: _remove(entries, entry), _label.resume, arguments
        )

    return call_function


def _add_guard(original: Function) -> Function:
    """Our patch of module calls comes and goes with the profiler, and that must not compile anything again."""

    def add(self: Any, guard: Any, **kwargs: Any) -> None:
        if not (compiler.GUARDS_MODULE_CALLS and compiler.guards_module_call(guard)):
            original(self, guard, **kwargs)

    return add


LABELS = Patches("labels in compiled code", {compiler.TRACE_CALL: _trace_call})
MODULES = Patches("modules in compiled code", {compiler.TRACE_MODULE: _trace_module, compiler.ADD_GUARD: _add_guard})
STAMPS = Patches("compiled code", {compiler.TRACE_NODE: _trace_node})
