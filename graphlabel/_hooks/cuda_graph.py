"""Follows each `torch.cuda.CUDAGraph` and `torch.accelerator.Graph` from its capture to its replays."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from graphlabel import _driver
from graphlabel._capture.build_map import build_graph, frame_paths
from graphlabel._capture.memory import MemoryLog
from graphlabel._capture.node_counts import OutOfOrder
from graphlabel._capture.recorder import Recorder, recorders
from graphlabel._capture.registry import CapturedGraph, CaptureInProgress, ReplayListener, TorchGraph, registry
from graphlabel._core import meta, nvtx
from graphlabel._core.frames import ancestry
from graphlabel._core.state import local, process
from graphlabel._core.warnings import debug, is_debugging, warn_fault, warn_once
from graphlabel._hooks import aten_ops, autograd, collectives, failed_capture
from graphlabel._hooks.engines import batch_suffix
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import engines, runtime
from graphlabel._torch_private.allocator_log import CannotRecord
from trace_tools.model import markers

Function = Callable[..., Any]


def listening(before: Callable[[TorchGraph], None], after: Callable[[TorchGraph], None]) -> contextlib.ExitStack:
    """Calls back around each replay of any graph, a failed one too, until the result is closed."""
    listener = ReplayListener(before, after)
    registry.add_listener(listener)
    stack = PATCHES.held()
    stack.callback(registry.remove_listener, listener)
    return stack


@runtime.untraced
def _begin(graph: TorchGraph) -> None:
    registry.forget(graph)
    options = registry.options_for(graph)
    if options is None or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return  # Without CUDA it is the graph of another kind of accelerator.
    local.thread.in_seen_capture = True
    name = options.name
    if name is None:
        name = f"graph{registry.next_number()}{batch_suffix()}"
    driver, stream = _driver.connect(), runtime.current_stream()
    debug(f"the driver supports CUDA {driver.cuda_version}; node ids: {'yes' if driver.has_ids else 'no'}", once=True)
    capture = driver.capture_on(driver.stream(stream))
    if capture is None:
        raise _driver.DriverError("the current stream is not capturing")
    for frame in ancestry(local.thread.top):
        if not frame.captured:
            frame.meta = meta.snapshot(frame.meta)
            frame.outer = options.explicit and frame.kind == "label"
    recorder = Recorder(driver, stream, capture, notes_ops=options.ops)
    with contextlib.ExitStack() as cleanup:
        if registry.records_memory(options):
            with _warning_without_memory():
                recorder.memory = MemoryLog(stream)
                cleanup.callback(recorder.memory.stop)
        cleanup.callback(recorder.stop)
        recorder.start()
        cleanup.enter_context(PATCHES.held())  # To see it end, even after uninstall().
        cleanup.enter_context(WAIT_PATCHES.held())
        cleanup.enter_context(autograd.PATCHES.held())
        cleanup.enter_context(collectives.observing())
        if options.ops:
            cleanup.enter_context(aten_ops.observing())
        registry.begin_capture(graph, CaptureInProgress(recorder, options, meta.text(name), cleanup.pop_all()))


@runtime.untraced
def _end(capture: CaptureInProgress) -> CapturedGraph | None:
    recorder, options, name, cleanup = capture
    with cleanup:
        _explain_lack_of_memory(recorder)
        # Reading makes several objects per node and no cycle. Collections in between would double its time.
        if gc.isenabled():
            gc.disable()
            cleanup.callback(gc.enable)
        listing = recorder.finish()
        if listing is None:
            debug(f"the capture of {name!r} has failed, so it has no labels")
            return None
        built = build_graph(recorder, listing, name, options.meta)
        del listing
    if is_debugging():
        labelled = sum(node.scope is not None for node in built.nodes)
        debug(f"captured {name!r} (key {built.key}): {len(built.nodes)} nodes, {labelled} of them labelled")
    return CapturedGraph(built, options.explicit, recorder.spans)


def _explain_lack_of_memory(recorder: Recorder) -> None:
    """A capture is ended by `with` or by `finally`, so the error that cut it short is the one being handled."""
    error = sys.exc_info()[1]
    if recorder.memory is not None and isinstance(error, torch.OutOfMemoryError):
        with _warning_without_memory():
            if note := recorder.memory.largest_owners(frame_paths(recorder)):
                failed_capture.add_note(error, note)


@runtime.untraced
def _add_memory(graph: TorchGraph, captured: CapturedGraph, recorder: Recorder) -> None:
    if recorder.memory is not None:
        with _warning_without_memory():
            captured.add_memory(recorder.memory.measure(graph.pool(), frame_paths(recorder)))


@contextlib.contextmanager
def _warning_without_memory() -> Iterator[None]:
    try:
        yield
    except CannotRecord as error:
        warn_once("no_memory", f"memory is not recorded: {error}")
    except Exception as error:
        warn_fault("a graph's memory is not recorded", error, "memory")


@contextlib.contextmanager
def _warning_on_failure(kind: str) -> Iterator[None]:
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
        warn_fault("a graph has no labels", error, kind)


def _capture_begin(original: Function) -> Function:
    def capture_begin(self: TorchGraph, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        with _warning_on_failure("capture_begin"):
            _begin(self)
        return result

    return capture_begin


def _capture_end(original: Function) -> Function:
    """Also for `capture_end_pre`. Where `capture_end` calls that, the inner call finds nothing left to do."""

    def capture_end(self: TorchGraph, *args: Any, **kwargs: Any) -> Any:
        local.thread.in_seen_capture = False
        capture, captured = registry.end_capture(self), None
        if capture is None:
            return original(self, *args, **kwargs)
        with _warning_on_failure("capture_end"):
            captured = _end(capture)  # First, because ending the capture destroys the graph.
        try:
            result = original(self, *args, **kwargs)
        except RuntimeError as error:
            failed_capture.explain(error, capture.recorder)
            raise
        # torch refuses some ops itself, which leaves the capture good. Its error is then the one being handled.
        failed_capture.explain(sys.exc_info()[1], capture.recorder)
        if captured is not None:
            _add_memory(self, captured, capture.recorder)
            registry.keep(self, captured)
            with _warning_on_failure("executable_id"):
                captured.note_executable(self)
        return result

    return capture_end


def _reset(original: Function) -> Function:
    def reset(self: TorchGraph, *args: Any, **kwargs: Any) -> Any:
        registry.forget(self)
        return original(self, *args, **kwargs)

    return reset


def _replay(original: Function) -> Function:
    def replay(self: TorchGraph) -> Any:
        if process.watching or registry.listeners:
            return _watched_replay(original, self)
        return original(self)

    return replay


def _replay_in_sglang(original: Function) -> Function:
    """With its graph deduplication, SGLang never calls a graph's `replay`.

    Graphs that differ only in their arguments share an executable, which it updates from the wanted graph and then
    launches itself. That is a replay of the wanted graph.
    """

    def replay(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        captured = engines.sglang_captured_graph(graph)
        if captured is not None and (process.watching or registry.listeners):
            return _watched_replay(lambda _: original(self, graph, *args, **kwargs), captured)
        return original(self, graph, *args, **kwargs)

    return replay


@runtime.untraced
def _watched_replay(original: Function, graph: TorchGraph) -> Any:
    listeners = registry.listeners
    for listener in listeners:
        listener.before(graph)
    try:
        return _marked_replay(original, graph) if process.profiling or nvtx.TOOL_ATTACHED else original(graph)
    finally:
        for listener in reversed(listeners):
            listener.after(graph)


def _marked_replay(original: Function, graph: TorchGraph) -> Any:
    """Tells whoever records which graph the launch belongs to, and gets that graph's labels to them."""
    captured = registry.labels_of(graph)
    key, name = (markers.UNLABELLED, "") if captured is None else (captured.graph.key, captured.graph.name)
    marker = markers.replay_marker(key, name)
    if process.profiling:
        # It ends before the launch. The profiler credits a launch's kernels to the innermost event around it, and
        # `key_averages()` would then show the graph's time once more, in a row of ours.
        with runtime.marker(marker):
            pass
    if nvtx.TOOL_ATTACHED:
        nvtx.push(marker)
    try:
        result = original(graph)
    finally:
        if nvtx.TOOL_ATTACHED:
            nvtx.pop()
    if captured is not None:
        try:
            captured.note_executable(graph)
            if process.profiling:
                registry.note_profiled(captured)
            # An NVTX tool may start to record at any time, and does not tell us. So the map goes with every replay.
            for mark in captured.nvtx_marks() if nvtx.TOOL_ATTACHED else ():
                nvtx.mark(mark)
        except Exception as error:
            warn_fault("a trace lacks the labels of a graph", error, "replay")
    return result


def _event_wait(original: Function) -> Function:
    """`Stream.wait_stream` and `Stream.wait_event` end here too."""

    def wait(self: Any, stream: Any = None) -> Any:
        result = original(self, stream)
        _note_wait(stream)
        return result

    return wait


@runtime.untraced
def _note_wait(stream: Any) -> None:
    stream = torch.cuda.current_stream() if stream is None else stream
    if runtime.is_from_torchs_pool(stream):
        for recorder in recorders():
            recorder.note_wait(stream.cuda_stream)


def on_every_graph_class(
    **methods: Callable[[Function], Function],
) -> Mapping[str, Callable[[Function], Function]]:
    """Where to patch these methods. torch has its own hooks only from 2.14, and `capture_end_pre` avoids them."""
    found = {f"torch.cuda.graphs:CUDAGraph.{name}": replace for name, replace in methods.items()}
    if hasattr(torch.cuda.CUDAGraph, "capture_end_pre"):  # From torch 2.14.
        found["torch.cuda.graphs:CUDAGraph.capture_end_pre"] = methods["capture_end"]
    if hasattr(getattr(torch, "accelerator", None), "Graph"):  # From torch 2.13.
        found |= {f"torch.accelerator:Graph.{name}": replace for name, replace in methods.items()}
    return found


PATCHES = Patches(
    "CUDA graphs",
    on_every_graph_class(capture_begin=_capture_begin, capture_end=_capture_end, reset=_reset, replay=_replay),
)
SGLANG_PATCHES = Patches("the graphs that SGLang deduplicates", {engines.SGLANG_LAUNCH_SHARED: _replay_in_sglang})
WAIT_PATCHES = Patches("side streams", {"torch.cuda.streams:Event.wait": _event_wait})
