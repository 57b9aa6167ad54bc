"""Matrix products. A multiply-add is 2 FLOPs, and a bias is none. Their backward is products again."""

from __future__ import annotations

import math

from trace_tools.analyse.roofline.formulas.tensors import (
    NotRecorded,
    Tensor,
    Work,
    dtype_argument,
    formula,
    optional_tensor,
    short_dtype,
    size,
    tensor,
    tensors_in,
)
from trace_tools.model.labelmap import OpCall


def _product(a: Tensor, b: Tensor, *also_read: Tensor | None, out_dtype: str | None = None) -> Work:
    """`a` is [..., M, K] or [K], and `b` is [..., K, N] or [K]."""
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-1 - len(columns)]:
        raise NotRecorded
    out = Tensor(a.shape[:-1] + columns, out_dtype or a.dtype)
    return Work(2 * out.elements * _depth(a), size(a, b, out, *also_read), short_dtype(a.dtype), f"{a} @ {b}")


def _depth(a: Tensor) -> int:
    return a.shape[-1] * (2 if short_dtype(a.dtype) == "fp4" else 1)


@formula("mm bmm mv dot vdot")
def product(call: OpCall) -> Work:
    return _product(tensor(call, 0), tensor(call, 1), out_dtype=dtype_argument(call, 2))


@formula("addmm addmm_ _addmm_activation baddbmm baddbmm_ addmv addmv_")
def product_with_bias(call: OpCall) -> Work:
    return _product(tensor(call, 1), tensor(call, 2), optional_tensor(call, 0))


@formula("addbmm addbmm_")
def summed_products(call: OpCall) -> Work:
    a, b = tensor(call, 1, dimensions=3), tensor(call, 2, dimensions=3)
    out = Tensor((a.shape[1], b.shape[2]), a.dtype)
    return _product(a, b)._replace(bytes=size(a, b, out, optional_tensor(call, 0)))


@formula("_int_mm")
def integer_product(call: OpCall) -> Work:
    return _product(tensor(call, 0), tensor(call, 1), out_dtype="int32")


@formula("_scaled_mm")
def scaled_product(call: OpCall) -> Work:
    return _product(tensor(call, 0), tensor(call, 1), *tensors_in(call.inputs[2:6]), out_dtype=dtype_argument(call, 6))


@formula("_scaled_mm_v2")
def scaled_product_v2(call: OpCall) -> Work:
    return _product(tensor(call, 0), tensor(call, 1), *tensors_in(call.inputs[2:9]), out_dtype=dtype_argument(call, 9))


@formula("_C::cutlass_scaled_mm _C::cutlass_scaled_mm_azp")
def vllm_scaled_product(call: OpCall) -> Work:
    return _product(tensor(call, 1), tensor(call, 2), *tensors_in(call.inputs[3:]), out_dtype=tensor(call, 0).dtype)


@formula("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def grouped_product(call: OpCall) -> Work:
    """Offsets cut a side of two dimensions into groups. Their values are not recorded, so every row counts as used."""
    a, b, others = tensor(call, 0), tensor(call, 1), tensors_in(call.inputs[2:])
    if {len(a.shape), len(b.shape)} - {2, 3}:
        raise NotRecorded
    rows, columns = a.shape[-2], b.shape[-1]
    batch = a.shape[:1] if len(a.shape) == len(b.shape) == 3 else ()
    # Where both sides have two dimensions, as for a weight's gradient, each group sums its own part of K.
    offsets = [each.shape for each in others if each.dtype == "int32" and len(a.shape) == len(b.shape) == 2]
    out = Tensor(
        (*batch, *(offsets[0] if offsets else ()), rows, columns), "bfloat16" if "scaled" in call.op else a.dtype
    )
    flops = 2 * math.prod(batch) * rows * columns * _depth(a)
    return Work(flops, size(a, b, out, *others), short_dtype(a.dtype), f"{a} @ {b}")
