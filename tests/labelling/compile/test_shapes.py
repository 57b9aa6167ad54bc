"""`ops=True` in compiled code."""

import pytest
import torch
import transformers
from torch import nn

import graphlabel
from tests import null_device
from tests.labelling.compile.models import Attention, activations, in_order
from tests.labelling.support import saved, scope_path, warm_up

pytestmark = null_device.required()


def captured_calls(step):
    """The path, the op, and the shapes of the inputs and outputs of each kernel."""
    warm_up(step, 1)
    with graphlabel.capture(name="step", ops=True) as _graph:
        step()
    graph = saved("step")
    calls = [(scope_path(graph, node.scope), graph.calls[node.call]) for node in graph.nodes if node.kind == "kernel"]
    return [
        (path, call.op, [(each.shape, each.dtype) for each in call.inputs], [each.shape for each in call.outputs or ()])
        for path, call in calls
    ]


@torch.no_grad()
def test_a_fused_kernel_has_what_it_reads_and_writes_at_the_captured_size():
    model = torch.compile(in_order(embed=nn.Embedding(1000, 64), act=nn.Tanh()).half(), dynamic=True)
    for tokens in (8, 24):
        ids = torch.zeros(tokens, dtype=torch.long, device="cuda")
        ((path, op, inputs, outputs),) = captured_calls(lambda ids=ids: model(ids))
        assert (path, op, outputs) == ("", "inductor::fused", [(tokens, 64)])
        # Only the rows that are looked up count, and the embeddings never leave the registers.
        assert sorted(inputs) == [((tokens,), "int64"), ((tokens * 64,), "float16")]


@torch.no_grad()
def test_a_product_that_inductor_wrote_itself_is_a_product():
    options = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 1}
    model = torch.compile(in_order(project=nn.Linear(64, 128, bias=False)).half(), options=options)
    x = torch.zeros(32, 64, dtype=torch.half, device="cuda")
    assert captured_calls(lambda: model(x)) == [
        ("project", "aten::mm", [((32, 64), "float16"), ((64, 128), "float16")], [])
    ]


@torch.no_grad()
def test_so_is_one_that_it_wrote_as_a_sum():
    options = {"coordinate_descent_tuning": True}
    model = torch.compile(in_order(project=nn.Linear(64, 128, bias=False)).half(), options=options)
    x = torch.zeros(1, 64, dtype=torch.half, device="cuda")
    assert captured_calls(lambda: model(x)) == [
        ("project", "aten::mm", [((1, 64), "float16"), ((64, 128), "float16")], [])
    ]


@torch.no_grad()
def test_a_kernel_that_reads_a_buffer_which_an_op_has_written():
    model = torch.compile(in_order(attn=Attention(), act=nn.Tanh()))
    x = activations()
    assert captured_calls(lambda: model(x))[-1] == ("act", "inductor::fused", [((8, 64), "float32")], [(8, 64)])


@torch.no_grad()
def test_what_stays_inside_a_kernel_is_not_written():
    model, x = torch.compile(in_order(norm=nn.LayerNorm(64, elementwise_affine=False))), activations()
    assert captured_calls(lambda: model(x)) == [("norm", "inductor::fused", [((8, 64), "float32")], [(8, 64)])]


@pytest.mark.parametrize("way", ["eager", "captured", "compiled"])
@torch.no_grad()
def test_a_hugging_face_model_has_the_same_flops_per_linear(way, tmp_path):
    sizes = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, use_cache=False)
    model, tokens = transformers.LlamaForCausalLM(config).cuda().bfloat16().eval(), 16
    ids = torch.zeros(1, tokens, dtype=torch.long, device="cuda")
    run = torch.compile(model) if way == "compiled" else model

    warm_up(lambda: run(ids), 1)
    if way != "eager":
        with graphlabel.capture(ops=True) as graph:
            run(ids)
    with torch.profiler.profile(record_shapes=way == "eager") as profiler:
        run(ids) if way == "eager" else graph.replay()
    profiler.export_chrome_trace(trace := str(tmp_path / "trace.json"))

    rows = graphlabel.summarize(trace, roofline=True).to_dict()["labels"]
    flops = {".".join(row["path"]): row["flops"] for row in rows}
    linears = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    assert len(linears) == 15
    assert {name: flops.get(name) for name in linears} == {
        name: 2 * tokens * linear.in_features * linear.out_features for name, linear in linears.items()
    }
