"""`install` and `uninstall`: labels for every capture in the process, whoever starts it."""

from __future__ import annotations

import contextlib

from graphlabel._api import capture, label_file
from graphlabel._api.label_modules import labelling_all
from graphlabel._capture.registry import CaptureOptions, registry
from graphlabel._core import warnings
from graphlabel._core.state import ENABLED, process
from graphlabel._hooks import cuda_graph, profiler, ranges
from graphlabel._hooks.compile import following_lines, forget_labels
from graphlabel._hooks.modules import PATCHES as MODULE_PATCHES

_installed = contextlib.ExitStack()


def install(*, modules: bool = True, ops: bool = False, memory: bool = False) -> None:
    """Labels every CUDA graph capture from now on, as `capture()` would, and eager kernels under a profiler.

    `modules` adds the `nn.Module` paths of whatever model runs. `ops` and `memory` are as in `capture()`. Call it
    before `torch.compile` first runs: kernels that are compiled earlier get only the labels around the compiled code.
    A second call replaces the options of the first.
    """
    if not ENABLED:
        return
    # The earlier call is undone last, so that what both need stays in place.
    with process.lock, _installed.pop_all():
        profiler.attach()
        _installed.enter_context(cuda_graph.PATCHES.held())
        _installed.enter_context(cuda_graph.SGLANG_PATCHES.held())
        _installed.enter_context(ranges.following())
        if modules:
            _installed.enter_context(labelling_all())
        if ops:
            _installed.enter_context(following_lines())
        label_file.keep_current()
        registry.set_default(CaptureOptions(ops=ops, memory=memory))


def uninstall() -> None:
    """Undoes `install()`. Graphs that `capture()` made keep their labels."""
    with process.lock:
        registry.set_default(None)
        _installed.close()
        forget_labels()
        if not any(graph.explicit for graph in registry.live()) and not process.recorders:
            label_file.stop()
            cuda_graph.PATCHES.release(capture.HOLDER)
            if not cuda_graph.PATCHES.active and not MODULE_PATCHES.active:
                profiler.detach()


def reset() -> None:
    """Forgets every graph, open label and warning, and uninstalls. Not public: tests start afresh with it."""
    with process.lock:
        registry.reset()
        process.reset()
        warnings.reset()
        uninstall()
