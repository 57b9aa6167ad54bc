"""Labels by module path."""

import copy
import pickle
import sys

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import graphlabel
from graphlabel import capture, label, label_modules
from tests import null_device
from tests.labelling.support import column, paths, profiled, saved
from tests.null_device.gpu import launch

pytestmark = null_device.required()


class Leaf(nn.Module):
    def forward(self, x=None):
        launch()
        return x


class Calls(nn.Module):
    """Holds modules, and runs `code(self)`."""

    def __init__(self, code, **children):
        super().__init__()
        self.code = code
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x=None):
        self.code(self)
        return x


def each_layer(model):
    for layer in model.layers:
        layer(None)


def call_leaf(model):
    model.leaf(None)


def stack():
    return Calls(each_layer, layers=nn.ModuleList([Calls(call_leaf, leaf=Leaf()) for _ in range(2)]))


STACK = ["layers.0/leaf", "layers.1/leaf"]


def seen(function):
    """The path of each launch in a capture, having checked that an eager run gives the same."""
    with capture(name="seen") as graph:
        function()
    found = paths(saved("seen"))
    assert column(profiled(function)) == {path: found.count(path) for path in found}
    graph.reset()
    return found


@pytest.fixture(params=["label_modules", "install"])
def labelled(request):
    handles = []

    def start(model):
        handles.append(label_modules(model)) if request.param == "label_modules" else graphlabel.install()
        return model

    yield start
    for handle in handles:
        handle.remove()


def test_paths_follow_named_modules(labelled):
    def code(model):
        launch()
        model.body()
        model.heads["cls"]()
        model.mlp(None)
        model.grid[0][1]()
        with label("mine"):
            model.body.layers[1].leaf()

    grid = nn.ModuleList([nn.ModuleList([Leaf(), Leaf()])])
    model = Calls(
        code, body=stack(), heads=nn.ModuleDict({"cls": Leaf()}), mlp=nn.Sequential(Leaf(), Leaf()), grid=grid
    )
    assert seen(labelled(model)) == [
        "",
        "body/layers.0/leaf",
        "body/layers.1/leaf",
        "heads/cls",
        "mlp.0",
        "mlp.1",
        "grid.0.1",
        "mine/body/layers.1/leaf",
    ]


def test_capture_labels_its_model_with_classes():
    model = stack()
    with capture(name="g", model=model) as _graph:
        model()
    assert [(scope.name, scope.meta["class"]) for scope in saved("g").scopes[:2]] == [
        ("layers.0", "Calls"),
        ("leaf", "Leaf"),
    ]
    assert seen(model) == ["", ""]


def test_forward_called_directly(labelled):
    assert seen(labelled(stack()).forward) == STACK


def test_a_shared_module_is_named_by_its_caller_and_may_be_called_twice(labelled):
    shared = Leaf()
    layers = [Calls(lambda layer: (layer.leaf(), layer.leaf()), leaf=shared) for _ in range(2)]
    assert seen(labelled(Calls(each_layer, layers=nn.ModuleList(layers)))) == [STACK[0]] * 2 + [STACK[1]] * 2


def test_modules_that_their_caller_does_not_hold(labelled):
    stranger = Calls(call_leaf, leaf=Leaf())
    model = Calls(lambda model: model.inner(), rope=Leaf(), inner=Calls(lambda _: (model.rope(), stranger())))
    assert seen(labelled(model)) == ["inner/rope", "inner/Calls/leaf"]


def test_an_edited_model(labelled):
    model = labelled(stack())
    assert seen(model) == STACK
    model.layers.insert(0, Leaf())
    assert seen(model) == ["layers.0", "layers.1/leaf", "layers.2/leaf"]


def test_an_exception_closes_the_labels(labelled):
    def interrupt(_):
        raise KeyboardInterrupt

    def code(model):
        with pytest.raises(KeyboardInterrupt):
            model.bad()
        model.good()

    assert seen(labelled(Calls(code, bad=Calls(interrupt), good=Leaf()))) == ["good"]


def test_hooks_run_inside_their_modules_label(labelled):
    model = stack()
    model.layers[0].register_forward_pre_hook(lambda *_: launch())
    model.layers[1].register_forward_hook(lambda *_: launch())
    assert seen(labelled(model)) == ["layers.0", *STACK, "layers.1"]


def test_other_models_are_left_alone():
    model, other = stack(), stack()
    with label_modules(model):
        assert seen(lambda: (other(), model())) == ["", "", *STACK]


def test_the_model_is_not_touched():
    model = stack()
    before, call = pickle.dumps(model), nn.Module._call_impl
    handle = label_modules(model)
    seen(model)
    assert pickle.dumps(model) == before
    assert seen(copy.deepcopy(model)) == ["", ""]
    handle.remove()
    handle.remove()
    assert (nn.Module._call_impl, seen(model)) == (call, ["", ""])


def test_the_fused_transformer_path_stays():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).cuda().eval(), torch.ones(1, 2, 8).cuda()
    with torch.no_grad():
        layer(x)
        with capture(name="g", model=layer) as _graph:
            layer(x)
    # On the fused path no child module is called.
    assert set(paths(saved("g"))) == {""}
    assert sum("gemm" in (node.name or "") for node in saved("g").nodes) >= 4


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_wrappers_take_no_part(labelled, process_group):
    from torch.distributed.fsdp import FullyShardedDataParallel

    model = stack()
    model.layers[0].weight, model.weight = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    model.layers[0] = FullyShardedDataParallel(model.layers[0], device_id=torch.device("cpu"))
    model.layers[1] = checkpoint_wrapper(model.layers[1])
    wrapped = labelled(nn.parallel.DistributedDataParallel(model))
    with torch.no_grad(), capture(name="g") as _graph:
        wrapped(None)
    graph = saved("g")
    ours = [path for node, path in zip(graph.nodes, paths(graph), strict=True) if node.name == "some_kernel"]
    # The other parts are the wrappers' own record_function ranges.
    assert [[part for part in path.split("/") if not part.endswith(".forward")] for path in ours] == [
        ["layers.0", "leaf"],
        ["layers.1", "leaf"],
    ]


class Nested(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def nested(depth):
    model = nn.ReLU()
    for _ in range(depth):
        model = Nested(model)
    return model


def test_the_deepest_model_that_runs_without_us_runs_with_us():
    def runs(depth):
        try:
            return nested(depth)(x) is not None
        except RecursionError:
            return False

    x, limit = torch.ones(2, device="cuda"), sys.getrecursionlimit()
    depth = min(next(depth for depth in range(400, 0, -1) if runs(depth)), 256)
    if sys.version_info[:2] == (3, 12):
        depth -= 2  # Its limit on calls through C cannot be raised, and naming the deepest module takes a few.
    graphlabel.install()
    with capture(name="g") as _graph:
        assert runs(depth)
        assert not runs(limit)  # And graphlabel has nothing to say of that.
    assert paths(saved("g")) == ["/".join(["inner"] * depth)]
    assert sys.getrecursionlimit() == limit
