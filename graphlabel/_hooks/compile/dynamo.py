"""Follows labels and modules while Dynamo traces, and stamps each FX node with its path. It adds no node."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.nn import Module

from graphlabel._core import label
from graphlabel._core import meta as meta_copies
from graphlabel._core.frames import NameAndMeta, without_work
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.compile import source_lines, stamps
from graphlabel._hooks.compile.stamps import Step, StepKind
from graphlabel._hooks.module_names import only_holds, parts_below, stranger_part
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler, engines

Function = Callable[..., Any]


class _TracedCall(NamedTuple):
    """A module or a label that Dynamo is inside of."""

    steps: list[Step]
    module: Module | None = None
    #: The variable through which the compiled frame reaches the module.
    variable: str | None = None


class _TracedFrame:
    """What is open in one attempt at tracing a frame. Dynamo starts again after a graph break, with a new `output`."""

    def __init__(self, output: Any) -> None:
        self._output = output
        self._numbers = itertools.count()
        self._roots: dict[str, _TracedCall] = {}
        self.calls = self._root_in(compiler.SELF) if MODULES.active else []

    @staticmethod
    def of(output: Any) -> _TracedFrame:
        if not hasattr(output, "graphlabel_frame"):
            output.graphlabel_frame = _TracedFrame(output)
        frame: _TracedFrame = output.graphlabel_frame
        return frame

    def steps(self, parts: Sequence[NameAndMeta], kind: StepKind) -> list[Step]:
        return [Step(name, meta, kind, next(self._numbers)) for name, meta in parts]

    def path(self) -> list[Step]:
        return [step for call in self.calls for step in call.steps]

    def leave(self, call: _TracedCall) -> None:
        self.calls[:] = [other for other in self.calls if other is not call]

    def module_call(self, module: Module, variable: str) -> _TracedCall:
        callers = [call for call in reversed(self.calls) if call.module is not None]
        if callers:
            return self._named_from(callers, module, variable) or self._by_class(module, variable, "module")
        for root in self._root_in(variable):  # Often a decorated `forward`, whose module is in `args`.
            if (call := self._named_from([root], module, variable)) is not None:
                return _TracedCall(
                    root.steps + call.steps, root.module if call.module is None else call.module, variable
                )
        return self._by_class(module, variable, "root")

    def _root_in(self, variable: str) -> list[_TracedCall]:
        """The call of the module that this variable holds, itself or as a bound method. Empty if it holds none."""
        value = compiler.value_of(self._output, variable)
        module = value.__self__ if inspect.ismethod(value) else value
        if not isinstance(module, Module):
            return []
        # However many of its children are called, the module in a variable is running once.
        root = self._roots.setdefault(variable, self._by_class(module, variable, "root"))
        return [root]

    def _by_class(self, module: Module, variable: str, kind: StepKind) -> _TracedCall:
        return _TracedCall(self.steps([stranger_part(module)], kind), module, variable)

    def _named_from(self, callers: list[_TracedCall], module: Module, variable: str) -> _TracedCall | None:
        """The call of `module`, with its path below the innermost caller that owns it. None if no caller does."""
        for caller in callers:
            # Dynamo guards the way from the variable to the module, so the name holds for every instance that shares
            # this compilation. That of a module in another variable may not.
            if caller.module is None or caller.variable != variable:
                continue
            parts = parts_below(caller.module, module)
            if parts is None:
                continue
            if parts and caller is not callers[0]:  # Held further out and passed in.
                parts = [(".".join(name for name, _ in parts), parts[-1][1])]
            elif parts and only_holds(module):
                return _TracedCall([])
            return _TracedCall(self.steps(parts, "module"), module, variable)
        return None


@contextlib.contextmanager
def _inside(tx: Any, module: Module, source: Any) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        try:
            frame = _TracedFrame.of(compiler.output_of_interpreter(tx))
            call = frame.module_call(module, compiler.variable(source))
            frame.calls.append(call)
            cleanup.callback(frame.leave, call)
        except Exception as error:
            warn_fault("a compiled module has no label", error, "dynamo_module")
        yield


def _trace_module(original: Function) -> Function:
    @contextlib.contextmanager
    def traced(key: str, source: Any, tx: Any, module: Module) -> Iterator[None]:
        with _inside(tx, module, source), original(key, source, tx, module):
            yield

    return lambda *args: traced(*args)


def _trace_method(original: Function) -> Function:
    """Where an engine calls a module's `forward` directly, that counts as a call of the module."""

    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        with contextlib.ExitStack() as inside:
            try:
                if engines.is_direct_forward(compiler.traced_function(self)):
                    inside.enter_context(_inside(tx, *compiler.object_of_method(self)))
            except Exception as error:
                warn_fault("a compiled module has no label", error, "dynamo_method")
            return original(self, tx, args, kwargs)

    return call_function


def _trace_node(original: Function) -> Function:
    def create_node(self: Any, *args: Any, **kwargs: Any) -> Any:
        node = original(self, *args, **kwargs)
        try:
            output = compiler.output_of_tracer(self)
            is_wanted = node.op.startswith("call") and not compiler.is_export(output)
            if is_wanted and (path := _TracedFrame.of(output).path() + source_lines.being_traced(output)):
                stamps.write(node, [path])
        except Exception as error:
            warn_fault("compiled kernels have only the labels around them", error, "dynamo_node")
        return node

    return create_node


def _trace_call(original: Function) -> Function:
    def call_function(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        if compiler.traced_function(self) is not label.traced_region:
            return original(self, tx, args, kwargs)
        frame = _TracedFrame.of(compiler.output_of_interpreter(tx))
        name, meta = map(compiler.constant, args)
        meta = json.loads(meta) if isinstance(meta, str) else meta_copies.snapshot(meta)
        call = _TracedCall(frame.steps([(meta_copies.text(name), meta)] if isinstance(name, str) else [], "label"))
        arguments = (str(name), json.dumps(without_work(meta)))
        return compiler.traced_context(
            lambda: frame.calls.append(call), lambda: frame.leave(call), label.resume, arguments
        )

    return call_function


def _add_guard(original: Function) -> Function:
    """Drops Dynamo's guard on the method through which modules are called.

    We patch that method while a profiler or a capture runs. With the guard, each start and stop would compile again.
    """

    def add(self: Any, guard: Any, **kwargs: Any) -> None:
        if not (compiler.GUARDS_MODULE_CALLS and compiler.guards_module_call(guard)):
            original(self, guard, **kwargs)

    return add


LABELS = Patches("labels in compiled code", {compiler.TRACE_CALL: _trace_call})
MODULES = Patches(
    "modules in compiled code",
    {compiler.TRACE_MODULE: _trace_module, compiler.TRACE_METHOD: _trace_method, compiler.ADD_GUARD: _add_guard},
)
STAMPS = Patches("compiled code", {compiler.TRACE_NODE: _trace_node})
