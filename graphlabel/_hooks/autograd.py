"""Gives the nodes that backward adds to a capture the path of their forward code.

Each thread numbers the autograd nodes that it makes, and the recorder notes which numbers fell in which label. When
backward starts we walk the autograd graph and hook each node, to enter its forward frame while it runs.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from graphlabel._capture import tracker
from graphlabel._capture.recorder import AutogradSpan, recorders
from graphlabel._capture.registry import registry
from graphlabel._core.state import local, process
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime


def _matches(spans: Iterable[list[AutogradSpan]], number: int) -> Iterator[AutogradSpan]:
    for own in spans:
        index = bisect.bisect_right(own, number, key=lambda span: span.start) - 1
        if index >= 0 and number < own[index].end:
            yield own[index]


class _BackwardCall:
    """One call of backward(), perhaps from inside another."""

    def __init__(self) -> None:
        self._frame = frame = tracker.new_frame("backward", object())
        self._nested = frame.launch is not None
        self._launch = frame.launch = frame.launch or frame
        frame.parent = self._launch.parent
        self._handles: list[Any] = []
        self._running: list[object] = []

    def start(self, outputs: Sequence[Any]) -> None:
        tracker.enter(self._frame)
        logs = self._logs()
        pending = [output.grad_fn if isinstance(output, torch.Tensor) else output.node for output in outputs]
        seen = set()
        while pending:
            node = pending.pop()
            if node is not None and node not in seen:
                seen.add(node)
                edges = node.next_functions
                pending += [following for following, _ in edges]
                if edges:  # Without any it accumulates a leaf's gradient.
                    self._hook(node, _origin(logs, runtime.sequence_number(node)))

    def stop(self, *, create_graph: bool) -> None:
        for handle in self._handles:
            handle.remove()
        for owner in self._running:  # A node raised.
            tracker.leave(owner)
        recorder = next((each for each in recorders() if each is local.thread.recorder), None)
        tracker.leave(self._frame.owner)
        if recorder is not None and not self._nested and not create_graph:
            # What backward recomputed is gone, and its numbers would shadow those of other threads.
            for spans in recorder.spans.values():
                spans[:] = [span for span in spans if span.frame is None or span.frame.launch is None]

    def _logs(self) -> list[list[list[AutogradSpan]]]:
        """Where to look a number up, best first. A number says nothing about the thread that gave it."""
        thread = local.thread
        current = [recorder.spans for recorder in recorders()]
        earlier = [graph.autograd_spans for graph in registry.live()]
        if self._nested:  # A reentrant checkpoint runs backward on what it has just recomputed.
            own = (span for spans in current for span in spans.get(thread, ()))
            return [[[span for span in own if span.frame is not None and span.frame.launch is not None]]]
        return [
            [own for spans in current for own in spans.values()],
            [spans[thread] for spans in earlier if thread in spans],
            [own for spans in earlier for own in spans.values()],
        ]

    def _hook(self, node: Any, origin: AutogradSpan | None) -> None:
        owner = object()

        @runtime.untraced
        def before(_: object) -> None:
            frame = tracker.new_frame("node", owner)
            frame.launch, frame.op = self._launch, None
            frame.parent = self._launch.parent if origin is None else origin.frame
            self._running.append(owner)
            tracker.enter(frame)

        @runtime.untraced
        def after(*_: object) -> None:
            tracker.leave(owner)
            self._running.remove(owner)

        self._handles += node.register_prehook(before), node.register_hook(after)


def _origin(logs: list[list[list[AutogradSpan]]], number: int) -> AutogradSpan | None:
    for spans in logs:
        if found := list(_matches(spans, number)):
            return found[0] if len(found) == 1 else None
    return None


def _run_backward(original: Callable[..., Any]) -> Callable[..., Any]:
    def run_backward(outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if not process.recorders or torch.compiler.is_compiling():
            return original(outputs, *args, **kwargs)
        call = _BackwardCall()
        try:
            runtime.untraced(call.start)(outputs)
        except Exception as error:
            warn_fault("backward has only the labels around it", error, "backward")
        try:
            return original(outputs, *args, **kwargs)
        finally:
            call.stop(create_graph=runtime.creates_graph(args, kwargs))

    return run_backward


PATCHES = Patches("backward", {runtime.RUN_BACKWARD: _run_backward})
