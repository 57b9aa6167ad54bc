"""An unmodified Hugging Face Llama under `install()`: eager, captured and compiled."""

import collections
import re

import pytest
import torch

import graphlabel
from tests.gpu.support import assert_same_counts
from tests.labelling.support import column, in_fresh_process, paths, phase, profiled, saved_graphs, warm_up

MATMUL = re.compile("gemm|gemv|nvjet|cutlass|xmma", re.IGNORECASE)


def llama(device="cuda"):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=64, num_hidden_layers=2, use_cache=False, **sizes))
    return model.to(device).train(), torch.randint(64, (2, 8)).to(device)


def training_step(model, tokens):
    def step():
        for parameter in model.parameters():
            parameter.grad = None
        logits = model(tokens).logits
        logits.square().mean().backward()
        return logits.detach()

    return step


def captured(step):
    warm_up(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


def linears(model):
    return [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]


def matmuls():
    """How many matmul nodes the latest graph has, by dotted path and phase."""
    graph = saved_graphs()[-1]
    rows = zip(graph.nodes, paths(graph), strict=True)
    found = (f"{path.replace('/', '.')} {phase(graph, node)}" for node, path in rows if MATMUL.search(node.name or ""))
    return collections.Counter(found)


def check_linears(names, counts, recomputed=()):
    """A Linear takes one matmul forward and two backward; a library may split each in two kernels."""
    assert len(names) == 15
    for name in names:
        assert 1 <= counts[f"{name} forward"] <= 2, name
        assert 2 <= counts[f"{name} backward"] <= (6 if name in recomputed else 4), name
    others = {key.split()[0] for key in counts} - set(names)
    assert all(name.endswith(("self_attn", "rotary_emb")) for name in others), others


def outside_attention(counts):
    """transformers builds its mask differently while capturing, in the module `model` and for attention."""
    return {path: count for path, count in counts.items() if not re.fullmatch("model|.*self_attn", path)}


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}], ids=str)
def test_every_linear_has_its_matmuls_and_eager_agrees(checkpointing):
    graphlabel.install()
    model, tokens = llama()
    if checkpointing:
        model.gradient_checkpointing_enable({**checkpointing, "preserve_rng_state": False})
    step = training_step(model, tokens)
    graph, _ = captured(step)
    check_linears(linears(model), matmuls(), linears(model) if checkpointing else ())
    replayed, eager = profiled(graph.replay), profiled(step)
    assert replayed["warnings"] == []
    for field in ("self_events", "backward_ns"):
        assert set(column(eager, field)) == set(column(replayed, field))
    assert_same_counts(outside_attention(column(replayed)), outside_attention(column(eager)), 1)


def replayed_step():
    """The number of GPU events in a replay, and the tensors that it computes."""
    model, tokens = llama()
    graph, logits = captured(training_step(model, tokens))
    events = profiled(graph.replay)["labels"][0]["events"]
    return events, [logits, *(parameter.grad for parameter in model.parameters())]


@pytest.mark.parametrize("ops", [False, True])
def test_a_replay_has_as_many_events_with_us(ops):
    without_us, _ = replayed_step()
    graphlabel.install(ops=ops)
    assert replayed_step()[0] == without_us


@pytest.mark.real_gpu
@pytest.mark.parametrize("ops", [False, True])
def test_outputs_and_gradients_are_the_same_with_us(ops):
    _, without_us = replayed_step()
    graphlabel.install(ops=ops)
    torch.testing.assert_close(replayed_step()[1], without_us)


@pytest.mark.parametrize("ops", [False, True])
def test_outputs_and_gradients_on_the_cpu_are_the_same_with_us(ops):
    """Ops on CPU tensors run at once, even during a capture, and all our hooks see them."""

    def computed_during_a_capture():
        model, tokens = llama("cpu")
        _graph, logits = captured(training_step(model, tokens))
        return [logits, *(parameter.grad for parameter in model.parameters())]

    without_us = computed_during_a_capture()
    graphlabel.install(ops=ops)
    torch.testing.assert_close(computed_during_a_capture(), without_us, rtol=0, atol=0)


def compiled_run():
    """Runs in a process of its own, so that only the cache on disk can be warm."""
    graphlabel.install()
    model, tokens = llama()
    quickly = {"triton.autotune_pointwise": False, "compile_threads": 1}  # One version of each kernel, and no workers.
    step = training_step(torch.compile(model, fullgraph=True, options=quickly), tokens)
    graph, _ = captured(step)
    report = {"linears": linears(model), "matmuls": matmuls(), "replayed": column(profiled(graph.replay))}
    report["eager"] = column(profiled(step))
    report["hits"] = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
    return report


@pytest.mark.skipif(torch.__version__ < "2.10", reason="compiled kernels get their modules from torch 2.10")
def test_compiled_with_a_cold_and_a_warm_cache(tmp_path):
    cold, warm = (in_fresh_process(compiled_run, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (cold.pop("hits"), warm.pop("hits")) == (0, 2)
    assert cold == warm
    check_linears(cold["linears"], collections.Counter(cold["matmuls"]))
    assert_same_counts(cold["replayed"], cold["eager"], 1)
