"""Hugging Face's `kernels` package turns functions into modules, each of a new class called `Func`."""

import pytest
import torch
from torch import nn

from tests import null_device
from tests.labelling.compile.models import activations, in_order, launched_and_replayed

pytestmark = null_device.required()


def mixer():
    kernels = pytest.importorskip("kernels", reason="an older transformers does not bring it")

    @kernels.use_kernel_forward_from_hub("rotate")
    def rotate(x):
        return x @ x.T @ x

    @kernels.use_kernel_forward_from_hub("scan")
    def scan(x):
        return rotate(x).cumsum(0)

    @kernels.use_kernelized_func(rotate, scan)
    class Mixer(nn.Module):
        def forward(self, x):
            return scan(rotate(x))

    return Mixer()


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@torch.no_grad()
def test_each_function_has_its_own_name_once(backend):
    model, x = in_order(mixer=mixer()), activations()
    run = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    for profile in launched_and_replayed(lambda: run(x)):
        assert profile.paths == 2 * ["mixer/rotate"] + 2 * ["mixer/scan/rotate"] + ["mixer/scan"]
        assert set(profile.calls.values()) == {1}
