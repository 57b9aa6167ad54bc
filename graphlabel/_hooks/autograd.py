"""Gives the kernels that backward adds to a capture the path of their forward code.

Autograd numbers the nodes of its graph as the forward pass makes them, and the recorder notes which numbers were given
out in which label. Say that numbers 4 to 6 were given out inside `mlp`. When backward starts, we walk the autograd
graph and put a hook before and after each node. The hooks of node 5 enter and leave a frame whose parent is `mlp`, so
whatever that node launches is filed under `mlp`.

Each thread counts from 0 by itself, and a node does not say which thread made it. If two threads gave out the same
number, its node gets only the labels around the call of `backward()`.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlabel._capture import tracker
from graphlabel._capture.recorder import AutogradSpan, recorders
from graphlabel._capture.registry import registry
from graphlabel._core.state import local, process
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import runtime

#: The spans of one thread, in the order of their numbers.
Spans = list[AutogradSpan]


class _BackwardCall:
    """One call of backward(). It may be inside another, as that of a reentrant checkpoint is."""

    def __init__(self) -> None:
        self._frame = frame = tracker.new_frame("backward", object())
        self._nested = frame.launch is not None
        #: The frame of the outermost call.
        self._launch = frame.launch = frame.launch or frame
        frame.parent = self._launch.parent
        self._handles: list[Any] = []
        #: The owners of the frames of the nodes that have begun and not ended.
        self._running: list[object] = []

    def start(self, outputs: Sequence[Any]) -> None:
        """Hooks every autograd node that leads to these tensors."""
        tracker.enter(self._frame)
        places = self._places_to_look()
        pending = [output.grad_fn if isinstance(output, torch.Tensor) else output.node for output in outputs]
        seen = set()
        while pending:
            node = pending.pop()
            if node is not None and node not in seen:
                seen.add(node)
                edges = node.next_functions
                pending += [following for following, _ in edges]
                if edges:  # A node without edges adds up a parameter's gradient, and has no forward code.
                    self._hook(node, _forward_span(places, runtime.sequence_number(node)))

    def stop(self, *, create_graph: bool) -> None:
        for handle in self._handles:
            handle.remove()
        for owner in self._running:  # The second hook of a node that raised has not run.
            tracker.leave(owner)
        recorder = next((each for each in recorders() if each is local.thread.recorder), None)
        tracker.leave(self._frame.owner)
        if recorder is not None and not self._nested and not create_graph:
            # A checkpoint makes new nodes during backward, on autograd's thread. Those nodes are gone now. We forget
            # their numbers, or they would clash with the numbers of the next forward pass.
            for spans in recorder.spans.values():
                spans[:] = [span for span in spans if span.frame is None or span.frame.launch is None]

    def _places_to_look(self) -> list[list[Spans]]:
        """Groups of threads' spans in which a node's number may be, the likeliest group first."""
        thread = local.thread
        current = [recorder.spans for recorder in recorders()]
        if self._nested:  # A reentrant checkpoint runs backward on the nodes that this thread has just recomputed.
            own = (span for spans in current for span in spans.get(thread, ()))
            return [[[span for span in own if span.frame is not None and span.frame.launch is not None]]]
        # `make_graphed_callables` captures the forward pass in one graph, and the backward pass in a later one.
        earlier = [graph.autograd_spans for graph in registry.live()]
        return [
            [own for spans in current for own in spans.values()],
            [spans[thread] for spans in earlier if thread in spans],
            [own for spans in earlier for own in spans.values()],
        ]

    def _hook(self, node: Any, forward: AutogradSpan | None) -> None:
        owner = object()

        @runtime.untraced
        def before(_: object) -> None:
            frame = tracker.new_frame("node", owner)
            frame.launch, frame.op = self._launch, None
            frame.parent = self._launch.parent if forward is None else forward.frame
            self._running.append(owner)
            tracker.enter(frame)

        @runtime.untraced
        def after(*_: object) -> None:
            tracker.leave(owner)
            self._running.remove(owner)

        self._handles += node.register_prehook(before), node.register_hook(after)


def _forward_span(places: list[list[Spans]], number: int) -> AutogradSpan | None:
    """The span in which this number was given out. The first group that has it decides, if it has it only once."""
    for threads in places:
        if found := [span for spans in threads if (span := _span_holding(spans, number)) is not None]:
            return found[0] if len(found) == 1 else None
    return None


def _span_holding(spans: Spans, number: int) -> AutogradSpan | None:
    index = bisect.bisect_right(spans, number, key=lambda span: span.start) - 1
    return spans[index] if index >= 0 and number < spans[index].end else None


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
