"""These tests need an NVIDIA GPU. tests/labelling runs them on the simulator too, which shows only that they run."""

import pytest
import torch

from tests import simulator
from tests.labelling.fixtures import clean_slate  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def gpu():
    if not (simulator.is_active() or (torch.version.cuda and torch.cuda.is_available())):
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def real_gpu():
    if simulator.is_active():
        pytest.skip("the simulator has nothing to say about this")
