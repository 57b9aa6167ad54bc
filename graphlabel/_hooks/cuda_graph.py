"""Follows each `torch.cuda.CUDAGraph` from capture to replay, and holds its labels for as long as it lives."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trace_tools.model import labelmap, markers
from trace_tools.util.atomic import atomic_write

from .. import _driver
from .._capture.build_map import OutOfOrder, build_graph
from .._capture.recorder import Recorder, current_stream
from .._core import meta as _meta
from .._core.state import ancestry, local, process
from .._core.warnings import warn_fault, warn_once
from .._torch_private import runtime as core
from . import aten_ops as _ops
from . import autograd as _backward
from . import engine_batch_size as _engines
from . import profiler as _profiler
from .patches import Patches


@dataclass(frozen=True)
class Request:
    """How to label a capture."""

    name: str | None = None
    meta: dict[str, Any] | None = None
    ops: bool = False
    #: The user called `capture()`, so the labels around it are meant for the graph.
    explicit: bool = False


class ReplayListener(NamedTuple):
    """Both are called with the graph, outside its marker, so they may start and stop a profiler."""

    before: Callable[[Any], None]
    after: Callable[[Any], None]


@dataclass(eq=False)
class _Labelled:
    graph: labelmap.Graph
    explicit: bool
    #: Kept alive for a backward that is captured later.
    history: _backward.History
    exec_ids: set[int] = field(default_factory=set)

    def as_graph(self) -> labelmap.Graph:
        graph = self.graph
        return labelmap.Graph(graph.key, graph.name, tuple(self.exec_ids), graph.scopes, graph.nodes, graph.meta)


class _Recording(NamedTuple):
    recorder: Recorder
    request: Request
    name: str
    cleanup: contextlib.ExitStack


class _Registry:
    def __init__(self) -> None:
        #: Applies to every capture that has no request of its own. Set by `install()`.
        self.default: Request | None = None
        self.requests: weakref.WeakKeyDictionary[Any, Request] = weakref.WeakKeyDictionary()
        self.recordings: weakref.WeakKeyDictionary[Any, _Recording] = weakref.WeakKeyDictionary()
        self.labelled: weakref.WeakKeyDictionary[Any, _Labelled] = weakref.WeakKeyDictionary()
        self.listeners: list[ReplayListener] = []
        self.numbers = itertools.count()


registry = _Registry()


def save_labels(path: str | os.PathLike[str]) -> None:
    """Writes the label map of the live graphs, and of those replayed in the current or the last profile.

    The PyTorch profiler's traces carry their map by themselves. This file is for those that cannot, such as a trace
    that was requested from outside the process. Pass it as `--labels`. An existing file is replaced.
    """
    live = list(registry.labelled.items())
    for graph, labelled in live:
        _note_exec_id(graph, labelled)
    graphs = [*(labelled.as_graph() for _, labelled in live), *_profiler.session.recent()]
    with atomic_write(path) as file:
        file.write(labelmap.dumps(_profiler.merged(graphs)))


def listening(before: Callable[[Any], None], after: Callable[[Any], None]) -> contextlib.ExitStack:
    """Calls back around each replay of any graph, a failed one too, until the result is closed."""
    listener = ReplayListener(before, after)
    registry.listeners.append(listener)
    stack = PATCHES.held()
    stack.callback(registry.listeners.remove, listener)
    return stack


def has_explicit_graphs() -> bool:
    return any(labelled.explicit for labelled in list(registry.labelled.values()))


@core.untraced
def _begin(graph: Any) -> None:
    registry.labelled.pop(graph, None)
    request = registry.requests.get(graph, registry.default)
    if request is None:
        return
    local.thread.in_seen_capture = True
    name = request.name if request.name is not None else f"graph{next(registry.numbers)}{_engines.batch_suffix()}"
    driver, stream = _driver.connect(), current_stream()
    capture = driver.capture_on(driver.stream(stream))
    if capture is None:
        raise _driver.DriverError("the current stream is not capturing")
    for frame in ancestry(local.thread.top):
        if not frame.captured:
            frame.meta = _meta.snapshot(frame.meta)
            frame.outer = request.explicit and frame.kind == "label"
    recorder = Recorder(driver, stream, capture)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(recorder.stop)
        recorder.start()
        cleanup.enter_context(PATCHES.held())  # To see it end, even after uninstall().
        cleanup.enter_context(_backward.PATCHES.held())
        if request.ops:
            cleanup.enter_context(_ops.watching())
        registry.recordings[graph] = _Recording(recorder, request, _meta.text(name), cleanup.pop_all())


@core.untraced
def _end(graph: Any) -> _Labelled | None:
    local.thread.in_seen_capture = False
    recording = registry.recordings.pop(graph, None)
    if recording is None:
        return None
    recorder, request, name, cleanup = recording
    with cleanup:
        # Reading makes several objects per node and no cycle. Collections in between would double its time.
        if gc.isenabled():
            gc.disable()
            cleanup.callback(gc.enable)
        listing = recorder.finish()
        if listing is None:
            return None
        built = build_graph(recorder, listing, name, request.meta)
        del listing
    return _Labelled(built, request.explicit, _backward.History(recorder.spans))


@contextlib.contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except _driver.Unsupported as error:
        warn_once("no_driver", f"graphs get no labels: {error}")
    except OutOfOrder:
        warn_once(
            "node_order",
            "a graph has no labels: the driver does not list its nodes in the order in which they were added. Profile "
            "an eager run of the same step, and pass that trace as --labels",
        )
    except Exception as error:
        warn_fault("a graph has no labels", error)


def _note_exec_id(graph: Any, labelled: _Labelled) -> None:
    """Each instantiation has a new id. Under `keep_graph` there may be none yet, and before torch 2.9 we cannot ask."""
    driver = _driver.connect()
    if driver.has_ids and hasattr(graph, "raw_cuda_graph_exec"):
        with contextlib.suppress(RuntimeError, _driver.DriverError):
            labelled.exec_ids.add(driver.exec_id(graph.raw_cuda_graph_exec()))


def _capture_begin(original: Callable[..., Any]) -> Callable[..., Any]:
    def capture_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        with _warning_on_failure():
            _begin(self)
        return result

    return capture_begin


def _capture_end(original: Callable[..., Any]) -> Callable[..., Any]:
    def capture_end(self: Any, *args: Any, **kwargs: Any) -> Any:
        labelled = None
        with _warning_on_failure():
            labelled = _end(self)  # First, because ending the capture destroys the graph.
        result = original(self, *args, **kwargs)
        if labelled is not None:
            registry.labelled[self] = labelled
            with _warning_on_failure():
                _note_exec_id(self, labelled)
        return result

    return capture_end


def _reset(original: Callable[..., Any]) -> Callable[..., Any]:
    def reset(self: Any, *args: Any, **kwargs: Any) -> Any:
        registry.labelled.pop(self, None)
        if (unfinished := registry.recordings.pop(self, None)) is not None:
            unfinished.cleanup.close()
        return original(self, *args, **kwargs)

    return reset


def _replay(original: Callable[..., Any]) -> Callable[..., Any]:
    listeners = registry.listeners

    def replay(self: Any) -> Any:
        if process.profiling or listeners:
            return _watched_replay(original, self)
        return original(self)

    return replay


@core.untraced
def _watched_replay(original: Callable[..., Any], graph: Any) -> Any:
    listeners = tuple(registry.listeners)
    for listener in listeners:
        listener.before(graph)
    try:
        if not process.profiling:
            return original(graph)
        labelled = registry.labelled.get(graph)
        with core.marker(markers.replay_marker(markers.UNLABELLED if labelled is None else labelled.graph.key)):
            result = original(graph)
        if labelled is None:
            return result
        try:
            _note_exec_id(graph, labelled)
            _profiler.session.replayed[labelled] = labelled.as_graph
        except Exception as error:
            warn_fault("a trace lacks the labels of a graph", error)
        return result
    finally:
        for listener in reversed(listeners):
            listener.after(graph)


# torch's own graph hooks (2.14) cannot replace these: the one for the end of a capture runs when the graph is gone.
PATCHES = Patches(
    "CUDA graphs",
    {
        "torch.cuda.graphs:CUDAGraph.capture_begin": _capture_begin,
        "torch.cuda.graphs:CUDAGraph.capture_end": _capture_end,
        "torch.cuda.graphs:CUDAGraph.reset": _reset,
        "torch.cuda.graphs:CUDAGraph.replay": _replay,
    },
)
