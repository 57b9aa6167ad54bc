"""Labels inside torch.compile, with the real Dynamo and Inductor."""

import contextlib

import nvtx
import pytest
import torch
from torch import nn

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import column, paths, phase, profiled, saved, warm_up

pytestmark = null_device.required()

needs_metadata = pytest.mark.skipif(torch.__version__ < "2.10", reason="needs torch 2.10")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def old_torch_says_so():
    old = torch.__version__ < "2.10"
    return pytest.warns(RuntimeWarning, match="before torch 2.10") if old else contextlib.nullcontext()


class Counting:
    """A backend that keeps the ops of each graph that it is given."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        self.graphs.append([str(node.target) for node in module.graph.nodes if node.op.startswith("call")])
        return module


def replayed(function, **options):
    """The captured graph, having checked that the compiled code gives the same paths outside a capture."""
    warm_up(function, 1)
    with capture(name="g", **options) as graph:
        function()
    found = saved("g")
    assert column(profiled(graph.replay)) == column(profiled(function))
    graph.reset()
    profiled(lambda: None)
    return found


def labelled_function(breaks):
    @label("decorated")
    def helper(x):
        return x.cos()

    def function(x):
        with label("a", meta={"n": 1}):
            x = x.sin()
            if breaks:
                torch._dynamo.graph_break()
            x = helper(x)
        return x + 1

    return function


@pytest.mark.parametrize("breaks", [False, True])
def test_a_label_changes_no_graph(breaks):
    backend, x = Counting(), torch.ones(2)
    compiled = torch.compile(labelled_function(breaks), backend=backend, fullgraph=not breaks)
    with old_torch_says_so():
        assert compiled(x).equal(x.sin().cos() + 1)
    profiled(lambda: compiled(x))
    with capture():
        compiled(x)
    rest = ["cos", "<built-in function add>"]
    assert backend.graphs == ([["sin"], rest] if breaks else [["sin", *rest]])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act = nn.Linear(4, 4, bias=False, device="cuda"), nn.Tanh()
        self.down = nn.Sequential(nn.Linear(4, 4, bias=False, device="cuda"))

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class OwnCall(Layer):
    def __call__(self, *args):
        return super().__call__(*args)


class Model(nn.Module):
    def __init__(self, layer=Layer):
        super().__init__()
        self.layers = nn.ModuleList(layer() for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


LAYERS = [f"layers.{number}/{name}" for number in range(3) for name in ("up", "act", "down.0")]


@pytest.mark.parametrize("compiled_first", [False, True])
@pytest.mark.parametrize("ops", [False, True])
def test_watching_never_compiles_again(compiled_first, ops):
    backend, model, x = Counting(), Model(OwnCall), torch.ones(2, 4, device="cuda")
    model.layers[0].up.register_forward_hook(lambda module, args, output: output + 1)

    def function(x):
        with torch.profiler.record_function("theirs"):
            return model(x)

    compiled = torch.compile(function, backend=backend, fullgraph=True)
    if compiled_first:
        compiled(x)
    graphlabel.install()
    compiled(x)
    profiled(lambda: compiled(x))
    with capture(model=model, ops=ops):
        compiled(x)
    graphlabel.uninstall()
    compiled(x)
    assert len(backend.graphs) == 1


def test_a_model_that_was_compiled_before_we_came_says_so():
    backend, x = Counting(), torch.ones(2, 4, device="cuda")
    model = torch.compile(Model(OwnCall), backend=backend)
    model(x)
    with pytest.warns(RuntimeWarning, match="compiled before"), capture(name="g", model=model) as _graph, label("a"):
        model(x)
    assert (set(paths(saved("g"))), len(backend.graphs)) == ({"a"}, 1)


def test_nvtx_in_compiled_code_gives_the_same_graphs():
    def function(x):
        with nvtx.annotate("a"):
            return x.sin()

    def graphs(installed):
        torch.compiler.reset()
        backend = Counting()
        compiled = torch.compile(function, backend=backend)
        if installed:
            graphlabel.install()
        compiled(torch.ones(2, device="cuda"))
        with capture() if installed else contextlib.nullcontext():
            compiled(torch.ones(2, device="cuda"))
        return backend.graphs

    assert graphs(False) == graphs(True)


@needs_metadata
def test_a_fused_kernel_gets_what_its_origins_share():
    @torch.compile(fullgraph=True)
    def function(x):
        with label("block", meta={"n": 1}):
            with label("product"):
                x = x @ x
            with label("a"):
                x = x.sin()
            with label("b"):
                return x.cos()

    x = torch.ones(4, 4, device="cuda")
    graph = replayed(label("around")(lambda: function(x)))
    assert paths(graph) == ["around/block/product", "around/block"]
    assert [node.fused for node in graph.nodes] == [None, (("a",), ("b",))]
    assert graph.scopes[1].meta == {"n": 1}


@needs_metadata
def test_a_rewritten_pattern_keeps_both_origins():
    @torch.compile(fullgraph=True)
    def function(x, y):
        with label("block"):
            with label("product"):
                x = x @ x
            with label("residual"):
                return x + y

    x, y = torch.ones(4, 4, device="cuda"), torch.ones(4, 4, device="cuda")
    graph = replayed(lambda: function(x, y))
    # On CUDA, addmm copies its addend into the result, and then multiplies.
    assert [(path, node.fused) for node, path in zip(graph.nodes, paths(graph), strict=True)] == 2 * [
        ("block", (("product",), ("residual",)))
    ]


@needs_metadata
def test_labels_hold_across_a_graph_break():
    @torch.compiler.disable
    def eager(x):
        with label("eager"):
            return x + 1

    @torch.compile
    def function(x):
        with label("a"):
            x = eager(x @ x)
            with label("b"):
                x = x @ x
        return x @ x

    x = torch.ones(4, 4, device="cuda")
    assert paths(replayed(lambda: function(x))) == ["a", "a/eager", "a/b", ""]


@needs_metadata
def test_a_warm_cache_gives_no_stale_label():
    x = torch.ones(4, 4, device="cuda")
    for name in ("old", "new", None, "old"):
        torch.compiler.reset()

        @torch.compile(fullgraph=True)
        def function(x, name=name):
            with label(name) if name else contextlib.nullcontext():
                return x @ x

        assert paths(replayed(lambda function=function: function(x))) == [name or ""]


def compile_each(model):
    for layer in model.layers:
        layer.compile(fullgraph=True)
    return model


def wrap_each(model):
    model.layers = nn.ModuleList(torch.compile(layer, fullgraph=True) for layer in model.layers)
    return model


@needs_metadata
@pytest.mark.parametrize("layer", [Layer, OwnCall])
@pytest.mark.parametrize("compile_", [torch.compile, compile_each, wrap_each])
def test_module_paths_with_one_compilation(compile_, layer):
    graphlabel.install()
    counters = torch._dynamo.utils.counters
    counters.clear()
    model, x = compile_(Model(layer)), torch.ones(2, 4, device="cuda")
    with torch.no_grad():
        assert paths(replayed(lambda: model(x))) == LAYERS
    assert counters["stats"]["unique_graphs"] == 1


@needs_metadata
def test_compiled_backward():
    graphlabel.install()
    model, x = compile_each(Model()), torch.ones(2, 4, requires_grad=True, device="cuda")
    graph = replayed(lambda: torch.autograd.grad(model(x), [x, *model.parameters()], x))
    backward = [path for node, path in zip(graph.nodes, paths(graph), strict=True) if phase(graph, node) == "backward"]
    assert sorted(backward) == sorted([*LAYERS, *(path for path in LAYERS if not path.endswith("act"))])


@needs_metadata
def test_a_module_passed_as_an_argument_is_not_named_after_the_first_one():
    class Passes(Model):
        @torch.compile(fullgraph=True)
        def run(self, layer, x):
            return layer(x)

        def forward(self, x):
            for layer in self.layers:
                x = self.run(layer, x)
            return x

    graphlabel.install()
    model, x = Passes(), torch.ones(2, 4, device="cuda")
    graph = replayed(lambda: torch.autograd.grad(model(x), list(model.parameters()), x))
    assert paths(graph)[:9] == ["Layer/up", "Layer/act", "Layer/down.0"] * 3
    assert set(paths(graph)[9:]) == {"Layer/up", "Layer/act", "Layer/down.0"}


@needs_metadata
def test_a_kernel_that_raises_leaves_no_label_open(monkeypatch):
    @torch.compile(fullgraph=True)
    def function(x):
        with label("a"):
            return x @ x

    x = torch.ones(4, 4, device="cuda")
    function(x)
    monkeypatch.setattr(torch._inductor.select_algorithm.extern_kernels, "mm", lambda *args, **kwargs: 1 / 0)
    with capture(name="g") as _graph:
        with contextlib.suppress(ZeroDivisionError):
            function(x)
        x + 1
    assert paths(saved("g")) == [""]
