"""Follows the PyTorch profiler, whoever starts it, and puts the labels of the replayed graphs into its trace."""

from __future__ import annotations

import inspect
import json
import weakref
from collections.abc import Callable
from typing import Any

from graphlabel._capture import tracker
from graphlabel._capture.registry import registry
from graphlabel._core.meta import snapshot
from graphlabel._core.state import local, process
from graphlabel._core.warnings import debug, warn_fault
from graphlabel._hooks import checkpoint, first_records
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime
from trace_tools.model import labelmap

Function = Callable[..., Any]

#: The packed map of each finished profile, by its results, until it is exported.
_maps: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


def attach() -> None:
    """Connects labels to torch: from now on captures and profiles hear of them."""
    with process.lock:
        if process.tracker is None:
            PATCHES.hold(process)
            first_records.PATCHES.hold(process)
            checkpoint.PATCHES.hold(process)
            process.set_tracker(tracker.TorchTracker())
            process.set_profiling(runtime.is_profiling())


def detach() -> None:
    """Undoes `attach`, unless a capture or a profile is running. The next label or capture attaches again."""
    with process.lock:
        if not process.profiling and not process.recorders:
            PATCHES.release(process)
            first_records.PATCHES.release(process)
            checkpoint.PATCHES.release(process)
            process.set_tracker(None)


@runtime.untraced
def _started() -> None:
    """Shows the new profile the labels that are already open."""
    process.set_profiling(True)
    for frame in reversed(list(local.thread.frames())):
        if not frame.markers:
            frame.meta = snapshot(frame.meta)
            tracker.open_markers(frame)


@runtime.untraced
def _stopping() -> str | None:
    """Adds the label map to the trace, and returns it. The profiler ignores metadata that comes after its stop."""
    process.set_profiling(False)
    # A marker points into this profile's buffers, so none may outlive it.
    for thread in process.threads():
        for frame in thread.frames():
            tracker.close_markers(frame)
    graphs = registry.end_profile()
    debug(f"a profile has ended, in which {sum(bool(g.nodes) for g in graphs)} different labelled graphs were replayed")
    if not graphs or not runtime.profiler_writes_traces():
        return None
    packed = json.dumps(labelmap.pack(graphs))
    runtime.add_trace_metadata(labelmap.TRACE_KEY_PREFIX, packed)
    return packed


def _start(original: Function) -> Function:
    def start(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        try:
            _started()
        except Exception as error:
            warn_fault("a trace lacks the labels that were open when it began", error, "profiler_start")
        return result

    return start


def _stop(original: Function) -> Function:
    def stop(*args: Any, **kwargs: Any) -> Any:
        packed = None
        try:
            packed = _stopping()
        except Exception as error:
            warn_fault("a trace lacks its label map", error, "profiler_stop")
        results = original(*args, **kwargs)
        if packed is not None and results is not None:
            _maps[results] = packed
        return results

    return stop


def _export(original: Function) -> Function:
    """Where torch has a second exporter, written in Python, that one sees only the metadata passed to it."""
    signature = inspect.signature(original)
    if "metadata" not in signature.parameters:
        return original

    def export_chrome_trace(self: Any, *args: Any, **kwargs: Any) -> Any:
        results = runtime.profiler_results(self)
        if results is None or results not in _maps:
            return original(self, *args, **kwargs)
        call = signature.bind(self, *args, **kwargs)
        theirs = call.arguments.get("metadata") or {}
        call.arguments["metadata"] = {**theirs, labelmap.TRACE_KEY_PREFIX: _maps[results]}
        return original(*call.args, **call.kwargs)

    return export_chrome_trace


PATCHES = Patches(
    "the profiler",
    {
        runtime.START_PROFILER: _start,
        runtime.STOP_PROFILER: _stop,
        "torch.autograd.profiler:profile.export_chrome_trace": _export,
    },
)
