"""Follows labels and modules while Dynamo traces, and stamps each FX node with its path. It adds no node or guard."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.nn import Module

from . import _label, _meta, _stamps
from ._internals import compiler
from ._module_names import class_name, only_holds, parts_below
from ._patches import Patches
from ._stamps import Step
from ._warnings import warn_fault

Function = Callable[..., Any]


class _Entry(NamedTuple):
    steps: list[Step]
    module: Module | None = None
    #: The variable through which the compiled frame reaches the module.
    variable: str | None = None


def _entries(output: Any) -> list[_Entry]:
    """What is open in one attempt at tracing. Dynamo starts again after a graph break, with a new `output`."""
    if not hasattr(output, "graphlabel_entries"):
        module, variable = compiler.compiled_self(output)
        is_method = MODULES.active and isinstance(module, Module)
        output.graphlabel_entries = [_root(module, variable)] if is_method else []
    entries: list[_Entry] = output.graphlabel_entries
    return entries


def _root(module: Any, variable: str) -> _Entry:
    return _Entry([(class_name(module), {"class": class_name(module)}, "root")], module, variable)


def _module_entry(entries: list[_Entry], module: Module, variable: str) -> _Entry:
    callers = [entry for entry in reversed(entries) if entry.module is not None]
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
    root = _root(module, variable)
    return root._replace(steps=[(name, meta, "module") for name, meta, _ in root.steps]) if callers else root


def _trace_module(original: Function) -> Function:
    @contextlib.contextmanager
    def traced(key: str, source: Any, tx: Any, module: Module) -> Iterator[None]:
        entries: list[_Entry] = []
        entry = _Entry([])
        try:
            entries = _entries(compiler.output_of_interpreter(tx))
            entry = _module_entry(entries, module, compiler.variable(source))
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
    ours = (_label.traced_region, _label.traced_push, _label.traced_pop)

    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        function = compiler.traced_function(self)
        if not any(function is each for each in ours):
            return original(self, tx, args, kwargs)
        entries = _entries(compiler.output_of_interpreter(tx))
        if function is _label.traced_pop:
            _remove(entries, next((entry for entry in reversed(entries) if entry.variable == "label"), _Entry([])))
            return compiler.traced_none()
        name, meta = map(compiler.constant, args)
        meta = json.loads(meta) if isinstance(meta, str) else _meta.snapshot(meta)
        steps: list[Step] = [(_meta.text(name), meta, "label")] if isinstance(name, str) else []
        if function is _label.traced_push:
            entries.append(_Entry(steps, variable="label"))
            return compiler.traced_none()
        entry = _Entry(steps)
        arguments = (str(name), json.dumps(meta))
        return compiler.traced_context(
            lambda: entries.append(entry), lambda: _remove(entries, entry), _label.resume, arguments
        )

    return call_function


LABELS = Patches("labels in compiled code", {compiler.TRACE_CALL: _trace_call})
MODULES = Patches("modules in compiled code", {compiler.TRACE_MODULE: _trace_module})
STAMPS = Patches("compiled code", {compiler.TRACE_NODE: _trace_node})
