"""Reading nodes through the real cuda-bindings, from a driver that misbehaves."""

import warnings

import pytest
import torch

from graphlabel import _driver, capture, label
from tests import null_device
from tests.labelling.support import column, paths, profiled, saved, saved_graphs
from tests.null_device import gpu, settings
from tests.null_device.gpu import body, launch

pytestmark = null_device.required()


def test_what_a_node_says():
    with capture(name="g") as _graph:
        launch("_ZN2ns4gemmIfEEviPf", grid=(8, 2, 1), block=(32, 4, 1))
        launch("_ZN2ns4gemmIfEEviPf", grid=(9, 2, 1), block=(32, 4, 1))
        launch("f")
        launch("only_kern", handle=gpu.BY_KERN)
        launch("another_kern", handle=gpu.BY_KERN)
        launch(handle=gpu.NAMELESS)
        launch(type=gpu.MEMCPY, bytes=4096)
        launch(type=gpu.MEMSET, bytes=64)
        for silent in (gpu.HOST, gpu.EMPTY, gpu.BATCH_MEM_OP):
            launch(type=silent)
    nodes = saved("g").nodes
    gemm = "void ns::gemm<float>(int, float*)"  # By c++filt.
    assert [node.name for node in nodes[:6]] == [gemm, gemm, "f", "only_kern", "another_kern", None]
    assert [(node.grid, node.block) for node in nodes[:2]] == [((8, 2, 1), (32, 4, 1)), ((9, 2, 1), (32, 4, 1))]
    assert [(node.kind, node.bytes) for node in nodes[6:]] == [("memcpy", 4096), ("memset", 64), *[("other", None)] * 3]
    assert not any(node.opaque for node in nodes)
    assert [node.raw_name for node in nodes if node.raw_name] == ["float"]  # What Kineto makes of "f".


@pytest.mark.parametrize("limit", [1024, 8192])
def test_a_long_name_matches_mangled_or_not(limit):
    settings.demangle_limit, settings.ids = limit, "none"
    raw = f"_Z1100{'k' * 1100}v"
    with capture(name="g") as graph, label("a"):
        launch(raw)
    assert saved("g").nodes[0].raw_name == raw
    assert column(profiled(graph.replay)) == {"a": 1}


@pytest.mark.parametrize("name", ["f", "g", "Pi"])
def test_a_name_that_kineto_takes_for_a_mangled_type(name):
    with capture() as graph, label("a"):
        launch(name)
    assert column(profiled(graph.replay)) == {"a": 1}


def test_programmatic_edges():
    with capture(name="g") as _graph:
        for name in "abc":
            with label(name):
                launch(programmatic=True)
    assert (paths(saved("g")), [node.deps for node in saved("g").nodes]) == (["a", "b", "c"], [(), (0,), (1,)])


@pytest.mark.parametrize("ids", ["full", "none"])
def test_a_child_graph_has_its_parents_label(ids):
    settings.ids = ids
    with capture(name="g") as graph:
        launch("first")
        with label("child"):
            launch(type=gpu.CHILD, body=body("inner1", "inner2"))
        with label("after"):
            launch("last")
    nodes = saved("g").nodes
    assert [node.name for node in nodes] == ["first", "inner1", "inner2", None, "last"]
    assert [node.deps for node in nodes] == [(), (0,), (1,), (2,), (3,)]
    assert [node.id for node in nodes] == ([0, None, None, 1, 2] if gpu.bindings_have_ids() else [None] * 5)
    assert column(profiled(graph.replay)) == {"": 1, "child": 2, "after": 1}


@pytest.mark.parametrize("node_type", [gpu.CONDITIONAL, gpu.FUTURE_TYPE])
def test_a_node_that_we_cannot_read_is_opaque(node_type):
    with pytest.warns(RuntimeWarning, match="conditional node"), capture(name="g") as _graph, label("branch"):
        launch(type=node_type, body=body("x"))
    assert ([(node.kind, node.opaque) for node in saved("g").nodes], paths(saved("g"))) == (
        [("other", True)],
        ["branch"],
    )


@pytest.mark.parametrize("order", ["reversed", "last two swapped"])
@pytest.mark.parametrize("has_ids", [True, False])
def test_nodes_out_of_order_are_refused(order, has_ids, monkeypatch):
    monkeypatch.setattr(_driver.connect(), "has_ids", has_ids and _driver.connect().has_ids)
    settings.node_order = order
    side = torch.cuda.Stream()
    with pytest.warns(RuntimeWarning, match="order in which they were added"), capture() as graph:
        launch("fork")
        side.wait_stream(torch.cuda.current_stream())
        with label("a"):
            launch("left")
        with label("b"), torch.cuda.stream(side):
            launch("right")
        torch.cuda.current_stream().wait_stream(side)
    assert column(profiled(graph.replay)) == {"": 3}


@pytest.mark.parametrize("calls", range(20))
def test_a_failing_call_never_fails_the_capture_or_gives_a_wrong_label(calls):
    gpu.fail_after(calls)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with capture() as graph:
            for name in "ab":
                with label(name):
                    launch(f"kernel {name}")
    gpu.fail_after(None)
    labelled = [paths(graph) for graph in saved_graphs()]
    assert labelled == [["a", "b"]] or (labelled == [] and len(caught) == 1)
    assert column(profiled(graph.replay)) == ({"a": 1, "b": 1} if labelled else {"": 2})


def test_warnings_as_errors_do_not_break_a_capture(capsys):
    gpu.fail_after(1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with capture() as graph, label("a"):
            launch()
    assert column(profiled(graph.replay)) == {"": 1}
    assert "cuGraphGetNodes gave CUDA_ERROR_UNKNOWN" in capsys.readouterr().err
