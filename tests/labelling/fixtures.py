"""Fixtures for every test that captures in its own process."""

import warnings

import pytest

import graphlabel
from graphlabel._core import state as _stack
from graphlabel._core import warnings as _warnings
from graphlabel._hooks import cuda_graph as _graphs
from graphlabel._hooks import profiler as _profiler


@pytest.fixture(autouse=True)
def clean_slate():
    """Each test starts with no warning given, and must end with no label open and no warning that it did not expect."""
    _warnings.given.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="graphlabel:")
        yield
    _graphs.registry.labelled.clear()  # The traceback of a failed test keeps its graphs alive.
    graphlabel.uninstall()
    _profiler.session.last = []
    assert [str(warning.message) for warning in caught if "graphlabel:" in str(warning.message)] == []
    assert _stack.local.thread.top is None
    assert not _stack.process.watching
