"""Follows the PyTorch profiler, whoever starts it, and puts the labels of the replayed graphs into its trace."""

from __future__ import annotations

import inspect
import json
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from .._capture import tracker as _scopes
from .._core import meta as _meta
from .._core.state import local, process
from .._core.warnings import warn_fault
from .._torch_private import runtime as core
from . import checkpoint as _checkpoint
from .patches import Patches

if TYPE_CHECKING:
    from trace_tools.model.labelmap import Graph

_TRACE_KEY = "graphlabel"


class _Session:
    def __init__(self) -> None:
        #: The graphs replayed in the current profile. They are kept until it stops, even if the user frees them.
        self.replayed: dict[object, Callable[[], Graph]] = {}
        self.last: list[Graph] = []
        #: The packed map of each finished profile, by its results.
        self.maps: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()

    def current(self) -> list[Graph]:
        return [graph() for graph in list(self.replayed.values())]

    def recent(self) -> list[Graph]:
        return [*self.current(), *self.last]


session = _Session()


def attach() -> None:
    with process.lock:
        if process.scopes is None:
            PATCHES.hold(session)
            _checkpoint.PATCHES.hold(session)
            process.scopes = _scopes
            process.profiling = core.is_profiling()
            process.update()


def detach() -> None:
    """Until the next label or capture."""
    with process.lock:
        if not process.watching:
            PATCHES.release(session)
            _checkpoint.PATCHES.release(session)
            process.scopes = None


def merged(graphs: Iterable[Graph]) -> list[Graph]:
    """One graph per key: equal captures differ only in their executables."""
    from msgspec.structs import replace

    by_key: dict[str, Graph] = {}
    for graph in graphs:
        exec_ids = {*graph.exec_ids, *by_key.get(graph.key, graph).exec_ids}
        by_key[graph.key] = replace(graph, exec_ids=tuple(sorted(exec_ids)))
    return list(by_key.values())


@core.untraced
def _started() -> None:
    process.profiling = True
    process.update()
    for frame in reversed(list(local.thread.frames())):
        if not frame.markers:
            frame.meta = _meta.snapshot(frame.meta)
            _scopes.open_markers(frame)


@core.untraced
def _stopping() -> str | None:
    """Metadata is lost unless it is added while the profiler records."""
    process.profiling = False
    process.update()
    # A marker points into this profile's buffers, so none may outlive it.
    with process.lock:
        threads = list(process.threads)
    for thread in threads:
        for frame in thread.frames():
            _scopes.close_markers(frame)
    session.last = merged(session.current()) if session.replayed else []
    session.replayed.clear()
    if not session.last or not core.profiler_writes_traces():
        return None
    from trace_tools.model.labelmap import pack

    packed = json.dumps(pack(session.last))
    core.add_trace_metadata(_TRACE_KEY, packed)
    return packed


def _start(original: Callable[..., Any]) -> Callable[..., Any]:
    def start(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        try:
            _started()
        except Exception as error:
            warn_fault("a trace lacks the labels that were open when it began", error)
        return result

    return start


def _stop(original: Callable[..., Any]) -> Callable[..., Any]:
    def stop(*args: Any, **kwargs: Any) -> Any:
        packed = None
        try:
            packed = _stopping()
        except Exception as error:
            warn_fault("a trace lacks its label map", error)
        results = original(*args, **kwargs)
        if packed is not None and results is not None:
            session.maps[results] = packed
        return results

    return stop


def _export(original: Callable[..., Any]) -> Callable[..., Any]:
    """Where torch has a second exporter, written in Python, that one sees only the metadata passed to it."""
    signature = inspect.signature(original)
    if "metadata" not in signature.parameters:
        return original

    def export_chrome_trace(self: Any, *args: Any, **kwargs: Any) -> Any:
        results = core.profiler_results(self)
        if results is None or results not in session.maps:
            return original(self, *args, **kwargs)
        call = signature.bind(self, *args, **kwargs)
        call.arguments["metadata"] = {**(call.arguments.get("metadata") or {}), _TRACE_KEY: session.maps[results]}
        return original(*call.args, **call.kwargs)

    return export_chrome_trace


PATCHES = Patches(
    "the profiler",
    {
        core.START_PROFILER: _start,
        core.STOP_PROFILER: _stop,
        "torch.autograd.profiler:profile.export_chrome_trace": _export,
    },
)
