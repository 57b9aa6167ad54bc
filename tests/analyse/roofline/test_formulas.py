"""FLOPs and bytes of single calls, worked out on paper. A bf16 element is 2 bytes."""

import pytest

from tests.analyse.roofline.calls import T, kernel, op, total

FP8, F32, N = "c10::Float8_e4m3fn", "float", None
Q, KV = T(2, 8, 16, 4), T(2, 2, 16, 4)
IMAGE, FILTERS, FEATURES = T(2, 6, 9, 9), T(8, 3, 3, 3), T(2, 8, 5, 5)
GROUPED = ([2, 2], [1, 1], [1, 1], False, [0, 0], 2)
FLASH_BACKWARD = ("_scaled_dot_product_flash_attention_backward", Q, Q, KV, KV, Q, N, N, N, 16, 16, 0.0)

CALLS = {
    "mm": (("mm", T(3, 5), T(5, 7)), 2 * 3 * 5 * 7, 2 * (15 + 35 + 21)),
    "bias is bytes only": (("addmm", T(7), T(3, 5), T(5, 7), 1, 1), 210, 2 * (7 + 15 + 35 + 21)),
    "bmm": (("bmm", T(4, 3, 5), T(4, 5, 7)), 4 * 210, 8 * 71),
    "baddbmm": (("baddbmm", T(4, 3, 7), T(4, 3, 5), T(4, 5, 7), 1, 1), 840, 8 * (71 + 21)),
    "mv": (("mv", T(3, 5), T(5)), 30, 2 * (15 + 5 + 3)),
    "scaled": (
        ("_scaled_mm", T(3, 5, dtype=FP8), T(5, 7, dtype=FP8), T(dtype=F32), T(dtype=F32), N, N, 15, False),
        210,
        15 + 35 + 4 + 4 + 2 * 21,
    ),
    "grouped": (("_grouped_mm", T(6, 5), T(4, 5, 7), T(4, dtype="int")), 2 * 6 * 5 * 7, 2 * (30 + 140 + 42) + 16),
    "grouped gradient": (("_grouped_mm", T(5, 6), T(6, 7), T(4, dtype="int")), 420, 2 * (30 + 42 + 140) + 16),
    # 400 outputs, each over 3 channels of 3 by 3
    "convolution": (("convolution", IMAGE, FILTERS, N, *GROUPED), 2 * 400 * 27, 2 * (972 + 216 + 400)),
    "cudnn's order": (("cudnn_convolution", IMAGE, FILTERS, [1, 1], [2, 2], [1, 1], 2), 21600, 2 * 1588),
    "dilated 1d": (("convolution", T(1, 2, 10), T(3, 2, 3), T(3), [1], [0], [2], False, [0], 1), 2 * 18 * 6, 2 * 59),
    "transposed": (("convolution", FEATURES, FILTERS, N, *GROUPED[:3], True, [0, 0], 2), 21600, 2 * 1588),
    "both gradients": (
        ("convolution_backward", FEATURES, IMAGE, FILTERS, N, *GROUPED, [True, True, False]),
        2 * 21600,
        2 * (400 + 2 * 972 + 2 * 216),
    ),
    "weight's gradient": (
        ("convolution_backward", FEATURES, IMAGE, FILTERS, N, *GROUPED, [False, True, True]),
        21600,
        2 * (1588 + 8),
    ),
    # 16 heads in all, each with two products of 16 by 16 by 4. Grouped queries lower only the bytes.
    "attention": (("_scaled_dot_product_flash_attention", Q, KV, KV, 0.0, False), 16 * 2 * 2048, 2 * 2560),
    "flex": (("triton_tem_fused_flex_attention_0", Q, KV, KV, T(1, 1, 1, 1, dtype="int")), 16 * 2 * 2048, 2 * 2560),
    "flex's backward": (
        ("triton_tem_fused_flex_attention_backward_1", Q, KV, KV, Q, T(1, 1, 1, 1, dtype="int")),
        16 * 5 * 2048,
        4 * 2560,
    ),
    "causal": (("_scaled_dot_product_flash_attention", Q, KV, KV, 0.0, True), 16 * 2048, 2 * 2560),
    "one query": (("_scaled_dot_product_cudnn_attention", T(2, 8, 1, 4), KV, KV, N, False, 0.0, True), 4096, 2 * 640),
    "length first": (("_flash_attention_forward", *[T(2, 16, 8, 4)] * 3, N, N, 16, 16, 0.0, True), 32768, 2 * 4096),
    "window": (
        ("_flash_attention_forward", *[T(2, 16, 8, 4)] * 3, N, N, 16, 16, 0.0, True, False, N, 8, 0),
        32768 * 3 // 4,
        2 * 4096,
    ),
    "attention's backward": ((*FLASH_BACKWARD, False), 16 * 5 * 2048, 4 * 2560),
    "causal backward": ((*FLASH_BACKWARD, True), 8 * 5 * 2048, 4 * 2560),
    "broadcast": (("add", T(4, 1), T(3, dtype=F32), 1), 0, 8 + 12 + 48),
    "out=": (("add", T(4), T(4), 1, T(4)), 0, 24),
    "in place": (("mul_", T(4), T(4, dtype=F32)), 0, 8 + 16 + 8),
    "python's number": (("mul", T(4), T(dtype="double")), 0, 16),
    "stride 0": (("relu", T(10, 7, strides=[1, 0])), 0, 20 + 140),
    "comparison": (("gt", T(6), 0), 0, 12 + 6),
    "copy": (("copy_", T(6), T(6, dtype=F32), False), 0, 12 + 24),
    "fill": (("fill_", T(6), 0), 0, 12),
    "sum": (("sum", T(4, 6), [-1], True, N), 0, 48 + 8),
    "argmax": (("argmax", T(4, 6), 1, False), 0, 48 + 32),
    "norm": (("native_layer_norm", T(4, 6), [6], T(6), T(6), 1e-5), 0, 2 * (24 + 6 + 6 + 24)),
    "embedding": (("embedding", T(1000, 6), T(4, dtype="long int")), 0, 32 + 2 * 48),
    "an engine's op": (("_C::silu_and_mul", T(4, 3), T(4, 6)), 0, 24 + 48),
    "rotary": (("_C::rotary_embedding", T(4, dtype="long int"), T(4, 6), T(4, 2), 2, T(999, 2), True), 0, 48 + 128),
    "triton": (("triton_poi_fused_add_0", T(4), T(4), T(4, dtype=F32), 4), 0, 32),
}

OPAQUE = {
    "paged attention": ("vllm::unified_attention_with_output", Q, KV, KV, Q),
    "experts": ("vllm::moe_forward", T(4, 6), T(4, 8)),
    "a cache": ("_C_cache_ops::reshape_and_cache_flash", KV, KV, T(9999, 16, 2, 4), T(9999, 16, 2, 4)),
    "indexing": ("index", T(9999, 6), N),
    "a lookup in triton": ("triton_poi_fused_embedding_0", T(4, dtype="long int"), T(9999, 6), T(4, 6), 24),
    "packed sequences": ("_flash_attention_forward", Q, KV, KV, T(3, dtype="int"), T(3, dtype="int"), 9, 9, 0.0, True),
    "no stride recorded": ("convolution", IMAGE, FILTERS, N, N, N, N, N, N, N),
    "shapes that do not fit": ("mm", T(3, 5), T(6, 7)),
    "a stride of 0": ("convolution", IMAGE, FILTERS, N, [0, 0], *GROUPED[1:]),
    "too large to be true": ("mm", T(10**9, 10**9), T(10**9, 10**9)),
}


@pytest.mark.parametrize(("call", "flops", "moved"), CALLS.values(), ids=CALLS)
def test_on_paper(tmp_path, call, flops, moved):
    row = total(tmp_path, [op(*call), *kernel()])
    assert (row["flops"], row["bytes"], row["modelled_ns"]) == (flops, moved, 10_000)


@pytest.mark.parametrize("call", OPAQUE.values(), ids=OPAQUE)
def test_nothing_is_guessed(tmp_path, call):
    row = total(tmp_path, [op(*call), *kernel()])
    assert (row["flops"], row["bytes"], row["modelled_ns"]) == (0, 0, 0)


def test_flex_attention_under_a_block_mask_has_no_formula(tmp_path):
    call = op("triton_tem_fused_flex_attention_0", Q, KV, KV, T(1, 1, 4, 4, dtype="int"))
    assert total(tmp_path, [call, *kernel()])["modelled_ns"] == 0
