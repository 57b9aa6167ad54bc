"""Private names of torch's profiler, autograd and modules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])

_torch: Any = torch
_eval_frame = _torch._C._dynamo.eval_frame

# What we patch, as `module:attribute`.
START_PROFILER = "torch.autograd.profiler:_enable_profiler"
STOP_PROFILER = "torch.autograd.profiler:_disable_profiler"
RUN_BACKWARD = "torch.autograd:_engine_run_backward"
NEW_CHECKPOINT = "torch.utils.checkpoint:_CheckpointFrame.__init__"
NVTX_LIBRARY = "torch.cuda.nvtx:_nvtx"
# Unlike `__call__` or global hooks, this can be replaced without failing Dynamo's guards, up to torch 2.13.
CALL_MODULE = "torch.nn.modules.module:Module._call_impl"

#: The instance attribute through which `Module.compile()` bypasses CALL_MODULE.
COMPILED_CALL = "_compiled_call_impl"
#: Functions that have a running module as their `self`.
MODULE_METHODS = frozenset({"forward", "_wrapped_call_impl"})
#: The attributes under which torch.compile, FSDP and checkpoint wrappers hold the real module.
WRAPPED_MODULES = frozenset({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"})

marker: Callable[[str], Any] = _torch._C._profiler._RecordFunctionFast
add_trace_metadata: Callable[[str, str], None] = _torch.autograd._add_metadata_json
demangle: Callable[[str], str] = _torch._C._demangle
#: `torch.cuda.is_current_stream_capturing` without its wrapper, as every label asks. CPU builds lack it.
is_stream_capturing: Callable[[], bool] = getattr(_torch._C, "_cuda_isCurrentStreamCapturing", bool)
#: The handle of this thread's current stream. `torch.cuda.current_stream()` is too slow to ask at every label.
current_stream: Callable[[], int] = functools.partial(getattr(_torch._C, "_cuda_getCurrentRawStream", int), -1)
#: The number that this thread's next autograd node will get.
next_sequence_number: Callable[[], int] = _torch.autograd._get_sequence_nr
#: Differs between calls of backward(), and is -1 outside them.
backward_call_id: Callable[[], int] = _torch._C._current_graph_task_id


def is_profiling() -> bool:
    return bool(_torch.autograd.profiler._is_profiler_enabled)


def profiler_writes_traces() -> bool:
    """False under `emit_nvtx` and `emit_itt`, which start and stop like a profiler."""
    kinds = _torch._C._profiler.ActiveProfilerType
    return _torch._C._autograd._profiler_type() not in (kinds.NVTX, kinds.ITT)


def profiler_results(profiler: Any) -> object:
    """What STOP_PROFILER returned to this `torch.autograd.profiler.profile`."""
    return profiler.kineto_results


def is_from_torchs_pool(stream: Any) -> bool:
    """Such a stream is never destroyed. One that torch only wraps has its handle as its id."""
    return isinstance(stream, torch.cuda.Stream) and stream.stream_id != stream.cuda_stream


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def creates_graph(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Given the arguments of RUN_BACKWARD that follow the outputs."""
    return bool(args[2] if len(args) > 2 else kwargs.get("create_graph"))


def wrap_recomputation(checkpoint: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    checkpoint.recompute_fn = wrap(checkpoint.recompute_fn)


def children(module: torch.nn.Module) -> Mapping[str, torch.nn.Module | None]:
    """Unlike `named_children`, it is a lookup and keeps a module that is registered twice."""
    return module._modules


def is_compiled(module: torch.nn.Module) -> bool:
    return "_orig_mod" in children(module) or vars(module).get(COMPILED_CALL) is not None


def never_compile(code: CodeType) -> None:
    """Dynamo will not take this code as a frame to compile. It still sees the functions that the code calls."""
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        actions = _eval_frame._FrameAction
        _eval_frame.set_code_exec_strategy(code, _eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
    else:  # Before torch 2.7.
        _eval_frame.skip_code(code)


def untraced(function: F) -> F:
    """Hides a function and all that it calls from Dynamo. `torch.compiler.disable` would import Dynamo: seconds."""
    set_callback = _eval_frame.set_eval_frame

    def call(*args: Any, **kwargs: Any) -> Any:
        callback = set_callback(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_callback(callback)

    never_compile(call.__code__)
    return cast(F, functools.wraps(function)(call))
