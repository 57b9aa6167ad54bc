"""Fails when torch moves a private name that graphlabel uses. The other tests here show that each still works."""

import functools
import importlib
import inspect

import pytest
import torch

from graphlabel._torch_private import compiler, inductor
from graphlabel._torch_private import runtime as core


def targets(module):
    return [value for name, value in vars(module).items() if name.isupper() and isinstance(value, str) and ":" in value]


def resolve(target):
    module, _, path = target.partition(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


@pytest.mark.parametrize(
    "target", targets(core) + (targets(compiler) + targets(inductor) if compiler.CARRIES_METADATA else [])
)
def test_what_we_patch_exists(target):
    assert callable(resolve(target)) or target == core.NVTX_LIBRARY


def test_names_in_modules():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import _CHECKPOINT_WRAPPED_MODULE
    from torch.distributed.fsdp._common_utils import FSDP_WRAPPED_MODULE

    module = torch.nn.Identity()
    (compiled,) = core.children(torch.compile(module, backend="eager"))
    assert {compiled, FSDP_WRAPPED_MODULE, _CHECKPOINT_WRAPPED_MODULE} == core.WRAPPED_MODULES
    assert torch.nn.Module.__call__.__code__.co_name in core.MODULE_METHODS
    module.compile(backend="eager")
    assert callable(vars(module)[core.COMPILED_CALL])


def test_autograd_numbers_its_nodes():
    number = core.next_sequence_number()
    result = torch.ones((), requires_grad=True) * 2
    assert (core.sequence_number(result.grad_fn), core.next_sequence_number()) == (number, number + 1)
    inside = []
    result.register_hook(lambda _: inside.append(core.backward_call_id()))
    result.backward()
    assert core.backward_call_id() == -1 < inside[0]


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_engines_arguments(monkeypatch, create_graph):
    seen, x = [], torch.ones((), requires_grad=True)

    def run(outputs, *args, **kwargs):
        seen.append(core.creates_graph(args, kwargs))
        return (None,)

    monkeypatch.setattr(core.RUN_BACKWARD.replace(":", "."), run)
    torch.autograd.grad(x * 2, x, retain_graph=not create_graph, create_graph=create_graph)
    torch.autograd.backward(x * 2, retain_graph=not create_graph, create_graph=create_graph)
    assert seen == [create_graph] * 2


@pytest.mark.skipif(not compiler.CARRIES_METADATA, reason="needs torch 2.10")
def test_arguments_that_we_take_by_position():
    def first(target, count):
        return list(inspect.signature(resolve(target)).parameters)[:count]

    assert first(compiler.TRACE_MODULE, 9) == ["module_key", "source", "tx", "mod"]
    assert first(inductor.CACHE_KEY, 2) == ["self", "gm"]
    assert first(compiler.REPLACE_PATTERN, 2) == ["match", "graph"]
