"""The formulas against torch: its schemas, what its profiler records, and its own counter."""

import json

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import graphlabel
from tests import null_device
from tests.support import rows_by_path
from trace_tools.analyse.roofline.formulas.attention import SCHEMAS
from trace_tools.analyse.roofline.formulas.tensors import FORMULAS
from trace_tools.api import summarize

pytestmark = null_device.required()
BF16 = {"device": "cuda", "dtype": torch.bfloat16}


def ours_and_torchs(tmp_path, step):
    with FlopCounterMode(display=False) as counter:
        step()
    with torch.profiler.profile(record_shapes=True) as profile:
        step()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    assert "simulated" in json.loads((tmp_path / "trace.json").read_text())
    return rows_by_path(summarize(tmp_path / "trace.json", roofline=True))[()]["flops"], counter.get_total_flops()


@pytest.mark.parametrize("input_needs_gradient", [True, False])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: torch.nn.Linear(24, 40), (2, 3, 24)),
        (lambda: torch.nn.Conv1d(8, 16, 5, dilation=2), (2, 8, 40)),
        (lambda: torch.nn.Conv2d(8, 16, (3, 5), stride=2, padding=1), (2, 8, 17, 20)),
        (lambda: torch.nn.Conv3d(4, 8, 3, bias=False), (1, 4, 6, 7, 8)),
        (lambda: torch.nn.ConvTranspose2d(8, 16, 3, stride=2, output_padding=1), (2, 8, 5, 6)),
    ],
    ids=["linear", "conv1d", "conv2d", "conv3d", "transposed"],
)
def test_a_layer_forward_and_backward(tmp_path, make, shape, input_needs_gradient):
    layer, x = make().to(**BF16), torch.empty(shape, **BF16, requires_grad=input_needs_gradient)
    ours, torchs = ours_and_torchs(tmp_path, lambda: layer(x).sum().backward())
    assert ours == torchs > 0


def test_a_grouped_convolution_costs_three_forwards(tmp_path):
    """Some versions of torch's counter multiply the weight's gradient by the number of groups."""
    layer, x = torch.nn.Conv2d(8, 16, 3, groups=4).to(**BF16), torch.empty(2, 8, 9, 9, **BF16, requires_grad=True)
    _, forward = ours_and_torchs(tmp_path, lambda: layer(x))
    assert ours_and_torchs(tmp_path, lambda: layer(x).sum().backward())[0] == 3 * forward


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION], ids=str)
def test_attention_forward_and_backward(tmp_path, backend, causal):
    q, k, v = (torch.empty(2, 4, 128, 64, **BF16, requires_grad=True) for _ in range(3))
    with sdpa_kernel(backend):
        attend = torch.nn.functional.scaled_dot_product_attention
        ours, torchs = ours_and_torchs(tmp_path, lambda: attend(q, k, v, is_causal=causal).sum().backward())
    assert ours * (2 if causal else 1) == torchs > 0


@pytest.mark.parametrize("op", [op for op in SCHEMAS if op.startswith("aten::")])
def test_attentions_arguments_are_where_torch_has_them(op):
    names = [argument.name for argument in getattr(torch.ops.aten, op[6:]).default._schema.arguments]
    schema = SCHEMAS[op]
    assert names[op.endswith("backward") :][:3] == ["query", "key", "value"]
    assert names[schema.causal] in ("is_causal", "custom_mask_type")
    for position, word in ((schema.offsets, "_q"), (schema.window, "window_size"), (schema.bias, "bias")):
        assert position is None or word in names[position]


@pytest.mark.skipif(torch.__version__ < "2.14", reason="an older torch lacks some of the ops")
def test_every_aten_op_with_a_formula_exists():
    """In-place forms are registered whether torch has them or not. Some ops are only in the traces of older torch."""
    convolutions = ("cudnn_convolution", "miopen_convolution")
    older = {"_cat", *(f"{op}_backward_{part}" for op in convolutions for part in ("input", "weight"))}
    names = [op[6:] for op in FORMULAS if op.startswith("aten::") and not op.endswith("_")]
    assert {name for name in names if not hasattr(torch.ops.aten, name)} == older


def test_a_capture_gives_its_replays_what_the_eager_code_has(tmp_path):
    layer, x = torch.nn.Conv2d(8, 16, 3).to(**BF16), torch.empty(2, 8, 9, 9, **BF16)

    def step():
        with graphlabel.label("conv"):
            y = layer(x)
        with graphlabel.label("custom", flops=1234, bytes=56):
            return y @ y

    step()
    graph = torch.cuda.CUDAGraph()
    with graphlabel.capture(graph, ops=True):
        step()
    with graphlabel.profile(tmp_path / "trace.json", record_shapes=True):
        step()
        graph.replay()
        graph.replay()
    rows = rows_by_path(summarize(tmp_path / "trace.json", roofline=True))
    assert rows["conv",]["flops"] == 3 * 2 * (2 * 16 * 7 * 7) * (8 * 3 * 3)
    assert (rows["custom",]["flops"], rows["custom",]["bytes"]) == (3 * 1234, 3 * 56)
