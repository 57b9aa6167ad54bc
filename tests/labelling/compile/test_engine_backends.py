"""What the engines do to a model, done with plain torch under their module names. tests/engines has the real ones."""

import inspect
import sys
import types

import pytest
import torch
from torch._dynamo.utils import counters
from torch.fx.passes.split_module import split_module

import graphlabel
from graphlabel._torch_private import engines
from tests import null_device
from tests.labelling.compile.models import Decoder, Profile, activations, decoder_paths, in_order

pytestmark = null_device.required()


@pytest.fixture
def engine_module(monkeypatch):
    """Makes the module of one of the engines' names that we patch, with these members, and has it patched."""

    def make(target, **members):
        module = types.ModuleType(target.partition(":")[0])
        vars(module).update(members)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        graphlabel.uninstall()
        graphlabel.install()
        return module

    return make


def split_at_attention(graph):
    pieces, number = {}, 0
    for node in graph.graph.nodes:
        is_attention = "attend" in str(node.target)
        pieces[node], number = number + is_attention, number + 2 * is_attention
    return split_module(graph, None, pieces.get, keep_original_order=True, tuple_return=True), []


class PiecewiseGraph:
    """Runs a piece as it is, or captures and replays it."""

    def __init__(self, compiled, engine):
        self.compiled, self.engine, self.graph = compiled, engine, None

    def __call__(self, *args):
        if not self.engine.piecewise:
            return self.compiled(*args)
        if self.graph is None:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self.output = self.compiled(*args)
            self.graph = graph
        self.graph.replay()
        return self.output


class PiecewiseBackend:
    def __init__(self, module):
        self.module, self.piecewise = module, False

    def __call__(self, graph, inputs):
        split, _ = self.module.split_graph(graph)
        for name, piece in split.named_children():
            if int(name.removeprefix("submod_")) % 2 == 0:
                examples = [node.meta["example_value"] for node in piece.graph.find_nodes(op="placeholder")]
                with torch._functorch.config.patch(autograd_cache_normalize_inputs=True):
                    compiled = torch._inductor.standalone_compile(piece, examples, dynamic_shapes="from_graph")
                vars(split)[name] = PiecewiseGraph(compiled, self)
        return split


@torch.no_grad()
@pytest.mark.skipif("tuple_return" not in inspect.signature(split_module).parameters, reason="vLLM needs a newer torch")
def test_pieces_share_a_compilation_and_keep_their_own_paths(engine_module):
    backend = PiecewiseBackend(engine_module(engines.SGLANG_SPLIT_GRAPH, split_graph=split_at_attention))
    model, x = in_order(model=torch.compile(Decoder(4).cuda(), backend=backend)), activations()

    def compilations():
        counters.clear()
        with torch._inductor.utils.fresh_cache():
            model(x)
        return counters["aot_autograd"]["autograd_cache_miss"]  # vLLM shares pieces by this cache's key.

    graphlabel.uninstall()
    without_labels = compilations()
    torch.compiler.reset()
    graphlabel.install()
    assert compilations() == without_labels == 3  # The first piece, the last, and one for the three between.

    launched = Profile(lambda: model(x))
    with torch.cuda.graph(full := torch.cuda.CUDAGraph()):
        model(x)
    backend.piecewise = True
    model(x)
    for profile in (launched, Profile(full.replay), Profile(lambda: model(x))):
        assert profile.paths == decoder_paths(4, "model/")
        assert set(profile.calls.values()) == {1}


def test_vllms_cache_has_other_keys_and_folders_with_labels(engine_module, tmp_path):
    class CompilerManager:
        def initialize_cache(self, cache_dir, disable_cache=False, prefix=""):
            return cache_dir

    envs = engine_module(engines.VLLM_CACHE_KEY, compile_factors=lambda: {"VLLM_X": 1})
    engine_module(engines.VLLM_OPEN_CACHE, CompilerManager=CompilerManager, split_graph=split_at_attention)
    folder = str(tmp_path / "backbone")
    labelled_key, labelled_folder = (
        envs.compile_factors(),
        CompilerManager().initialize_cache(folder, False, "backbone"),
    )
    graphlabel.uninstall()
    assert envs.compile_factors() == {"VLLM_X": 1} != labelled_key
    assert CompilerManager().initialize_cache(folder) == folder != labelled_folder
    assert labelled_folder.startswith(str(tmp_path)) and labelled_folder.endswith("backbone")


class BreakableCUDAGraphCapture:
    def __init__(self):
        self.segments = []

    def begin(self):
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()

    def end(self):
        self.graph.capture_end()
        self.segments.append(self.graph.replay)

    def add_eager(self, fn):
        self.end()
        result = fn()
        self.segments.append(fn)
        self.begin()
        return result


@torch.no_grad()
def test_what_runs_between_the_segments_of_a_breakable_graph(engine_module):
    engine_module(engines.VLLM_ADD_BREAK, BreakableCUDAGraphCapture=BreakableCUDAGraphCapture)
    model, x, capture = Decoder(2).cuda(), activations(), BreakableCUDAGraphCapture()
    model(x)
    for layer in model.layers:
        layer.attn.forward = lambda x, attend=layer.attn.forward: capture.add_eager(lambda: attend(x))
    with torch.cuda.stream(torch.cuda.Stream()):
        capture.begin()
        model(x)
        capture.end()
    profile = Profile(lambda: [segment() for segment in capture.segments])
    assert profile.paths == decoder_paths(2)
    assert set(profile.calls.values()) == {1}


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_an_attention_layer_whose_forward_vllm_calls_directly(engine_module, compiled):
    target = engines.VLLM_CALLED_DIRECTLY[0]

    def forward(self, x, output_shape=None):
        return x.neg()

    forward.__module__, _, forward.__qualname__ = f"{target}.forward".partition(":")
    attention = engine_module(target, Attention=type("Attention", (torch.nn.Module,), {"forward": forward})).Attention

    class SelfAttention(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.attn = attention()

        def forward(self, x):
            return self.attn(self.attn.forward(x))

    model, x = torch.compile(in_order(self_attn=SelfAttention()), backend="eager", disable=not compiled), activations()
    model(x)
    assert Profile(lambda: model(x)).paths == ["self_attn/attn"] * 2


def test_a_full_graph_of_vllm_is_named_by_its_batch_size(monkeypatch):
    source = """
def capture(graph, desc, step):
    with torch.cuda.graph(graph):
        step()
"""
    monkeypatch.setitem(sys.modules, "vllm", types.ModuleType("vllm"))
    namespace, x = {"__name__": "vllm.v1.worker.gpu.cudagraph_utils", "torch": torch}, activations()
    exec(source, namespace)
    namespace["capture"](graph := torch.cuda.CUDAGraph(), types.SimpleNamespace(num_tokens=8), x.neg)
    (path,) = Profile(graph.replay, by="graph").rows
    assert path.endswith(" (batch 8)")
