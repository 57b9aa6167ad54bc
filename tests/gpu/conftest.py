"""`make test-gpu` and `pytest tests/gpu` use an NVIDIA GPU if there is one. Any other run is on the null device."""

import os
from pathlib import Path

import pytest

from tests import null_device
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


@pytest.fixture(autouse=True)
def first_records_are_lost(monkeypatch):
    """As with the CUPTI that torch brings. A real GPU ignores this, and loses what it will."""
    for name, value in null_device.variables(lost=os.environ.get("NULL_DEVICE_LOST", range(3))).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def recordings(tmp_path):
    """The folder for traces that are worth keeping. Under `make test-gpu` it goes into the archive."""
    return Path(os.environ.get("GRAPHLABEL_TEST_RECORDINGS", tmp_path))
