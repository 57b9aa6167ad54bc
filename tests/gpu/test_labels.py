"""Labels on real kernels, checked by what does not depend on graphlabel: time, eager runs and unlabelled captures."""

import pytest
import torch
from torch import nn

import graphlabel
from graphlabel import capture, label
from tests.gpu.support import assert_same_counts
from tests.labelling.support import column, eager_and_replayed, profiled, saved, warm_up

CYCLES = 1_000_000


def assert_times(summary, weights):
    """Every kernel here has the same name and shape, so only its time shows whether its label is right."""
    times = column(summary, "self_ns")
    times.pop("", None)  # An older torch sets the random generator before each replay.
    assert set(times) == set(weights)
    unit = sum(times.values()) / sum(weights.values())
    assert {path: time / unit for path, time in times.items()} == pytest.approx(weights, rel=0.25)


def spin(name, weight):
    with label(name):
        torch.cuda._sleep(weight * CYCLES)


def test_each_label_has_the_time_that_it_spun():
    spin("warm-up", 1)
    with capture() as graph:
        spin("a", 4)
        with label("b"):
            spin("c", 1)
            torch.cuda._sleep(8 * CYCLES)
        spin("d", 2)
    assert_times(profiled(graph.replay, 10), {"a": 4, "b": 8, "b/c": 1, "d": 2})


def test_identical_branches_are_right_or_left_at_their_common_ancestor():
    side = torch.cuda.Stream()
    spin("warm-up", 1)
    with capture() as graph:
        spin("fork", 2)
        with label("both"):
            side.wait_stream(torch.cuda.current_stream())
            spin("short", 1)
            with torch.cuda.stream(side):
                spin("long", 4)
            torch.cuda.current_stream().wait_stream(side)
    summary = profiled(graph.replay, 10)
    branches = {"both": 5} if summary["sources"]["ambiguous"] else {"both/short": 1, "both/long": 4}
    assert_times(summary, {"fork": 2, **branches})


def transformer_step():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).cuda(), torch.randn(4, 16, 64).cuda()
    results = []

    def step():
        output = model(x)
        with label("loss"):
            loss = output.square().mean()
        with label("backward"):
            results[:] = [output.detach(), *torch.autograd.grad(loss, list(model.parameters()))]

    return model, step, results


def test_eager_and_replayed_have_the_same_paths_and_counts():
    model, step, _ = transformer_step()
    with graphlabel.label_modules(model):
        eager, replayed, _graph = eager_and_replayed(step)
    assert_same_counts(column(replayed), column(eager), 1)
    assert set(column(eager, "backward_ns")) == set(column(replayed, "backward_ns"))
    assert "layers.1/linear2" in column(replayed, "backward_ns")


def with_and_without_labels():
    """The number of GPU events in a replay, and its results: first of a labelled graph, then of a plain one."""
    model, step, results = transformer_step()
    warm_up(step)
    with capture(name="labelled", model=model) as labelled:
        step()
    labelled_results = list(results)
    with pytest.warns(RuntimeWarning, match="does not see"), torch.cuda.graph(plain := torch.cuda.CUDAGraph()):
        step()
    events = [profiled(graph.replay)["labels"][0]["events"] for graph in (labelled, plain)]
    assert events[0] >= sum(node.kind != "other" for node in saved("labelled").nodes)
    return events, (labelled_results, results)


def test_labelling_adds_no_node():
    (labelled, plain), _ = with_and_without_labels()
    assert labelled == plain


@pytest.mark.real_gpu
def test_labelling_changes_no_result():
    _, (labelled, plain) = with_and_without_labels()
    torch.testing.assert_close(labelled, plain)


def test_make_graphed_callables():
    graphlabel.install()
    model, x = nn.Sequential(nn.Linear(32, 32), nn.Tanh()).cuda(), torch.randn(8, 32).cuda()
    torch.cuda.make_graphed_callables(model, (x,))
    summary = profiled(lambda: label("net")(model.__call__)(x).sum().backward())
    assert {"net/0", "net/1"} <= set(column(summary, "backward_ns"))


@pytest.mark.skipif(torch.__version__ < "2.10", reason="compiled kernels get their modules from torch 2.10")
def test_reduce_overhead():
    torch.compiler.reset()
    graphlabel.install()
    model, x = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Tanh()).cuda(), torch.randn(8, 64).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    with torch.no_grad():
        with label("warm-up"):
            for _ in range(3):
                compiled(x)
        summary = profiled(lambda: compiled(x), 5)
    assert sum(graph["replays"] for graph in summary["graphs"]) == 5
    assert {"0", "1"} <= set(column(summary)) <= {"", "0", "1"}
