"""Fixtures for every test that captures in its own process."""

import warnings

import pytest


@pytest.fixture(autouse=True)
def clean_slate():
    """Each test starts with no warning given, and must end with no label open and no warning that it did not expect."""
    # Not at the top, because these import torch, which must wait until the null device is loaded.
    import graphlabel
    from graphlabel._core import state
    from graphlabel._core import warnings as our_warnings
    from graphlabel._hooks import cuda_graph, profiler

    our_warnings.given.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="graphlabel:")
        yield
    cuda_graph.registry.labelled.clear()  # The traceback of a failed test keeps its graphs alive.
    graphlabel.uninstall()
    profiler.session.last = []
    assert [str(warning.message) for warning in caught if "graphlabel:" in str(warning.message)] == []
    assert state.local.thread.top is None
    assert not state.process.watching
