"""Private names of Dynamo, AOTAutograd and FX. Importing this module does not import Dynamo."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import torch

# What we patch, as `module:attribute`.
TRACE_CALL = "torch._dynamo.variables.functions:UserFunctionVariable.call_function"
TRACE_METHOD = "torch._dynamo.variables.functions:UserMethodVariable.call_function"
TRACE_MODULE = "torch._dynamo.variables.nn_module:record_nn_module_stack"
TRACE_NODE = "torch._dynamo.output_graph:SubgraphTracer.create_node"
ADD_GUARD = "torch._guards:GuardsSet.add"
SWITCH_DYNAMO = "torch._dynamo.eval_frame:_maybe_set_eval_frame"
REPLACE_PATTERN = "torch._inductor.pattern_matcher:ReplacementPatternEntry.replace_with_graph"
LOWER_PATTERN = "torch._inductor.pattern_matcher:LoweringPatternEntry.apply"
ADD_IN_PLACE_NODE = "torch._inductor.fx_passes.reinplace:graph_call_function"
TRACE_FUNCTIONAL_GRAPH = "torch._functorch._aot_autograd.graph_capture:_create_graph"
PRECOMPILE_KEY = "torch._dynamo.package:CompilePackage.source_id_from_fn"
LOAD_COMPILED_FUNCTION = "torch._dynamo.aot_compile:AOTCompiledFunction.deserialize"
GENERATE_FORWARD = "torch.fx.graph_module:GraphModule.recompile"
INTERPRET_NODE = "torch.fx.interpreter:Interpreter.run_node"

#: Earlier versions do not carry a node's custom metadata into the backward graph.
CARRIES_METADATA = torch.__version__ >= "2.10.0.dev0"
#: Dynamo guards on the code of `runtime.CALL_MODULE` where it traces through it. Seen in 2.16, and not in 2.13.
GUARDS_MODULE_CALLS = torch.__version__ >= "2.14.0.dev0"

#: The `variable` of a method's object.
SELF = "L['self']"
_VARIABLE = re.compile(r"([LG])\['([^']*)'\](?:\[(\d+)\])?")
_MADE_OF_OTHER_OPS = torch._C.DispatchKey.CompositeImplicitAutograd


def is_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def has_compiled() -> bool:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames is not None and bool(frames.input_codes.seen)


def is_tracing() -> bool:
    return torch._guards.TracingContext.try_get() is not None


def guards_module_call(guard: Any) -> bool:
    return "['_call_impl']" in guard.name and "__mro__" in guard.name


# Dynamo. `tx` is its interpreter of one function; `output` is the graph that all of a frame's interpreters build.


def output_of_interpreter(tx: Any) -> Any:
    return tx.output


def output_of_tracer(tracer: Any) -> Any:
    return tracer.output_graph


def is_export(output: Any) -> bool:
    return bool(output.export)


def traced_frames(output: Any) -> Iterator[tuple[CodeType, str, int]]:
    """The code, module and current line of each function that Dynamo is inside of, innermost first."""
    tx = output.current_tx
    while tx is not None:
        yield tx.f_code, tx.f_globals.get("__name__", ""), tx.lineno
        tx = getattr(tx, "parent", None)


def value_of(output: Any, variable: str) -> object:
    found = _VARIABLE.fullmatch(variable)
    if found is None:
        return None
    scope, name, index = found.groups()
    value = (output.local_scope if scope == "L" else output.global_scope).get(name)
    return value[int(index)] if index and type(value) in (tuple, list) else value


def variable(source: Any) -> str:
    """The local, global or item of `*args` from which the compiled frame reaches a value."""
    name = source.name() if callable(source.name) else source.name
    found = _VARIABLE.search(name)
    return str(found.group() if found else name)


def traced_function(function_variable: Any) -> object:
    return function_variable.fn


def object_of_method(method_variable: Any) -> tuple[Any, Any]:
    """Its `self`, and the source of that."""
    variable = method_variable.self_args()[0].realize()
    return variable.value, variable.source


def constant(value: Any) -> Any:
    """The value of a traced variable, or None if it is known only at run time."""
    value = value.realize()
    return value.as_python_constant() if value.is_python_constant() else None


def traced_none() -> Any:
    from torch._dynamo.variables import ConstantVariable

    return ConstantVariable.create(None)


def traced_context(enter: Callable[[], None], leave: Callable[[], None], again: Any, args: tuple[str, ...]) -> Any:
    """A context manager that acts only while tracing. After a graph break inside it, `again(*args)` is entered."""
    return _context_class()(enter, leave, again, args)


@functools.cache
def _context_class() -> Any:
    from torch._dynamo.variables.ctx_manager import ContextWrappingVariable

    base: Any = ContextWrappingVariable

    class LabelVariable(base):  # type: ignore[misc]
        _nonvar_fields = frozenset({"on_enter", "on_exit", "again", *base._nonvar_fields})

        def __init__(self, on_enter: Any, on_exit: Any, again: Any, target_values: Any, **kwargs: Any) -> None:
            super().__init__(target_values=target_values, **kwargs)
            self.on_enter, self.on_exit, self.again = on_enter, on_exit, again

        def enter(self, tx: Any) -> Any:
            self.on_enter()
            return traced_none()

        def exit(self, tx: Any, *args: Any) -> Any:
            self.on_exit()
            return traced_none()

        def module_name(self) -> str:
            return str(self.again.__module__)

        def fn_name(self) -> str:
            return str(self.again.__name__)

    return LabelVariable


# FX graphs.


def matched_nodes(match: Any) -> list[torch.fx.Node]:
    return list(match.nodes)


@contextlib.contextmanager
def noting_new_nodes(graph: Any, created: list[torch.fx.Node]) -> Iterator[None]:
    module = graph.owning_module
    if module is None:
        yield
        return
    module._register_create_node_hook(created.append)
    try:
        yield
    finally:
        module._unregister_create_node_hook(created.append)


def is_view(node: torch.fx.Node) -> bool:
    """Whether it is an ATen op that never launches anything. `reshape` and the like are views that may copy."""
    op: Any = node.target
    return getattr(op, "is_view", False) and not op.has_kernel_for_dispatch_key(_MADE_OF_OTHER_OPS)


def only_selects(node: torch.fx.Node) -> bool:
    """In a graph of ATen ops: whether it is a view, or picks one of an op's results."""
    return getattr(node.target, "is_view", False) or node.target is operator.getitem


def adds_gradients(node: torch.fx.Node) -> bool:
    return bool(node.meta.get("is_gradient_acc"))


def value_passed_on(node: torch.fx.Node) -> torch.fx.Node | None:
    """The node whose data this one copies, writes into a part of a larger tensor, or selects from."""
    name = getattr(node.target, "__name__", "").partition(".")[0]
    if name == "copy_" or name.endswith("_scatter"):
        source = node.args[1]
    else:
        source = node.args[0] if only_selects(node) else None
    return source if isinstance(source, torch.fx.Node) else None


def first_line_per_node(python_code: Any, function: Callable[..., Any]) -> dict[int, int]:
    """By a node's position, the index of the line at which its code begins, in the source that FX generated."""
    lines: dict[int, int] = {}
    for lines_below_def, position in python_code._lineno_map.items():
        if position is not None:
            lines.setdefault(position, function.__code__.co_firstlineno - 1 + lines_below_def)
    return lines
