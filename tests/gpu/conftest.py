"""These tests need an NVIDIA GPU. tests/runtime runs them on the simulator too, which shows only that they run."""

import pytest

from tests import simulator


def _why_not():
    try:
        import torch
    except ImportError:
        return "needs torch"
    return (
        None if torch.cuda.is_available() and (torch.version.cuda or simulator.is_active()) else "needs an NVIDIA GPU"
    )


@pytest.fixture(autouse=True, scope="session")
def gpu():
    if reason := _why_not():
        pytest.skip(reason)


@pytest.fixture
def real_gpu():
    if simulator.is_active():
        pytest.skip("the simulator has nothing to say about this")


from tests.runtime.fixtures import clean_slate  # noqa: E402, F401
