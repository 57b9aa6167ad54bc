"""Private names of `reduce-overhead`, which torch calls CUDA graph trees. Importing this imports no compiler."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from graphlabel._torch_private import compiler

MODULE = "torch._inductor.cudagraph_trees"
#: The function of that module which captures a region.
RECORDING_FUNCTION = "_record"
#: The module through which every call of compiled code passes.
ENTRY_MODULE = "torch._dynamo.eval_frame"

_LOG_SKIP = "log_cudagraph_skip_and_bump_counter"
_SKIPPING_MODULES = (
    MODULE,
    "torch._inductor.output_code",
    "torch._inductor.compile_fx",
    "torch._dynamo.backends.cudagraphs",
)
#: What we patch, as `module:attribute`, and what a call of each means. Older versions of torch differ too much.
EVENTS = (
    {
        f"{MODULE}:CUDAGraphTreeManager.run": "run",
        f"{MODULE}:CUDAGraphTreeManager.record_function": "record",
        f"{MODULE}:CUDAGraphTreeManager.check_warn_on_unable_to_start_executing": "stay_eager",
        **{f"{module}:{_LOG_SKIP}": "skip" for module in _SKIPPING_MODULES},
        "torch._dynamo.output_graph:OutputGraph.compile_subgraph": "end_trace",
        "torch._inductor.codecache:FxGraphHashDetails.__init__": "make_cache_key",
        "torch._inductor.scheduler:Scheduler.graph_partition": "partition",
        "torch._inductor.output_code:CompiledFxGraph.__init__": "finish_compiling",
        "torch._inductor.output_code:CompiledFxGraph.post_compile": "load",
    }
    if compiler.CARRIES_METADATA
    else {}
)


class RecordedFunction(NamedTuple):
    """One compiled region, or one partition of it, at one set of shapes."""

    #: The same for all shapes and recompilations.
    region: tuple[object, ...]
    is_backward: bool
    #: The positions of the inputs that are expected never to move: parameters, buffers and what is marked static.
    static_inputs: list[int]


def describe(manager: Any, function_id: Any) -> RecordedFunction:
    function, mode = manager.ids_to_funcs[function_id], manager.id_to_mode[function_id].name
    compile_id = manager.id_to_compile_id[function_id]
    frame = id(function.model) if compile_id is None else compile_id.frame_id
    region = manager.device_index, frame, mode, getattr(function.model, "__name__", None)
    return RecordedFunction(region, mode == "BACKWARD", list(function.static_input_idxs))


def is_recorded_here(manager: Any, function_id: Any) -> bool:
    """Whether the function has a graph already that follows the graph which has just run."""
    node = manager.current_node
    return bool((manager.roots if node is None else node.children).get(function_id))


def has_warned_of_pending_backward(manager: Any, function_id: Any) -> bool:
    return function_id in manager.warned_functions


def wants_graphs() -> bool:
    """While Inductor compiles."""
    return bool(sys.modules["torch._inductor.config"].triton.cudagraphs)


def graph_break(output_graph: Any, reason: Any) -> tuple[str, list[tuple[str, int]]] | None:
    """Why Dynamo stops tracing, and the stack there, if that is a graph break in code that is to be recorded."""
    configuration: Any = getattr(output_graph.compiler_fn, "get_compiler_config", dict)
    if not reason.graph_break or not (configuration() or {}).get("triton.cudagraphs"):
        return None
    return reason.reason, [(frame.filename, frame.lineno) for frame in reason.user_stack]


def source_traces(module: Any) -> list[str]:
    return [node.meta.get("stack_trace") or "" for node in module.graph.nodes] if hasattr(module, "graph") else []


class EagerOp(NamedTuple):
    """An op that Inductor leaves out of a region's graphs."""

    reason: str
    stack_trace: str
    #: As in `layers.0.mlp`, and that module's class.
    module: tuple[str, str] | None


def eager_ops(scheduler: Any, partitions: list[Any], signatures: list[Any]) -> Iterator[EagerOp]:
    """The first op of each stretch between graphs that has a line of source."""
    for nodes, signature in zip(partitions, signatures, strict=True):
        for node in nodes if signature.skip_cudagraph else ():
            reason = scheduler.should_partition(node)
            origins = [origin for part in node.get_nodes() for origin in _origins(part.node)]
            if reason and (origin := next((each for each in origins if each.meta.get("stack_trace")), None)):
                name, kind = [("", None), *origin.meta.get("nn_module_stack", {}).values()][-1]
                name = re.sub(r"^[LG]\[.*?\]\.?|_modules\[|[\]']", "", name)
                module = None if kind is None else (name, getattr(kind, "__name__", str(kind).rpartition(".")[2]))
                yield EagerOp(reason if isinstance(reason, str) else "", origin.meta["stack_trace"], module)
                break


def _origins(operation: Any) -> list[torch.fx.Node]:
    """A library call's `origins` include whatever was computed for its inputs, so the call itself comes first."""
    own = getattr(operation, "fx_node", None) or operation.get_origin_node()
    return [*([own] if own is not None else []), *operation.get_origins()]


def notes_on_lowering(arguments: tuple[Any, ...]) -> dict[str, Any]:
    """The attributes of the graph that has been lowered, given the arguments of `CompiledFxGraph`."""
    return dict(vars(arguments[1]))


class LoadedRegion(NamedTuple):
    uses_gpu: bool
    #: None where Inductor does not partition.
    graphs: int | None
    #: Why it gets no graph, where torch has a reason but does not log it.
    refusal: str | None


def loaded_region(compiled: Any) -> LoadedRegion:
    info = compiled.cudagraph_info
    graphs = None if compiled.partition_maps is None else len(compiled.partition_maps)
    reasons = [] if info is None else info.cudagraph_fail_reasons
    refusal = compiled.disabled_cudagraphs_reason or ", ".join(reasons) if reasons else None
    return LoadedRegion("cuda" in compiled.device_types, graphs, refusal)


def asks_for_graphs(options: Any) -> bool:
    """Given the last argument of `post_compile`."""
    return bool(options["cudagraphs"])
