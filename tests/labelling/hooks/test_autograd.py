"""Backward nodes get the path of their forward code. Each function here launches one kernel of a known name."""

import time

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import (
    about,
    column,
    eager_and_replayed,
    paths,
    phase,
    profiled,
    saved,
    saved_graphs,
    scope_path,
)
from tests.null_device.gpu import launch

pytestmark = null_device.required()


@pytest.fixture(autouse=True, params=[True, False], ids=["autograd thread", "same thread"])
def thread(request):
    with torch.autograd.set_multithreading_enabled(request.param):
        yield


class Named(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, name):
        launch(f"op {name}")
        ctx.name = name
        ctx.save_for_backward(x)
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        assert ctx.saved_tensors
        launch(f"op d {ctx.name}")
        return gradient, None


def op(x, name):
    return Named.apply(x, name)


def leaf():
    return torch.ones((), requires_grad=True, device="cuda")


def placed(graph):
    """The name, path and phase of each node. A kernel of `op` goes by the name that `op` was given."""
    names = [node.name and node.name.removeprefix("op ") for node in graph.nodes]
    return list(zip(names, paths(graph), (phase(graph, node) for node in graph.nodes), strict=True))


def ours(graph):
    return [row for row in placed(graph) if "at::native" not in (row[0] or "at::native")]


def same_both_ways(step):
    eager, replayed, _graph = eager_and_replayed(step, name="g")
    assert column(eager) == column(replayed)
    assert column(eager, "backward_ns") == about(column(replayed, "backward_ns"))
    return saved("g")


def test_a_whole_step():
    x = leaf()

    def step():
        with label("outer"):
            with label("inner"):
                y = op(x, "a")
            y = op(y, "b")
        y = op(y, "c")
        with label("go"):
            y.backward()
        launch("after")

    graph = same_both_ways(step)
    assert ours(graph) == [
        ("a", "outer/inner", "forward"),
        ("b", "outer", "forward"),
        ("c", "", "forward"),
        ("d c", "", "backward"),
        ("d b", "outer", "backward"),
        ("d a", "outer/inner", "backward"),
        ("after", "", "forward"),
    ]
    assert placed(graph)[-2][1:] == ("go", "backward")  # x.grad += ...
    backward = [node for node in graph.nodes if phase(graph, node) == "backward"]
    assert {scope_path(graph, node.launch_scope) for node in backward} == {"go"}


def test_sums_of_gradients_have_no_forward_code():
    x = leaf()

    def step():
        with label("a"):
            y = op(x, "a")
        with label("b"):
            y = op(y, "b") + op(y, "c")
        with label("go"):
            torch.autograd.grad(y, x)

    assert [path for name, path, _ in placed(same_both_ways(step)) if "CUDAFunctor_add" in name] == ["b", "go"]


def test_a_tensors_hook_is_not_filed_under_the_node_before_it():
    x = leaf()
    with capture(name="g") as _graph:
        y = op(x, "a")
        y.register_hook(lambda _: launch("hook"))
        with label("b"):
            y = op(y, "b")
        with label("go"):
            y.backward()
    assert ("hook", "go", "backward") in placed(saved("g"))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("around", ["block", None])
def test_checkpointing(reentrant, around):
    x = leaf()

    def block(y):
        y = op(y, "bare")
        with label("first"):
            y = op(y, "a")
        with label("second"), label("deep"):
            return op(y, "b")

    def forward():
        return checkpoint(block, x, use_reentrant=reentrant, preserve_rng_state=False)

    def step():
        for _ in range(2):
            y = label(around)(forward)() if around else forward()
            with label("go"):
                y.backward()

    base = around or ""
    forward_code = [("bare", base), ("a", f"{base}/first".lstrip("/")), ("b", f"{base}/second/deep".lstrip("/"))]
    assert ours(same_both_ways(step)) == 2 * [
        *[(name, path, "forward") for name, path in forward_code],
        *[(name, path, "backward") for name, path in forward_code],
        *[(f"d {name}", path, "backward") for name, path in reversed(forward_code)],
    ]


class Op(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        return op(x, self.name)


class Block(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.up, self.down = Op(f"up{number}"), Op(f"down{number}")

    def forward(self, x):
        return self.down(self.up(x))


class Model(nn.Module):
    def __init__(self, call=lambda layer, x: layer(x)):
        super().__init__()
        self.layers, self.call = nn.ModuleList([Block(0), Block(1)]), call

    def forward(self, x):
        for layer in self.layers:
            x = self.call(layer, x)
        return x


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_modules(reentrant):
    graphlabel.install()
    model, x = Model(lambda layer, x: checkpoint(layer, x, use_reentrant=reentrant, preserve_rng_state=False)), leaf()
    rows = ours(same_both_ways(lambda: model(x).backward()))
    assert len(rows) == 12
    assert all(path == f"layers.{name[-1]}/{name.removeprefix('d ')[:-1]}" for name, path, _ in rows)


def test_backward_in_a_graph_of_its_own():
    x = leaf()
    with capture(name="forward") as _forward, label("a"):
        y = op(x, "a")
    with capture(name="backward") as _backward:
        y.backward()
    assert ours(saved("backward")) == [("d a", "a", "backward")]


def test_forward_that_was_not_captured_is_not_guessed():
    x, other, stream = leaf(), leaf(), torch.cuda.Stream()
    with label("a"), torch.cuda.stream(stream):  # Backward runs on the stream of its forward code.
        y = op(x, "a")
    with capture(name="g", stream=stream) as _graph:
        with label("other"):
            op(other, "other")
        with label("go"):
            y.backward()
    assert ours(saved("g"))[1:] == [("d a", "go", "backward")]


@pytest.mark.parametrize("registered", [False, True])
def test_make_graphed_callables_on_layers(registered):
    graphlabel.install()
    model, x = Model(), leaf()
    with graphlabel.label_modules(model if registered else nn.Identity()):
        torch.cuda.make_graphed_callables(tuple(model.layers), ((leaf(),), (leaf(),)), num_warmup_iters=1)
        summary = profiled(lambda: model(x).backward())
    assert len(saved_graphs()) == 4
    expected = {f"layers.{number}/{name}": 2 for number in (0, 1) for name in ("up", "down")}
    assert {path: count for path, count in column(summary).items() if "/" in path} == expected
    assert {path: ns for path, ns in column(summary, "backward_ns").items() if "/" in path} == about(
        dict.fromkeys(expected, 2000)
    )


def test_a_node_that_raises():
    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: 1 / 0)

    x = leaf()
    with capture(name="g") as _graph:
        with label("a"):
            y = Fails.apply(x)
        with pytest.raises(ZeroDivisionError):
            y.backward()
        launch("after")
    assert ours(saved("g")) == [("after", "", "forward")]


def test_a_label_inside_a_functions_forward_is_not_that_of_its_backward():
    class Inner(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with label("inside"):
                time.sleep(0.002)  # Most of the op, as in a compiled function.
                return x.view_as(x)

        backward = staticmethod(lambda ctx, gradient: (launch("op d"), gradient)[1])

    x = leaf()
    step = label("around")(lambda: torch.autograd.grad(Inner.apply(x), x, x))
    assert ours(same_both_ways(step)) == [("d", "around", "backward")]
