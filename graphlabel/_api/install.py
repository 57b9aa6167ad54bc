"""`install` and `uninstall`: labels for every capture in the process, whoever starts it."""

from __future__ import annotations

import contextlib

from .._core.state import ENABLED, process
from .._hooks import compile as _compile
from .._hooks import cuda_graph as _graphs
from .._hooks import modules as _modules
from .._hooks import profiler as _profiler
from .._hooks import ranges as _ranges
from . import capture as _capture

_installed = contextlib.ExitStack()


def install(*, modules: bool = True, ops: bool = False) -> None:
    """Labels every CUDA graph capture from now on, as `capture()` would, and eager kernels under the profiler.

    `modules` adds the `nn.Module` paths of whatever model runs. `ops` is as in `capture()`. Call it before
    `torch.compile` first runs: kernels that are compiled earlier get only the labels around the compiled code.
    A second call replaces the options of the first.
    """
    if not ENABLED:
        return
    # The earlier call is undone last, so that what both need stays in place.
    with process.lock, _installed.pop_all():
        _profiler.attach()
        _installed.enter_context(_graphs.PATCHES.held())
        _installed.enter_context(_ranges.following())
        if modules:
            _installed.enter_context(_modules.labelling_all())
        _graphs.registry.default = _graphs.Request(ops=ops)


def uninstall() -> None:
    """Undoes `install()`. Graphs that `capture()` made keep their labels."""
    with process.lock:
        _graphs.registry.default = None
        _installed.close()
        _compile.forget_labels()
        if not _graphs.has_explicit_graphs() and not process.recorders:
            _graphs.PATCHES.release(_capture.HOLDER)
            if not _graphs.PATCHES.active and not _modules.PATCHES.active:
                _profiler.detach()
