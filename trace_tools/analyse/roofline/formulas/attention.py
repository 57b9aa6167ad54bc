"""Attention over whole sequences. Paged and variable-length attention have no formula: their lengths are not recorded.

The forward is two products per head, Q·Kᵀ and P·V. The backward is five, as it works out Q·Kᵀ again.
"""

from __future__ import annotations

from typing import NamedTuple

from trace_tools.analyse.roofline.formulas.tensors import (
    NotRecorded,
    Tensor,
    Work,
    flag,
    formula,
    optional_numbers,
    optional_tensor,
    short_dtype,
    size,
    tensor,
    tensors_in,
)
from trace_tools.model.labelmap import OpCall


class Schema(NamedTuple):
    """Where an op has its arguments. A backward op has the gradient first, and then q, k and v."""

    causal: int
    #: Whether tensors are [batch, heads, length, size], and not [batch, length, heads, size].
    heads_first: bool = True
    #: The offsets of sequences that are packed together.
    offsets: int | None = None
    #: How far back a sliding window reaches.
    window: int | None = None
    bias: int | None = None


SCHEMAS = {
    "aten::_scaled_dot_product_flash_attention": Schema(causal=4),
    "aten::_scaled_dot_product_efficient_attention": Schema(causal=6, bias=3),
    "aten::_scaled_dot_product_cudnn_attention": Schema(causal=6, bias=3),
    "aten::_scaled_dot_product_fused_attention_overrideable": Schema(causal=5, bias=3),
    "aten::_flash_attention_forward": Schema(causal=8, heads_first=False, offsets=3, window=11),
    "aten::_efficient_attention_forward": Schema(causal=9, heads_first=False, offsets=4, window=13, bias=3),
    "flash_attn::_flash_attn_forward": Schema(causal=5, heads_first=False, window=6),
    "aten::_scaled_dot_product_flash_attention_backward": Schema(causal=11),
    "aten::_scaled_dot_product_efficient_attention_backward": Schema(causal=11, bias=4),
    "aten::_scaled_dot_product_cudnn_attention_backward": Schema(causal=14, bias=8),
    "aten::_scaled_dot_product_fused_attention_overrideable_backward": Schema(causal=13, bias=4),
    "aten::_flash_attention_backward": Schema(causal=11, heads_first=False, offsets=6, window=15),
    "aten::_efficient_attention_backward": Schema(causal=14, heads_first=False, offsets=6, window=18, bias=4),
    "flash_attn::_flash_attn_backward": Schema(causal=11, heads_first=False, window=12),
}


@formula(" ".join(SCHEMAS))
def attention(call: OpCall) -> Work:
    op = call.op.partition(".")[0]
    schema, is_backward = SCHEMAS[op], op.endswith("backward")
    q, k, v = (tensor(call, position + is_backward, dimensions=4) for position in range(3))
    if schema.offsets and optional_tensor(call, schema.offsets):
        raise NotRecorded
    length, heads = (2, 1) if schema.heads_first else (1, 2)
    # Being causal changes the count only of a square, so an older trace that lacks the flag gives the others.
    needs_flag = q.shape[length] == k.shape[length] or schema.window or optional_numbers(call, schema.causal)
    is_causal = bool(needs_flag) and flag(call, schema.causal)
    window = optional_numbers(call, schema.window) if schema.window else None
    twice_the_pairs = _twice_the_pairs(q.shape[length], k.shape[length], is_causal, window[0] if window else -1)
    work = _work(q, k, v, q.shape[heads], twice_the_pairs, is_backward)
    bias = size(optional_tensor(call, schema.bias) if schema.bias else None)
    return work._replace(bytes=work.bytes + bias, shapes=work.shapes + (" causal" if is_causal else ""))


def flex_attention(call: OpCall) -> Work:
    """The kernel that Inductor makes of `flex_attention` or its backward. Its first arguments are q, k and v.

    Its first four-dimensional table of integers lists the blocks that each query looks at. With one block, that is all
    of them. With more, the mask skips some, and no trace records which.
    """
    q, k, v = (tensor(call, position, dimensions=4) for position in range(3))
    blocks = next((each for each in tensors_in(call.inputs) if each.dtype == "int32" and len(each.shape) == 4), None)
    if blocks is None or blocks.shape[2:] != (1, 1):
        raise NotRecorded
    return _work(q, k, v, q.shape[1], 2 * q.shape[2] * k.shape[2], is_backward="attention_backward" in call.op)


def _work(q: Tensor, k: Tensor, v: Tensor, heads: int, twice_the_pairs: int, is_backward: bool) -> Work:
    key_size, value_size = q.shape[3], v.shape[3]
    per_pair = 3 * key_size + 2 * value_size if is_backward else key_size + value_size
    out = Tensor((*q.shape[:3], value_size), q.dtype)
    # The backward reads all that the forward read and wrote, and reads or writes a gradient for each.
    moved = size(q, k, v, out) * (1 + is_backward)
    shapes = f"q {q} k {k}" + (f" v {v}" if v.shape != k.shape else "")
    return Work(q.shape[0] * heads * twice_the_pairs * per_pair, moved, short_dtype(q.dtype), shapes)


def _twice_the_pairs(queries: int, keys: int, is_causal: bool, window: int) -> int:
    """Of a query and a key that it looks at. A causal square counts as half, less the corner outside the window."""
    is_half = is_causal and queries == keys
    if 0 < window < keys:
        if not is_half:
            raise NotRecorded
        return keys**2 - (keys - window) ** 2
    return queries * keys * (1 if is_half else 2)
