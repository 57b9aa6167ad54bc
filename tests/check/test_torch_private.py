"""Fails when torch or Triton moves a private name that the check uses. The other tests show that each still works."""

import importlib

import pytest

from graphlabel._torch_private import checking, graph_trees
from tests.labelling.test_torch_private import resolve, targets


@pytest.mark.parametrize(
    "target", [*targets(checking), *checking.SYNCHRONIZE_DEVICE, *checking.RUN_CUSTOM_BACKWARD, *graph_trees.EVENTS]
)
def test_what_we_patch_exists(target):
    assert callable(resolve(target))


def test_the_modules_that_we_look_for_on_the_stack_exist():
    assert checking.SYNCHRONIZE_DEVICE and checking.RUN_CUSTOM_BACKWARD
    if graph_trees.EVENTS:
        for module in (*checking.COMPILING_MODULES, graph_trees.ENTRY_MODULE):
            assert importlib.import_module(module)
        assert resolve(f"{graph_trees.MODULE}:CUDAGraphNode.{graph_trees.RECORDING_FUNCTION}")
