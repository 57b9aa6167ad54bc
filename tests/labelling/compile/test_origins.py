"""Kernels whose origin the compiler hides, and how often a compiled module counts as called."""

import pytest
import torch
from torch import nn

from graphlabel import label
from tests import null_device
from tests.labelling.compile.models import activations, in_order, launched_and_replayed, linear

pytestmark = null_device.required()


class Cache(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.register_buffer("kv", torch.zeros(8, 64))
        self.register_buffer("positions", torch.arange(8))

    def forward(self, x):
        self.write(self, x)
        return x


WRITES = {
    "add": lambda cache, x: cache.kv.add_(x),
    "copy": lambda cache, x: cache.kv.copy_(x),
    "a slice": lambda cache, x: cache.kv[2:4].copy_(x[:2]),
    "a row of a slice": lambda cache, x: cache.kv[2:4][0].mul_(x[0]),
    "by index": lambda cache, x: cache.kv.index_copy_(0, cache.positions, x),
}


@pytest.mark.parametrize("write", WRITES)
@torch.no_grad()
def test_a_write_to_a_buffer_belongs_to_the_module_that_asked_for_it(write):
    model, x = torch.compile(in_order(project=linear(), cache=Cache(WRITES[write]))), activations()
    for profile in launched_and_replayed(lambda: model(x)):
        assert profile.paths[0] == "project"
        assert set(profile.paths[1:]) == {"cache"}


@torch.no_grad()
def test_a_write_inside_a_label():
    @torch.compile
    def write(cache, x):
        with label("write"):
            cache.add_(x)

    cache, x = activations(), activations()
    for profile in launched_and_replayed(lambda: write(cache, x)):
        assert profile.paths == ["write"]


def test_the_running_statistics_of_a_batch_norm():
    model, x = torch.compile(in_order(project=linear(), norm=nn.BatchNorm1d(64))), activations()
    for profile in launched_and_replayed(lambda: model(x).detach()):
        assert {path for path, name in profile.kernels if name.startswith("triton")} == {"norm"}


@torch.no_grad()
def test_a_seed_kernel_belongs_to_all_that_use_it():
    block = in_order(first=nn.Dropout(), project=linear(), second=nn.Dropout())
    model, x = torch.compile(in_order(block=block)), activations()
    for profile in launched_and_replayed(lambda: model(x)):
        assert [path for path, name in profile.kernels if "distribution" in name] == ["block"]
        assert profile.paths[-3:] == ["block/first", "block/project", "block/second"]


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = in_order(a=linear(), b=linear(), c=linear())

    def forward(self, x):
        return self.mlp(self.mlp(x))


@torch.no_grad()
def test_calls_count_calls_and_not_kernels():
    model, x = torch.compile(in_order(loop=Loop())), activations()
    for profile in launched_and_replayed(lambda: model(x)):
        assert profile.calls == {"loop": 1, "loop/mlp": 2, "loop/mlp/a": 2, "loop/mlp/b": 2, "loop/mlp/c": 2}


@torch.no_grad()
def test_a_call_counts_once_although_another_modules_kernel_runs_in_its_middle():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = linear(), linear()

        def forward(self, x, other):
            return self.b(self.a(x) + other)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.act, self.block = nn.Tanh(), Block()

        def forward(self, x):
            return self.block(x, self.act(x))

    model, x = torch.compile(Model().cuda(), options={"pattern_matcher": False}), activations()
    for profile in launched_and_replayed(lambda: model(x)):
        assert profile.paths == ["block/a", "", "block/b"]  # The tanh is fused into the sum.
        assert profile.calls["block"] == 1


class Gate(nn.Module):
    def forward(self, x):
        return x * x.tanh()  # It uses `x` twice, so backward adds two gradients.


def test_a_backward_kernel_that_adds_its_own_gradients_keeps_its_module():
    model, x = torch.compile(in_order(up=linear(), gate=Gate(), down=linear())), activations()

    def step():
        model.zero_grad()
        model(x).backward(x)

    for profile in launched_and_replayed(step):
        assert [path for path, name in profile.kernels if "tanh" in name] == ["gate", "gate"]


def test_one_that_adds_a_gradient_from_elsewhere_does_not():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate, self.out = Gate(), linear()

        def forward(self, x):
            return x + self.out(self.gate(x))

    model, x = torch.compile(in_order(up=linear(), block=Residual(), down=linear())), activations()
    profile, _ = launched_and_replayed(lambda: (model.zero_grad(), model(x).backward(x)))
    assert [path for path, name in profile.kernels if "tanh" in name] == ["block/gate", ""]
