"""`vllm serve`, with its defaults but for the sizes."""

import re

import pytest

import graphlabel
from tests import null_device
from tests.engines.recipes import Engine, assert_repeats, commands_under, serve
from tests.engines.tiny_models import LAYER_PATHS, LAYERS, LLAMA, MISTRAL, PRODUCTS, PROJECTIONS, QWEN_MOE

VLLM = Engine(
    heading="vLLM",
    variable="VLLM_ENV",
    flags="--load-format dummy --skip-tokenizer-init --max-model-len 64 --max-num-seqs 4 --max-num-batched-tokens 64 "
    "--kv-cache-memory-bytes 16777216 --no-enable-flashinfer-autotune",
    ready="startup complete",
    # Kernels compute nothing, so the request never finishes.
    request="curl -s -m 1 http://127.0.0.1:8000/v1/completions -H 'Content-Type: application/json' "
    """-d '{"prompt": [1, 2, 3, 4, 5], "max_tokens": 5, "temperature": 0}' || true""",
    # These two compile their kernels with nvcc.
    settings={"VLLM_USE_FLASHINFER_SAMPLER": "0", "VLLM_USE_DEEP_GEMM": "0"},
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm")


def cached_models(home):
    return {
        path: path.read_bytes() for path in home.glob(".cache/vllm/torch_compile_cache/torch_aot_compile/*/*/model")
    }


def compiled_pieces(served):
    return re.search(r"collected artifacts: (\d+) entries, (\d+) artifacts", served.log).groups()


@pytest.fixture(scope="module")
def plain(home):
    served = serve(VLLM, home, "plain", MISTRAL, labels=False)
    served.cache = cached_models(home)
    return served


@pytest.fixture(scope="module")
def first_start(home, plain):
    return serve(VLLM, home, "first", MISTRAL)


@pytest.fixture(scope="module")
def second_start(home, first_start):
    (roofline,) = commands_under("Get FLOP/s and bandwidth per projection")
    return serve(VLLM, home, "second", MISTRAL, then=roofline, GRAPHLABEL_OPS="1")


@pytest.fixture(scope="module")
def llama(home):
    return serve(VLLM, home, "llama", LLAMA)


@pytest.fixture(scope="module")
def breakable(home):
    return serve(VLLM, home, "breakable", LLAMA, VLLM_USE_BREAKABLE_CUDAGRAPH="1")


@pytest.fixture(scope="module", params=["first_start", "second_start", "llama", "breakable"])
def served(request):
    return request.getfixturevalue(request.param)


def test_products_attention_and_cache_writes_are_under_their_modules(served):
    attention = [f"{layer}/self_attn/attn" for layer in LAYER_PATHS]
    assert_repeats(served.paths_of("gemm"), PRODUCTS)
    assert_repeats(served.paths_of("FlashAttnFwdSm"), attention)
    assert_repeats(served.paths_of("reshape_and_cache"), attention)
    activations = [path.removesuffix("/act") for path in served.paths_of("silu|act_and_mul")]
    assert_repeats(activations, [f"{layer}/mlp/act_fn" for layer in LAYER_PATHS])
    assert "Warning: graphlabel:" not in served.log
    assert not {"lost_events", "partial_replay", "unlabelled_graph"} & served.warnings
    assert "self_attn" in served.output


def test_the_trace_has_full_graphs_and_graphs_with_attention_between_them(served):
    attention = [kernel for kernel in served.kernels if "FlashAttnFwdSm" in kernel.name]
    assert {kernel.replayed for kernel in attention} == {True, False}
    assert all(kernel.path.startswith(("model", "logits")) for kernel in served.kernels if "triton_" in kernel.name)
    assert {re.search(r"\(batch (\d+)\)$", graph["name"])[1] for graph in served.summary["graphs"]} == {"1", "8"}


def test_a_layer_is_called_once_per_step(served):
    calls = served.calls()
    assert calls["model"] == calls["model/layers.1"] == calls["model/layers.1/self_attn"] == calls[PRODUCTS[0]]


def test_hugging_faces_rotary_function_has_its_name(llama, breakable):
    for served in (llama, breakable):
        assert not [kernel.path for kernel in served.kernels if "Func" in kernel.path]
        assert "model/layers.1/self_attn/rotary_pos_emb" in {kernel.path for kernel in served.kernels}


def test_labels_change_neither_the_pieces_nor_the_kernels(plain, first_start, second_start):
    assert compiled_pieces(first_start) == compiled_pieces(plain) == (str(LAYERS + 1), "3")
    two_steps = [index for index, kernel in enumerate(plain.kernels) if "gemm" in kernel.name][2 * len(PRODUCTS) - 1]
    without, first, second = ([kernel.name for kernel in run.kernels] for run in (plain, first_start, second_start))
    # The profiler loses its first three records, and only with graphlabel are those not the engine's.
    assert without[:two_steps] == first[3 : 3 + two_steps]
    assert first[: 3 + two_steps] == second[: 3 + two_steps]


def test_the_cache_serves_starts_with_and_without_labels(home, plain, second_start):
    assert "Directly load AOT compilation" in second_start.log
    assert len(plain.cache) == 1
    assert plain.cache.items() < cached_models(home).items()


def test_flops_per_projection(second_start):
    summary = graphlabel.summarize(second_start.trace, roofline=True, by="graph").to_dict()
    decode = max(summary["graphs"], key=lambda graph: graph["replays"])
    assert decode["name"].endswith("(batch 1)")
    rows = [row for row in summary["labels"] if row["path"][:1] == [decode["name"]]]
    for layer in LAYER_PATHS:
        for name, (inputs, outputs) in PROJECTIONS.items():
            found = [row for row in rows if "/".join(row["path"]).endswith(f"{layer}/{name}")]
            assert sum(row["flops"] for row in found) == 2 * inputs * outputs * decode["replays"]
            assert sum(row["bytes"] for row in found) == 2 * (inputs + inputs * outputs + outputs) * decode["replays"]


@pytest.fixture(scope="module")
def experts(home):
    """With an NVTX tool attached, as under Nsight Systems. graphlabel then watches all the time."""
    tool = {"NVTX_INJECTION64_PATH": str(null_device.nvtx_tool()), "NVTX_LOG": str(home / "nvtx.log")}
    # FlashInfer's kernels, which are the default, would have to be downloaded.
    return serve(VLLM, home, "experts", QWEN_MOE, flags="--moe-backend triton", **tool)


def test_a_mixture_of_experts(experts):
    assert_repeats(
        experts.paths_of("fused_moe_kernel"), [f"{layer}/mlp/experts" for layer in LAYER_PATHS for _ in "12"]
    )
    # The router and the shared expert are called from inside vLLM's op. They run on two streams, so in any order.
    shared = "mlp/experts/_shared_experts/_layer"
    assert {path.partition("layers.2/")[2] for path in experts.paths_of("gemm") if "layers.2/" in path} == {
        *("self_attn/qkv_proj", "self_attn/o_proj", "mlp/experts/gate", f"{shared}/gate"),
        *(f"{shared}/shared_experts/gate_up_proj", f"{shared}/shared_experts/down_proj"),
    }
    assert "Warning: graphlabel:" not in experts.log


def test_an_nvtx_tool_gets_module_paths_and_replays(home, experts):
    open_ranges, paths = [], set()
    for action, name in re.findall(r"^(push|pop) graphlabel ?(.*)$", (home / "nvtx.log").read_text(), re.MULTILINE):
        open_ranges = [*open_ranges, name] if action == "push" else open_ranges[:-1]
        paths.add("/".join(open_ranges))
    assert {"model/layers.2/self_attn/attn", "model/layers.2/mlp/experts/gate"} <= paths
    assert any(path.startswith("model/graphlabel replay:") for path in paths)
