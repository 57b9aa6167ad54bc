"""Fixtures for every test that captures in its own process."""

import warnings

import pytest


@pytest.fixture(autouse=True)
def clean_slate():
    """Each test starts with no warning given, and must end with no label open and no warning that it did not expect."""
    # Not at the top, because these import torch, which must wait until the null device is loaded.
    from graphlabel._api.install import reset, uninstall
    from graphlabel._capture.registry import registry
    from graphlabel._core.state import local, process

    reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="graphlabel:")
        yield
    registry.reset()  # The traceback of a failed test keeps its graphs alive.
    uninstall()
    assert [str(warning.message) for warning in caught if "graphlabel:" in str(warning.message)] == []
    assert local.thread.top is None
    assert not process.watching
