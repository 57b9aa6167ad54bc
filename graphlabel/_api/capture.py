"""`capture`: `torch.cuda.graph`, with labels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._core import meta as _meta
from .._core.state import ENABLED
from .._hooks import cuda_graph as _graphs
from .._hooks import profiler as _profiler
from .._hooks import ranges as _ranges
from .._hooks.modules import label_modules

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
    **torch_kwargs: Any,
) -> Iterator[torch.cuda.CUDAGraph]:
    """Captures like `torch.cuda.graph(graph, **torch_kwargs)`, and notes which label each node was added in.

    Yields the graph, making one if none is given. `record_function` and NVTX ranges inside it are labels too. `model`
    adds that model's module paths. `ops=True` adds each node's ATen op, input shapes and source line, and makes the
    capture slower; replays cost the same.

    Where labels cannot be had, as on a driver older than CUDA 12.3, it warns once and still captures.
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a graph's name is a string, not {type(name).__name__}")
    if graph is None:
        graph = torch.cuda.CUDAGraph()
    with contextlib.ExitStack() as stack:
        if ENABLED:
            _profiler.attach()
            _graphs.PATCHES.hold(HOLDER)
            _graphs.registry.requests[graph] = _graphs.Request(name, _meta.snapshot(meta), ops, explicit=True)
            stack.callback(_graphs.registry.requests.pop, graph)
            stack.enter_context(_ranges.following())
            if model is not None:
                stack.enter_context(label_modules(model))
        with torch.cuda.graph(graph, **torch_kwargs):
            yield graph
