"""Ops that a compile backend calls itself, outside Inductor's code."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests import null_device
from tests.labelling.compile.models import (
    Decoder,
    Profile,
    activations,
    decoder_paths,
    in_order,
    launched_and_replayed,
    linear,
)

pytestmark = null_device.required()


def interpreting(module, inputs):
    return torch.fx.Interpreter(module).run


@pytest.mark.parametrize("backend", ["eager", "aot_eager", interpreting, "inductor"])
@torch.no_grad()
def test_every_backend_gives_the_paths_and_calls_of_the_uncompiled_model(backend):
    model, x = torch.compile(Decoder(2).cuda(), backend=backend), activations()
    for profile in launched_and_replayed(lambda: model(x)):
        assert [path for path, name in profile.kernels if "gemm" in name or name == "attention"] == decoder_paths(2)
        assert profile.calls == dict.fromkeys(["layers.0", "layers.1", *decoder_paths(2)], 1)


def test_the_cudagraphs_backend_forward_and_backward():
    model = torch.compile(in_order(up=linear(), act=nn.Tanh(), down=linear()), backend="cudagraphs")
    x = activations()

    def step():
        model.zero_grad()
        model(x).sum().backward()

    for _ in range(3):
        step()
    profile = Profile(step)
    assert [path for path, name in profile.kernels if "gemm" in name] == ["up", "down", "down", "down", "up"]
    assert [path for path, name in profile.kernels if "tanh" in name] == ["act", "act"]


@torch.no_grad()
def test_a_subgraph_does_not_repeat_the_path_of_the_op_that_runs_it():
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = linear()

        def forward(self, x):
            return checkpoint(self.inner, x, use_reentrant=False)

    model, x = torch.compile(in_order(block=Checkpointed()), backend="eager", fullgraph=True), activations()
    for profile in launched_and_replayed(lambda: model(x)):
        assert profile.paths == ["block/inner"]


@torch.no_grad()
def test_the_graph_keeps_its_source():
    graphs = []

    def keeping(module, inputs):
        graphs.append((module, inputs))
        return module

    model = torch.compile(in_order(up=linear()), backend=keeping)
    assert Profile(lambda: model(activations())).paths[-1] == "up"
    ((module, inputs),) = graphs
    assert "graphlabel" not in module.code
    assert copy.deepcopy(module)(*inputs)[0].shape == (8, 64)
    assert len(torch.fx.symbolic_trace(module).graph.nodes) == len(module.graph.nodes)
    assert b"_graphlabel_launch" not in pickle.dumps(module.code)


class Experts(nn.Module):
    """As in vLLM: an opaque op finds its module by name, and calls that module's children."""

    def __init__(self):
        super().__init__()
        self.gate = linear()
        EXPERTS.append(self)
        self.number = len(EXPERTS) - 1

    def forward(self, x):
        return run_experts(x, self.number)


EXPERTS = []


@torch.library.custom_op("graphlabel_tests::run_experts", mutates_args=[])
def run_experts(x: torch.Tensor, number: int) -> torch.Tensor:
    return EXPERTS[number].gate(x)


run_experts.register_fake(lambda x, number: torch.empty_like(x))


@pytest.mark.parametrize("options", [{"backend": "eager"}, {"mode": "reduce-overhead"}], ids=str)
@torch.no_grad()
def test_modules_that_a_custom_op_calls_are_named_from_the_ops_module(options):
    model, x = torch.compile(in_order(block=in_order(experts=Experts())), **options), activations()
    for _ in range(3):
        model(x)
    assert [path for path, name in Profile(lambda: model(x)).kernels if "gemm" in name] == ["block/experts/gate"]


class OwnCall(Decoder):
    """As vLLM's inner model: it goes to its compiled `forward` without `Module.__call__`."""

    def __call__(self, x):
        return self.compiled(x)


@pytest.mark.parametrize("options", [{"backend": "eager"}, {}, {"mode": "reduce-overhead"}], ids=str)
@torch.no_grad()
def test_a_model_with_its_own_call_keeps_its_place(options):
    model, x = in_order(model=OwnCall(2)), activations()
    model.model.compiled = torch.compile(model.model.forward, **options)
    for _ in range(3):
        model(x)
    profile = Profile(lambda: model(x))
    ours = [path for path, name in profile.kernels if "gemm" in name or name == "attention"]
    assert ours == decoder_paths(2, "model/")
    assert profile.calls["model"] == 1


def test_the_replay_of_a_backward_graph_is_no_second_call():
    model, x = in_order(first=torch.nn.Linear(64, 64), second=torch.nn.Linear(64, 64)).cuda(), torch.ones(8, 64).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")

    def step():
        model.zero_grad()
        compiled(x).sum().backward()

    for _ in range(3):
        step()
    calls = Profile(step).calls
    assert (calls["first"], calls["second"]) == (1, 1)
