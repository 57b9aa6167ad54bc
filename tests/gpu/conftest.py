"""On a machine with an NVIDIA GPU, `pytest tests/gpu` uses it. Any other run of these tests is on the null device."""

import pytest

from tests.labelling.fixtures import clean_slate  # noqa: F401
from tests.null_device.plugin import state


@pytest.fixture(autouse=True, scope="session")
def device():
    import torch

    if not (torch.version.cuda and torch.cuda.is_available()):
        pytest.skip(f"needs an NVIDIA GPU or the null device: {state.why_not_active}")


@pytest.fixture(autouse=True)
def streams(side_streams_of_their_own):
    """On a GPU too, or a test of parallel branches could have none."""
