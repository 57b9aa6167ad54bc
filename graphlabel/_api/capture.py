"""`capture`: `torch.cuda.graph`, with labels. `save_labels`: those labels as a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from graphlabel._api import label_file
from graphlabel._api.label_modules import label_modules
from graphlabel._capture.registry import CaptureOptions, registry
from graphlabel._core.meta import snapshot
from graphlabel._core.state import ENABLED
from graphlabel._hooks import cuda_graph, profiler, ranges

#: Holds the graph patches for the replays of what `capture()` made, until `uninstall()` finds none of it alive.
HOLDER = object()


@contextlib.contextmanager
def capture(
    graph: torch.cuda.CUDAGraph | None = None,
    *,
    name: str | None = None,
    meta: Mapping[str, Any] | None = None,
    model: torch.nn.Module | None = None,
    ops: bool = False,
    memory: bool = False,
    **torch_kwargs: Any,
) -> Iterator[torch.cuda.CUDAGraph]:
    """Captures like `torch.cuda.graph(graph, **torch_kwargs)`, and notes which label each node was added in.

    Yields the graph, making one if none is given. `record_function` and NVTX ranges inside it are labels too. `model`
    adds that model's module paths. `ops=True` adds each node's op, its arguments and its source line. That needs a C++
    compiler and makes the capture slower, but the graph is the same. `memory=True` notes which label holds what in the
    graph's memory pool, for `graphlabel.memory()`. It needs a C++ compiler too.

    Where labels cannot be had, as on a driver older than CUDA 12.3, it warns once and still captures.
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a graph's name is a string, not {type(name).__name__}")
    if graph is None:
        graph = torch.cuda.CUDAGraph()
    with contextlib.ExitStack() as stack:
        if ENABLED:
            profiler.attach()
            cuda_graph.PATCHES.hold(HOLDER)
            label_file.keep_current()
            options = CaptureOptions(name, snapshot(meta), ops, explicit=True, memory=memory)
            stack.enter_context(registry.requesting(graph, options))
            stack.enter_context(ranges.following())
            if model is not None:
                stack.enter_context(label_modules(model))
        with torch.cuda.graph(graph, **torch_kwargs):
            yield graph


def save_labels(path: str | os.PathLike[str]) -> None:
    """Writes the label map of the live graphs, and of those replayed in the current or the last profile.

    Traces of the PyTorch profiler and of Nsight Systems carry their map by themselves. This file is for those that
    cannot, such as a trace that was requested from outside the process. Pass it as `--labels`. An existing file is
    replaced.
    """
    label_file.write(path, registry.label_map())
