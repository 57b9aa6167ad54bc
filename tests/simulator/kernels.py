"""Made-up kernels for ATen ops. The names imitate CUDA's, and the times grow with the work; none was measured."""

import torch

from .graphs import MEMCPY, MEMSET, Node

_MATMULS = {"mm", "addmm", "bmm", "baddbmm"}
_REDUCTIONS = {"sum", "mean", "amax", "argmax", "max", "all", "any"}
_NO_WORK = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "set_", "resize_"}
_NAMED = {
    "_scaled_dot_product_flash_attention_for_cpu": "flash_fwd_splitkv_kernel",
    "_scaled_dot_product_flash_attention_for_cpu_backward": "flash_bwd_dq_dk_dv_kernel",
    "native_layer_norm": "vectorized_layer_norm_kernel",
    "_softmax": "softmax_warp_forward",
    "embedding": "indexSelectSmallIndex",
    "index_copy_": "index_elementwise_kernel",
    "cat": "CatArrayBatchedCopy",
}


def _mangled(kernel, functor=None):
    """`void at::native::kernel<4, at::native::functor>(int, float*)`, as a C++ compiler would spell it."""
    if functor is None:
        return f"_ZN2at6native{len(kernel)}{kernel}IfEEviPf"
    return f"_ZN2at6native{len(kernel)}{kernel}ILi4ENS0_{len(functor)}{functor}EEEviPf"


def node_for(op, args, result):
    """None where CUDA would launch nothing."""
    name = op.name().partition("::")[2].partition(".")[0]
    results = [item for item in torch.utils._pytree.tree_leaves((result, args[:1])) if isinstance(item, torch.Tensor)]
    if name in _NO_WORK or op.is_view or torch.Tag.inplace_view in op.tags or not results or not results[0].numel():
        return None
    output = results[0]
    inputs = [item for item in args if isinstance(item, torch.Tensor)]
    if name in ("copy_", "clone") and all(t.is_contiguous() and t.nbytes == output.nbytes for t in inputs):
        return Node(MEMCPY, bytes=output.nbytes, ns=1300 + output.nbytes // 900)
    if name == "zero_":
        return Node(MEMSET, bytes=output.nbytes, ns=1100 + output.nbytes // 1800)
    looked_up = name in ("embedding", "index_copy_")
    moved = 2 * inputs[-1].numel() * output.shape[-1] if looked_up else sum(t.numel() for t in (output, *inputs))
    ns = 1400 + min(moved, 2 * output.numel() if looked_up else moved) * 4 // 1200
    grid = (-(-output.numel() // 1024), 1, 1)
    if name in _MATMULS:
        tile = "128x64" if output.shape[-1] >= 1024 else "64x32"
        layout = "tn" if inputs[-1].stride(-1) != 1 else "nn"
        return Node(name=f"ampere_sgemm_{tile}_{layout}", grid=grid, block=(256, 1, 1), ns=ns + 2200)
    if name in _NAMED:
        return Node(name=_mangled(_NAMED[name]), grid=grid, ns=ns + 900)
    kernel = "reduce_kernel" if name in _REDUCTIONS else "vectorized_elementwise_kernel"
    return Node(name=_mangled(kernel, name.strip("_").title().replace("_", "") + "Functor"), grid=grid, ns=ns)
