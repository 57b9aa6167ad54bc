"""Private names of torch and Triton that only `graphlabel check` uses. Those of the compiler are in `graph_trees`."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from graphlabel._torch_private import runtime
from graphlabel._torch_private.op_mode import OpMode

_C: Any = torch._C
_OVERLOAD: Any = torch._ops.OpOverload

# What we patch, as `module:attribute`. Unlike `torch.cuda.synchronize`, nobody imports these by name.
SYNCHRONIZE_DEVICE = [
    f"torch._C:{name}" for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice") if hasattr(_C, name)
]
RUN_CUSTOM_BACKWARD = [
    f"torch.autograd.function:BackwardCFunction.{name}"
    for name in ("apply", "apply_boxed")
    if hasattr(torch.autograd.function.BackwardCFunction, name)
]
PRINT_TENSOR = "torch._tensor_str:_str"
SAVE_FILE = "torch.serialization:_open_zipfile_writer"
LAUNCH_TRITON = "triton.runtime.jit:JITFunction.run"
LAUNCH_INDUCTOR = "torch._inductor.runtime.triton_heuristics:CachingAutotuner.run"
REFUSE_OPTIMIZER = "torch.optim.optimizer:Optimizer." + next(
    name
    for name in ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check")
    if hasattr(torch.optim.Optimizer, name)
)

#: Modules that are on the stack while a kernel is being tuned or compiled.
TUNING_MODULES = frozenset({"triton.testing", "torch._inductor.runtime.benchmarking", "torch._dynamo.convert_frame"})
#: Modules that are on the stack while a compiler writes to its cache.
COMPILING_MODULES = TUNING_MODULES | {
    "triton.runtime.jit",
    "triton.runtime.autotuner",
    "torch._inductor.compile_fx",
    "torch._inductor.output_code",
    "torch._inductor.runtime.triton_heuristics",
    "torch._inductor.async_compile",
    "torch._inductor.codecache",
}
#: Autograd nodes that wait for the GPU, but take another way under any dispatch mode, where we would miss it.
WAITING_NODES = frozenset({"ProdBackward0", "ProdBackward1", "CumprodBackward0"})

_REFUSALS = {
    "cannot JIT compile": "compiler",
    "stale reference to the default stream": "default stream",
    "CUDAGeneratorImpl::": "generator",
    "Cannot copy between CPU and CUDA": "copy",
}

map_only: Callable[..., Any] = tree_map_only

# They take a tensor for its shape, or change only what describes it, though their schemas do not say so.
_TOUCH_NO_MEMORY = frozenset(
    {
        *("_unsafe_view", "record_stream", "set_", "resize_", "resize_as_", "is_pinned", "is_same_size", "is_set_to"),
        *("empty", "empty_strided", "empty_permuted", "empty_like", "new_empty", "new_empty_strided"),
    }
)


class OpTraits(NamedTuple):
    #: As in `nonzero`, or `mylib::scale` for an op that is not one of ATen's.
    name: str
    is_aten: bool
    #: It only calls other ops. These reach a dispatch mode whole where autograd is off, as in inference mode.
    is_composite: bool
    launches: bool
    reads_arguments: bool
    is_random: bool
    #: The positions and names of the arguments that it writes.
    written: tuple[tuple[int, str], ...]


@functools.cache
def traits(op: Any) -> OpTraits | None:
    """None for an op that runs subgraphs, such as `torch.cond`, and for one that the dispatcher does not know."""
    if not isinstance(op, _OVERLOAD) or not _C._dispatch_has_kernel(op.name()):
        return None
    name, has_kernel = op._schema.name.removeprefix("aten::"), _C._dispatch_has_kernel_for_dispatch_key
    launches = not (op.is_view or torch.Tag.inplace_view in op.tags or name in _TOUCH_NO_MEMORY)
    arguments = enumerate(op._schema.arguments)
    return OpTraits(
        name,
        is_aten=op.namespace == "aten",
        is_composite=has_kernel(op.name(), "CompositeImplicitAutograd")
        and not any(has_kernel(op.name(), key) for key in ("CUDA", "CPU", "CompositeExplicitAutograd")),
        launches=launches,
        reads_arguments=launches and not (name.endswith("_like") or name.startswith("new_")),
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
        written=tuple((index, each.name) for index, each in arguments if each.alias_info and each.alias_info.is_write),
    )


class Interceptor(OpMode):
    """A dispatch mode that hands each op on plain tensors to a function, which runs it or makes up its result."""

    def __init__(self, run: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        TorchDispatchMode.__init__(self)  # type: ignore[no-untyped-call]
        self._run = run

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch's own way to hide a mode from Dynamo imports Dynamo, which takes seconds."""
        return False

    @runtime.untraced
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and isinstance(func, torch._ops.OpOverload) and any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # A subclass such as DTensor turns it into ops on plain tensors, which come here.
        return self._run(func, args, kwargs or {})

    def run_watched(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, on_gpu: bool) -> Any:
        """Runs an op's kernel so that the ops which that calls come here too. Other modes must see the op itself."""
        if _C._len_torch_dispatch_stack():
            return op(*args, **kwargs)
        self.start()
        try:
            keys = _C.DispatchKeySet(_C.DispatchKey.CUDA if on_gpu else _C.DispatchKey.CPU)
            return op.redispatch(keys, *args, **kwargs)
        finally:
            self.stop()


def are_modes_off() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.Python))


def show_copies_of_lists(shown: bool) -> bool:
    """Has `torch.tensor(list, device="cuda")` copy by an op that modes see, on this thread. Returns what was."""
    before = bool(_C._only_lift_cpu_tensors())
    _C._set_only_lift_cpu_tensors(shown)
    return before


@contextlib.contextmanager
def refusing_waits() -> Iterator[None]:
    """In the block and on every thread, an op that is about to wait for the GPU raises, before CUDA hears of it."""
    _silence_prototype_warning()
    before = _C._cuda_get_sync_debug_mode()
    _C._cuda_set_sync_debug_mode(2)
    try:
        yield
    finally:
        _C._cuda_set_sync_debug_mode(before)


@functools.cache
def _silence_prototype_warning() -> None:
    """torch gives it once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _C._cuda_set_sync_debug_mode(_C._cuda_get_sync_debug_mode())


def is_refused_wait(error: Exception) -> bool:
    return "called a synchronizing CUDA operation" in str(error)


def is_refused_copy(error: Exception) -> bool:
    return "Cannot copy between CPU and CUDA tensors during CUDA graph capture" in str(error)


def kind_of_refusal(error: BaseException) -> str | None:
    """What torch has refused to do during a capture, going by its words."""
    text = str(error).partition("\n")[0]
    if isinstance(error, RuntimeError) and "capture" in text:
        return next((kind for words, kind in _REFUSALS.items() if words in text), None)
    return None


def current_stream(device: int) -> int:
    return int(_C._cuda_getCurrentRawStream(device))


def stream_handle(stream: Any) -> int:
    """Also for a `torch.Stream`, which does not tell it."""
    if not isinstance(stream, torch.cuda.Stream):
        described = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        stream = torch.cuda.Stream(**described)  # type: ignore[no-untyped-call]
    return int(stream.cuda_stream)


def running_autograd_node() -> str | None:
    node = _C._current_autograd_node()
    return None if node is None else str(node.name())


def tensors_on(storage: torch.UntypedStorage) -> int:
    """It rises by one with each tensor that shares this memory."""
    return int(_C._storage_Use_Count(storage._cdata))


def has_own_memory(tensor: torch.Tensor) -> bool:
    """False for a fake tensor, a wrapper such as DTensor, and the tensors of `torch.func`."""
    return bool(_C._has_storage(tensor)) and not _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)


def is_capture_error(error: Exception) -> bool:
    """Whether it is one of CUDA's errors about stream captures, all of which say so."""
    return "CUDA error" in str(error) and "captur" in str(error).partition("\n")[0]
