"""`install()`: captures that others start."""

import gc
import re
import sys
import types

import nvtx
import pytest
import torch
from torch import nn

import graphlabel
from graphlabel import capture, label
from graphlabel._hooks import cuda_graph
from tests import null_device
from tests.labelling.support import column, paths, profiled, saved_graphs
from tests.null_device.gpu import launch

pytestmark = null_device.required()


class Runs(nn.Module):
    def __init__(self, function=launch, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self):
        self.function()
        for child in self.children():
            child()


def foreign_capture(function=launch):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph


def state():
    owners = [torch.cuda.CUDAGraph, nn.Module, torch.autograd, torch.autograd.profiler, torch.cuda.nvtx, nvtx]
    owners += [torch.autograd.profiler.profile, torch.profiler.record_function, nvtx.annotate]
    return [{name: id(value) for name, value in vars(owner).items()} for owner in owners], list(sys.meta_path)


def test_twice_and_undone():
    profiled(foreign_capture().replay)
    gc.collect()
    graphlabel.uninstall()
    before, call = state(), nn.Module._call_impl
    graphlabel.install()
    graphlabel.install()
    assert nn.Module._call_impl is call  # Nothing is watching, so a model runs as it would without us.
    graph = foreign_capture(Runs(a=Runs()))
    assert column(profiled(graph.replay)) == {"": 1, "a": 1}
    graphlabel.install(modules=False)
    assert column(profiled(foreign_capture(label("x")(Runs(a=Runs()).forward)).replay)) == {"x": 2}
    graphlabel.uninstall()
    graphlabel.uninstall()
    assert state() == before


def test_uninstall_leaves_what_capture_made():
    graphlabel.install()
    with capture() as graph, label("a"):
        launch()
    graphlabel.uninstall()
    assert column(profiled(graph.replay)) == {"a": 1}


def test_uninstall_in_the_middle_of_a_capture():
    graphlabel.install()
    _graph = foreign_capture(label("a")(lambda: (graphlabel.uninstall(), launch())))
    assert [paths(graph) for graph in saved_graphs()] == [["a"]]


def test_someone_who_patched_over_us_is_left_in_place(monkeypatch):
    graphlabel.install()
    ours = torch.cuda.CUDAGraph.capture_begin
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda.CUDAGraph, "capture_begin", theirs := lambda *args, **kwargs: ours(*args, **kwargs))
        graphlabel.uninstall()
        assert torch.cuda.CUDAGraph.capture_begin is theirs
        _unlabelled = foreign_capture()
        assert saved_graphs() == ()
        graphlabel.install()
        assert column(profiled(foreign_capture(label("a")(launch)).replay)) == {"a": 1}


def test_a_capture_inside_a_module_is_labelled_by_whoever_replays_it():
    """As under torch.compile(mode="reduce-overhead"): the first call captures, and later ones replay."""
    graphs = []

    class Graphed(Runs):
        def forward(self):
            if not graphs:
                graphs.append(foreign_capture(self.inner))
            graphs[0].replay()

    model = Runs(lambda: None, first=Graphed(inner=Runs()), second=Graphed(inner=Runs()))
    graphlabel.install()
    with label("warm-up"), torch.cuda.nvtx.range("setup"):
        model()
    assert column(profiled(label("serve")(model.__call__))) == {"serve/first/inner": 1, "serve/second/inner": 1}


def test_graphs_that_begin_and_end_in_the_middle_of_modules():
    """As in an engine's breakable graphs: attention runs eagerly between pieces, which are replayed in a loop."""
    pieces = []

    def begin():
        pieces.append(torch.cuda.CUDAGraph())
        pieces[-1].capture_begin()

    def attention():
        launch()
        pieces[-1].capture_end()
        begin()
        launch()

    def layer():
        return Runs(attention=Runs(attention), mlp=Runs())

    model = Runs(body=Runs(a=layer(), b=layer()))
    graphlabel.install()
    with label("warm-up"), torch.cuda.stream(torch.cuda.Stream()):
        begin()
        model()
        pieces[-1].capture_end()
    expected = {"": 1, "body": 1}
    for name in "ab":
        expected |= {f"body/{name}": 1, f"body/{name}/attention": 2, f"body/{name}/mlp": 1}
    assert column(profiled(lambda: [piece.replay() for piece in pieces])) == expected


def test_names_have_the_engines_batch_size(monkeypatch):
    graphlabel.install()

    class Runner:
        def capture_one_shape(self, size):
            return foreign_capture()

    _plain = foreign_capture()
    monkeypatch.setitem(sys.modules, "sglang", types.ModuleType("sglang"))
    _sglang = Runner().capture_one_shape(16)
    context = types.SimpleNamespace(batch_descriptor=types.SimpleNamespace(num_tokens=32))
    monkeypatch.setitem(sys.modules, "vllm.forward_context", types.SimpleNamespace(_forward_context=context))
    _vllm = foreign_capture()
    names = [graph.name for graph in saved_graphs()]
    first = int(re.fullmatch(r"graph(\d+)", names[0]).group(1))
    assert names[1:] == [f"graph{first + 1} (batch 16)", f"graph{first + 2} (batch 32)"]


def test_a_replay_listener_may_start_and_stop_the_profiler(tmp_path):
    graphlabel.install()
    graph, calls = foreign_capture(label("a")(launch)), []
    window = graphlabel.profile(tmp_path / "t.json")
    with cuda_graph.listening(
        lambda g: (calls.append(g), window.__enter__()), lambda _: window.__exit__(None, None, None)
    ):
        graph.replay()
    graph.replay()
    assert calls == [graph]
    assert column(graphlabel.summarize(tmp_path / "t.json").to_dict()) == {"a": 1}


def test_a_failed_replay_is_the_users_error():
    graphlabel.install()
    with pytest.raises(RuntimeError, match="without a preceding successful capture|must have been called"):
        profiled(torch.cuda.CUDAGraph().replay)
