"""Puts pytest's own process on the null device, so that all the tests share one start of torch.

The exception is `pytest tests/gpu` on a machine with an NVIDIA driver, which uses the GPU.
"""

import importlib.metadata
import os
import types
from pathlib import Path

import pytest
from packaging.version import Version

from . import Unavailable, activate, is_active, settings

GPU_TESTS = Path(__file__).resolve().parent.parent / "gpu"
STREAMS_IN_TORCHS_POOL = 32

state = types.SimpleNamespace(why_not_active="this run uses the GPU, and these tests need the null device")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_gpu: needs computed values or real times, which the null device lacks")
    chosen = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    if has_nvidia_driver() and all(path.is_relative_to(GPU_TESTS) for path in chosen):
        return
    try:
        activate()
    except Unavailable as error:
        state.why_not_active = str(error)
        return
    if Version(importlib.metadata.version("torch")) < Version("2.14"):
        # Its compile workers look for a GPU, and they are not on the null device.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def has_nvidia_driver():
    return any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))  # The second is WSL's.


def pytest_report_header():
    return "device: the null device, a simulator" if is_active() else f"no null device: {state.why_not_active}"


def pytest_collection_modifyitems(config, items):
    if is_active():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("real_gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("real_gpu")]


@pytest.fixture
def side_streams_of_their_own():
    """Keeps a test's `torch.cuda.Stream()` from being the very stream that it captures on.

    torch hands out a pool of streams in turn, and keeps one of them for all captures. Which comes next depends on the
    tests that ran before, so this moves on to just after that one.
    """
    import torch

    capture_stream = torch.cuda.graph.default_capture_stream
    if capture_stream is not None:
        assert any(torch.cuda.Stream(capture_stream.device) == capture_stream for _ in range(STREAMS_IN_TORCHS_POOL))


@pytest.fixture
def well_behaved_device(side_streams_of_their_own):
    """Undoes the settings that a test has changed, and fails the test if it made an illegal call to the driver."""
    import torch

    from . import gpu

    before = settings.snapshot()
    if torch.__version__ < "2.14":
        # An older torch launches them even for a graph that draws no random number, which would spoil every count.
        settings.hide_rng_fills = True
    gpu.take_illegal_calls()
    yield
    settings.restore(before)
    gpu.fail_after(None)
    assert gpu.take_illegal_calls() == 0
