"""Ops whose cost is the memory that they read and write. They count no FLOPs.

Indexing and cache ops are not here: they touch a sliver of their arguments, and which is not recorded.
"""

from __future__ import annotations

import functools
import itertools
import math

from trace_tools.analyse.roofline.formulas.tensors import (
    NotRecorded,
    Tensor,
    Work,
    dtype_argument,
    formula,
    item_size,
    optional_numbers,
    optional_tensor,
    size,
    tensor,
    tensors_in,
)
from trace_tools.model.labelmap import OpCall

#: By the number of leading arguments that may be tensors to read. One after those is `out=`.
_ELEMENTWISE = {
    1: "abs neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan tanh erf erfinv sigmoid logit"
    " relu gelu silu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus threshold floor ceil round trunc sign"
    " sgn nan_to_num bitwise_not tril triu flip roll cumsum cumprod _softmax _log_softmax",
    2: "add sub rsub mul div true_divide floor_divide remainder fmod pow atan2 maximum minimum clamp_min clamp_max"
    " bitwise_and bitwise_or bitwise_xor masked_fill _prelu_kernel gelu_backward silu_backward mish_backward"
    " sigmoid_backward tanh_backward threshold_backward leaky_relu_backward hardtanh_backward hardswish_backward"
    " softplus_backward logit_backward native_dropout_backward _softmax_backward_data _log_softmax_backward_data",
    3: "where clamp lerp addcmul addcdiv mse_loss_backward",
}
_COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor logical_not isnan isinf"


def _moves(call: OpCall, read: list[Tensor], *written: Tensor) -> Work:
    """A capture records what a call wrote. For a trace, that has to be worked out."""
    if not read:
        raise NotRecorded
    return Work(0, size(*read, *(tensors_in(call.outputs) if call.outputs else written)))


def _broadcast(tensors: list[Tensor]) -> Tensor:
    sides = itertools.zip_longest(*(reversed(each.shape) for each in tensors), fillvalue=1)
    shape = tuple(0 if 0 in side else max(side) for side in sides)[::-1]

    def rank(each: Tensor) -> tuple[bool, bool, int]:
        return "float" in (each.dtype or ""), bool(each.shape), item_size(each.dtype)

    return Tensor(shape, max(tensors, key=rank).dtype if tensors else None)


def _elementwise(arity: int, call: OpCall) -> Work:
    read = tensors_in(call.inputs[:arity])
    is_in_place = call.op.partition(".")[0].endswith("_")
    return _moves(call, read, tensor(call, 0) if is_in_place else _broadcast(read))


for _arity, _ops in _ELEMENTWISE.items():
    formula(" ".join(f"{op} {op}_" for op in _ops.split()))(functools.partial(_elementwise, _arity))


@formula(_COMPARISONS)
def comparison(call: OpCall) -> Work:
    read = tensors_in(call.inputs[: 1 if "_not" in call.op else 2])
    return _moves(call, read, _broadcast(read)._replace(dtype="bool"))


@formula("native_dropout")
def dropout(call: OpCall) -> Work:
    source = tensor(call, 0)
    return _moves(call, [source], Tensor(source.shape, source.dtype), Tensor(source.shape, "bool"))


@formula("copy_")
def copy(call: OpCall) -> Work:
    return Work(0, size(tensor(call, 0), tensor(call, 1)))


@formula("fill_ zero_ normal_ uniform_ bernoulli_ exponential_ random_")
def fill(call: OpCall) -> Work:
    return Work(0, size(tensor(call, 0)))


@formula("cat _cat")
def concatenate(call: OpCall) -> Work:
    """A trace gives no dtypes for a list of tensors. A capture does."""
    parts = tensors_in(call.inputs[:1])
    return _moves(call, parts, *(Tensor(part.shape, part.dtype) for part in parts))


def _reduce(call: OpCall, dimensions: list[int] | None, *dtypes: str | None) -> Work:
    """One result for each of `dtypes`, where None is the input's."""
    source = tensor(call, 0)
    reduced = {dimension % max(len(source.shape), 1) for dimension in dimensions or range(len(source.shape))}
    kept = tuple(length for dimension, length in enumerate(source.shape) if dimension not in reduced)
    return _moves(call, [source], *(Tensor(kept, dtype or source.dtype) for dtype in dtypes))


@formula("sum nansum mean amax amin var std")
def reduction(call: OpCall) -> Work:
    """Where the dimensions were not recorded, the result is taken to be small beside the input."""
    is_list = len(call.inputs) > 1 and (call.inputs[1].value or "").startswith("[")
    return _reduce(call, optional_numbers(call, 1) if is_list else None, dtype_argument(call, 3))


@formula("linalg_vector_norm")
def vector_norm(call: OpCall) -> Work:
    return _reduce(call, optional_numbers(call, 2), None)


@formula("argmax argmin")
def place_of_extreme(call: OpCall) -> Work:
    return _reduce(call, optional_numbers(call, 1), "int64")


@formula("max min")
def extreme(call: OpCall) -> Work:
    if optional_tensor(call, 1):
        return _elementwise(2, call)
    dimension = optional_numbers(call, 1)
    return _reduce(call, dimension, None, "int64") if dimension else _reduce(call, None, None)


@formula("any all")
def logical_reduction(call: OpCall) -> Work:
    return _reduce(call, optional_numbers(call, 1), "bool")


@formula(
    "native_layer_norm _fused_rms_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm"
    " _native_batch_norm_legit _native_batch_norm_legit_no_training _batch_norm_with_update"
)
def norm(call: OpCall) -> Work:
    """The statistics that it saves are left out, as a trace does not show them."""
    source = tensor(call, 0)
    return Work(0, size(*tensors_in(call.inputs), Tensor(source.shape, source.dtype)))


@formula(
    "native_layer_norm_backward _fused_rms_norm_backward native_group_norm_backward native_batch_norm_backward"
    " cudnn_batch_norm_backward miopen_batch_norm_backward batch_norm_backward"
)
def norm_backward(call: OpCall) -> Work:
    source = tensor(call, 1)
    return Work(0, size(*tensors_in(call.inputs), Tensor(source.shape, source.dtype)))


@formula("embedding")
def embedding(call: OpCall) -> Work:
    table, indices = tensor(call, 0, dimensions=2), tensor(call, 1)
    rows = Tensor((math.prod(indices.shape), table.shape[1]), table.dtype)
    return Work(0, size(indices, rows, rows))


@formula(
    "_C::rms_norm _C::silu_and_mul _C::mul_and_silu _C::gelu_and_mul _C::gelu_tanh_and_mul _C::swigluoai_and_mul"
    " _C::rms_norm_static_fp8_quant _C::static_scaled_fp8_quant _C::dynamic_per_token_scaled_fp8_quant"
    " sgl_kernel::rmsnorm sgl_kernel::gemma_rmsnorm sgl_kernel::silu_and_mul sgl_kernel::gelu_and_mul"
    " sgl_kernel::gelu_tanh_and_mul aiter::rmsnorm aiter::add_rmsnorm aiter::silu_and_mul inductor::fused"
)
def each_tensor_once(call: OpCall) -> Work:
    """The engines' ops are handed their outputs, and so are Inductor's kernels in a trace."""
    if not (found := tensors_in(call.inputs + ((call.outputs or ()) if call.op == "inductor::fused" else ()))):
        raise NotRecorded
    return Work(0, size(*found))


@formula("_C::fused_add_rms_norm sgl_kernel::fused_add_rmsnorm sgl_kernel::gemma_fused_add_rmsnorm")
def add_and_norm_in_place(call: OpCall) -> Work:
    return Work(0, 2 * size(tensor(call, 0), tensor(call, 1)) + size(tensor(call, 2)))


@formula("_C::rotary_embedding sgl_kernel::rotary_embedding")
def rotary_embedding(call: OpCall) -> Work:
    """It turns queries and keys in place, by one row of its table for each position."""
    positions, table = tensor(call, 0), tensor(call, 4, dimensions=2)
    rows = Tensor((positions.elements, table.shape[1]), table.dtype)
    return Work(0, size(positions, rows) + 2 * size(tensor(call, 1), optional_tensor(call, 2)))
