"""Ranges that the code already has, and `ops=True`."""

import sys

import nvtx
import pytest
import torch
from torch.cuda.nvtx import range_pop, range_push
from torch.profiler import record_function

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import by_kernel, column, paths, phase, profiled, saved, warm_up
from tests.null_device.gpu import launch

pytestmark = null_device.required()

EXPECTED = {
    "record": "record/label",
    "decorated": "decorated",
    "torch": "torch 1/pushed",
    "started": "second",
    "annotate": "annotate/library/package",
    "function": "function",
    "after": "",
}


def step():
    with record_function("ProfilerStep#3"), record_function("record"), label("label"):
        launch("record")
    record_function("decorated")(launch)("decorated")
    with torch.cuda.nvtx.range("torch {}", 1):
        range_push("pushed")
        launch("torch")
        range_pop()
    first, second = torch.cuda.nvtx.range_start("first"), torch.cuda.nvtx.range_start("second")
    torch.cuda.nvtx.range_end(first)
    launch("started")
    torch.cuda.nvtx.range_end(second)
    with nvtx.annotate("annotate"), nvtx.annotate("library", domain="theirs"):
        nvtx.push_range("package", color="red")
        launch("annotate")
        nvtx.pop_range()

    @nvtx.annotate()
    def function():
        launch("function")

    function()
    launch("after")


def test_each_range_is_a_label_once_in_a_capture():
    with capture(name="g") as _graph:
        step()
    assert by_kernel(saved("g")) == EXPECTED


def test_under_install_eager_kernels_get_the_same():
    graphlabel.install()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    assert column(profiled(step)) == column(profiled(graph.replay)) == dict.fromkeys(EXPECTED.values(), 1)


def test_ranges_that_cross_the_edge_of_a_capture():
    range_push("before")
    with capture(name="g") as _graph:
        launch("first")
        range_pop()
        range_push("never closed")
        launch("second")
    range_pop()
    assert by_kernel(saved("g")) == {"first": "", "second": "never closed"}


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_torchscript_still_compiles_record_function():
    def function(x):
        with record_function("a"):
            return x + 1

    graphlabel.install()
    assert torch.jit.script(function)(torch.ones(1)).tolist() == [2.0]


@pytest.mark.parametrize("installed", [False, True])
def test_ops(installed):
    weight, x = torch.ones(3, 5, requires_grad=True, device="cuda"), torch.ones(2, 3, device="cuda")
    warm_up(lambda: torch.autograd.grad((x @ weight).sum(), weight))
    graph = torch.cuda.CUDAGraph()
    if installed:
        graphlabel.install(ops=True)
    with torch.cuda.graph(graph) if installed else capture(graph, ops=True), label("a"):
        y, line = x @ weight, sys._getframe().f_lineno
        launch("bypasses the dispatcher")
        y.sum().backward()
    graph = saved(profiled(graph.replay)["graphs"][0]["name"])
    forward, bare, *_, backward = [node for node in graph.nodes if node.kind == "kernel"]
    source = f"{__file__}:{line}"
    assert (forward.op, forward.shapes, forward.source) == ("aten::mm", ((2, 3), (3, 5)), source)
    assert forward.dtypes == ("float32", "float32")
    assert (bare.op, bare.source) == (None, None)
    assert (backward.op, backward.source, phase(graph, backward)) == ("aten::mm", source, "backward")
    assert set(paths(graph)) == {"a"}
    assert torch._C._len_torch_dispatch_stack() == 0


def test_torchs_own_bookkeeping_is_no_label():
    names = ["ProfilerStep#3", "## Call CompiledFxGraph fabc123 ##", "compile_fx_inner (dynamo_timed)", "## mine ##"]
    with capture(name="g") as _graph:
        for name in names:
            with record_function(name):
                launch()
    assert paths(saved("g")) == ["", "", "", "## mine ##"]
