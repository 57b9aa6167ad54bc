"""Private names of vLLM and SGLang. Importing this module imports neither.

`make test-engines` fails when one of them moves. In a user's process, that is a warning.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

# What we patch, as `module:attribute`.
VLLM_SPLIT_GRAPH = "vllm.compilation.backends:split_graph"
VLLM_WRITE_FUNCTION = "vllm.compilation.codegen:generate_execution_code_with_name"
VLLM_CALL_IN_PLACE = (
    "vllm.compilation.passes.utility.fix_functionalization:FixFunctionalizationPass.insert_defunctionalized"
)
VLLM_CACHE_KEY = "vllm.envs:compile_factors"
VLLM_OPEN_CACHE = "vllm.compilation.backends:CompilerManager.initialize_cache"
VLLM_DECORATE_MODEL = "vllm.compilation.decorators:_support_torch_compile"
#: Layers whose `forward` is called directly where vLLM runs a model's Hugging Face code, as it does for Llama.
VLLM_CALLED_DIRECTLY = (
    "vllm.model_executor.layers.attention.attention:Attention",
    "vllm.model_executor.layers.attention.mla_attention:MLAAttention",
)
VLLM_ADD_BREAK = "vllm.compilation.breakable_cudagraph:BreakableCUDAGraphCapture.add_eager"
SGLANG_SPLIT_GRAPH = "sglang.srt.compilation.backend:split_graph"
SGLANG_BEGIN_SEGMENT = (
    "sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph.breakable_cuda_graph"
    ":BreakableCUDAGraphCapture._begin_new_segment"
)
SGLANG_LAUNCH_SHARED = "sglang.srt.model_executor.runner_backend.cuda_graph_dedup_mixin:DedupedCudaGraphRegistry.replay"

#: Methods beside `forward` through which vLLM runs a part of a model.
MODEL_METHODS = frozenset({"compute_logits", "embed_input_ids", "embed_multimodal"})

# SGLang's graph runners take the size as the first argument of one of these methods.
_SGLANG_CAPTURE_METHODS = ("capture_one_shape", "capture_one_batch_size")


def is_direct_forward(function: object) -> bool:
    owner, _, method = getattr(function, "__qualname__", "").rpartition(".")
    return method == "forward" and f"{function.__module__}:{owner}" in VLLM_CALLED_DIRECTLY


def sglang_breaks(capture: Any) -> list[Callable[[], Any]]:
    """The functions that a breakable graph calls between its segments."""
    breaks: list[Callable[[], Any]] = capture.cuda_graph._break_fns
    return breaks


def sglang_captured_graph(deduplicated: object) -> object:
    """torch's graph behind the first argument of SGLANG_LAUNCH_SHARED."""
    return getattr(deduplicated, "original_graph", None)


def size_being_captured(frame: FrameType) -> object:
    """The batch size, if this is the frame of an engine's function that captures a graph for one."""
    code, module = frame.f_code, frame.f_globals.get("__name__")
    if code.co_name in _SGLANG_CAPTURE_METHODS and code.co_argcount > 1:
        return frame.f_locals.get(code.co_varnames[1])
    if (module, code.co_name) == ("vllm.v1.worker.gpu.cudagraph_utils", "capture"):
        return getattr(frame.f_locals.get("desc"), "num_tokens", None)
    return None


def size_in_forward_context(vllm_forward_context: object) -> object:
    context = getattr(vllm_forward_context, "_forward_context", None)
    return getattr(getattr(context, "batch_descriptor", None), "num_tokens", None)
