"""`sglang serve`, with its defaults but for the sizes, and for its norms and activations."""

import functools
import re
from pathlib import Path

import pytest

import graphlabel
from tests.engines.recipes import Engine, assert_repeats, serve
from tests.engines.tiny_models import LAYER_PATHS, LLAMA, PRODUCTS, PROJECTIONS

SGLANG = Engine(
    heading="SGLang",
    variable="SGLANG_ENV",
    flags="--load-format dummy --skip-tokenizer-init --context-length 64 --max-total-tokens 512 --skip-server-warmup "
    "--max-running-requests 2 --chunked-prefill-size 8 --cuda-graph-bs-decode 1 --cuda-graph-bs-prefill 8",
    ready="ready to roll",
    request="curl -s http://127.0.0.1:30000/generate -H 'Content-Type: application/json' "
    """-d '{"input_ids": [1, 2, 3, 4, 5], "sampling_params": {"max_new_tokens": 4, "temperature": 0}}'""",
    settings={
        # Its usual norms are written in CuTe DSL, which has a CUDA runtime of its own, linked statically. The null
        # device cannot stand in for that one.
        "SGLANG_FORCE_FUSED_OP_BACKEND": "torch",
        "SGLANG_ENABLE_JIT_DEEPGEMM": "0",
    },
)


def cuda_toolkit(folder):
    """SGLang compiles a few kernels with nvcc. Its wheels have all that this needs, under other names."""
    (wheels,) = SGLANG.environment.glob("lib/*/site-packages/nvidia/cu13")
    (folder / "lib64").mkdir(parents=True)
    links = {"bin": "bin", "include": "include", "nvvm": "nvvm", "lib64/libcudart.so": "lib/libcudart.so.13"}
    for name, target in links.items():
        (folder / name).symlink_to(wheels / target)
    return str(folder)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    home = tmp_path_factory.mktemp("sglang")
    return functools.partial(serve, SGLANG, home, GRAPHLABEL_OPS="1", CUDA_HOME=cuda_toolkit(home / "cuda"))


@pytest.fixture(scope="module", params=["default", "deduplicated"])
def served(request, start):
    if request.param == "default":
        return start("default", LLAMA)
    path = [Path(__file__).with_name("runtime_bindings")]
    served = start("deduplicated", LLAMA, path=path, SGLANG_ENABLE_CUDA_GRAPH_DEDUP="1")
    graphs, executables = map(int, re.search(r"captured (\d+) CUDA graphs, deduped to (\d+)", served.log).groups())
    assert executables < graphs  # The layers share one, so only our markers can tell them apart.
    return served


def test_products_and_attention_are_under_their_modules(served):
    assert_repeats(served.paths_of("gemm"), PRODUCTS)
    assert_repeats(served.paths_of("FlashAttnFwdSm"), [f"{layer}/self_attn/attn" for layer in LAYER_PATHS])
    assert "Warning: graphlabel:" not in served.log
    assert not {"lost_events", "partial_replay", "unlabelled_graph"} & served.warnings
    assert "self_attn" in served.output


def test_the_trace_has_full_graphs_and_graphs_with_attention_between_them(served):
    attention = [kernel for kernel in served.kernels if "FlashAttnFwdSm" in kernel.name]
    assert {kernel.replayed for kernel in attention} == {True, False}
    assert {re.search(r"\(batch (\d+)\)$", graph["name"])[1] for graph in served.summary["graphs"]} == {"1", "8"}


def test_a_layer_is_called_once_per_step(served):
    calls = served.calls()
    assert calls["model/layers.1"] == calls["model/layers.1/self_attn"] == calls[PRODUCTS[0]] == 4


def test_flops_per_projection(served):
    rows = graphlabel.summarize(served.trace, roofline=True).to_dict()["labels"]
    tokens = 8 + 3  # The prompt is padded to its graph's size.
    for name, (inputs, outputs) in PROJECTIONS.items():
        found = [row for row in rows if "/".join(row["path"]).endswith(f"model/layers.2/{name}")]
        assert sum(row["flops"] for row in found) == 2 * tokens * inputs * outputs
