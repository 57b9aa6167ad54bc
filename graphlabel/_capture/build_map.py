"""From a capture's log and the driver's list of nodes to a graph of the label map."""

from __future__ import annotations

import bisect
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from graphlabel._capture.memory import FramePaths
from graphlabel._capture.node_counts import NodeCounts, OutOfOrder
from graphlabel._capture.op_calls import OpCallTable
from graphlabel._capture.recorder import Recorder
from graphlabel._core.frames import Frame, ancestry, nearest_named
from graphlabel._core.meta import text
from graphlabel._core.warnings import warn_once
from graphlabel._driver import Listing, NodeWork
from graphlabel._torch_private import runtime
from trace_tools.model import markers
from trace_tools.model.labelmap import MAX_DEPTH, Graph, Node, Phase, Scope

# Older profilers leave a longer name mangled.
_DEMANGLE_LIMIT = 1024


def build_graph(recorder: Recorder, listing: Listing, name: str, meta: dict[str, Any] | None) -> Graph:
    _check_order(listing)
    scopes, calls = _ScopeTable(recorder), OpCallTable()
    blanks = {work: _blank(work) for work in set(listing.work)}
    ids: Sequence[int | None] = listing.ids or [None] * len(listing.work)
    placed: list[int | None] = []
    detailed, collectives = [], []
    for start, end, frame in _stretches(recorder, listing):
        scope, details = scopes.place(frame)
        if frame is not None and (frame.op or frame.call):
            details = calls.node_fields(frame) | details
        if frame is not None and frame.collective is not None:
            collectives.append((start, end, frame.collective))
        placed += [scope] * (end - start)
        if details:
            detailed.append((start, end, details))
    nodes = [
        replace(blanks[work], id=number, deps=deps, scope=scope)
        for work, number, deps, scope in zip(listing.work, ids, listing.deps, placed, strict=True)
    ]
    for start, end, details in detailed:
        nodes[start:end] = [replace(node, **details) for node in nodes[start:end]]
    for start, end, collective in collectives:
        for index in range(start, end):
            if (nodes[index].name or "").startswith("nccl"):  # The range also holds the copies around a collective.
                nodes[index] = replace(nodes[index], collective=collective)
    if has_bodies := any(work.body for work in blanks):
        nodes = _with_bodies(nodes, listing)
    if any(node.opaque for node in (nodes if has_bodies else blanks.values())):
        warn_once(
            "opaque_node",
            f"graph {name!r} has a conditional node, or one of a type that we cannot read. Kernels that such nodes "
            "run get only the label that all of them share",
        )
    graph = Graph("", name, (), tuple(scopes.scopes), tuple(nodes), meta, calls=tuple(calls.calls))
    return replace(graph, key=hashlib.sha256(msgspec.json.encode(graph)).hexdigest()[:16])


def frame_paths(recorder: Recorder) -> FramePaths:
    """What gives a capture's allocations the paths that its nodes get."""
    frames = list(recorder.frames)
    for marks in recorder.contested:
        frames[marks.start : marks.stop] = [_common_ancestor(frames[marks.start - 1 : marks.stop])] * len(marks)
    return FramePaths(frames, _ScopeTable(recorder).is_part)


def _check_order(listing: Listing) -> None:
    """CUDA does not promise creation order, so everything that could disprove it is checked."""
    _check_edges(listing)
    if listing.ids is not None and listing.ids != sorted(listing.ids):
        raise OutOfOrder


def _check_edges(listing: Listing) -> None:
    for index, deps in enumerate(listing.deps):
        for dep in deps:
            if dep >= index:
                raise OutOfOrder


def _stretches(recorder: Recorder, listing: Listing) -> Iterator[tuple[int, int, Frame | None]]:
    """Each run of nodes that were added in one frame: its start, its end and the frame."""
    counts, frames, total = recorder.counter.counts(listing), list(recorder.frames), len(listing.work)
    starts, ends = counts.least, [*counts.most[1:], total]
    for marks in recorder.contested:
        shared = _common_ancestor([frames[index] for index in (marks.start - 1, *marks)])
        if any(frames[index] is not shared and starts[index] < ends[index] for index in marks):
            warn_once(
                "concurrent_threads",
                "several threads launched work into one capture at once. We cannot tell their nodes apart, so those "
                "have only the label that the threads share. Let one thread launch at a time",
            )
        frames[marks.start : marks.stop] = [shared] * len(marks)
    if counts.least != counts.most:
        starts, frames = _settle(counts, frames)
        ends = [*starts[1:], total]
    # What the capture held before our first look, such as torch's own set-up, is in no label.
    for start, end, frame in zip([0, *starts], [starts[0], *ends], [None, *frames], strict=True):
        if start < end:
            yield start, end, frame


def _settle(counts: NodeCounts, frames: list[Frame | None]) -> tuple[list[int], list[Frame | None]]:
    """Exact starts and their frames, where some counts are ranges.

    If the graph had 5 to 7 nodes when `block/a` gave way to `block/b`, nodes 5 and 6 may be in either, and get `block`.
    """
    starts, settled = sorted({*counts.least, *counts.most}), []
    for start in starts:
        first, last = bisect.bisect_right(counts.most, start) - 1, bisect.bisect_right(counts.least, start) - 1
        possible = frames[first : last + 1]
        settled.append(shared := _common_ancestor(possible))
        if any(nearest_named(frame) is not nearest_named(shared) for frame in possible):
            warn_once(
                "hidden_stream",
                "some nodes of a large graph were added on a stream that graphlabel could not follow, so they have "
                "only the label around those that they may be in. Make the stream with torch.cuda.Stream(), and join "
                "it to the capture with its wait_stream() or wait_event()",
            )
    return starts, settled


def _common_ancestor(frames: list[Frame | None]) -> Frame | None:
    shared = set.intersection(*(set(ancestry(frame)) for frame in set(frames)))
    return next((frame for frame in ancestry(frames[0]) if frame in shared), None)


class _ScopeTable:
    """Turns frames into scopes as nodes need them, so a label with no nodes leaves none."""

    def __init__(self, recorder: Recorder) -> None:
        self.scopes: list[Scope] = []
        self._depths: list[int] = []
        self._known: dict[Phase, dict[Frame, int | None]] = {"forward": {}, "backward": {}}
        self._opening = set(ancestry(recorder.opening))
        # Frames that enclose the whole capture are its caller's: whoever replays the graph brings their own. But one
        # that the capture left half way is part of the captured code.
        self._left = self._opening - set(ancestry(recorder.origin.top))

    def place(self, frame: Frame | None) -> tuple[int | None, dict[str, Any]]:
        """The scope of the nodes added in a frame, and their other fields."""
        if frame is None:
            return None, {}
        details: dict[str, Any] = {}
        if frame.fused:
            details["fused"] = frame.fused
        if frame.lines:
            lines = tuple(map(text, frame.lines))
            details["source"], details["lines"] = lines[0], lines if len(lines) > 1 else None
        if frame.launch is None:
            return self._scope(frame, "forward"), details
        scope = self._scope(frame, "backward")
        details["launch_scope"] = self._scope(frame.launch, "forward")
        if scope is None:
            details["phase"] = "backward"
        return scope, details

    def is_part(self, frame: Frame) -> bool:
        """Whether a named frame belongs in the graph's paths."""
        return frame.captured or frame.outer or frame in self._left

    def _scope(self, innermost: Frame, phase: Phase) -> int | None:
        known = self._known[phase]
        new = []
        frame: Frame | None = innermost
        while frame is not None and frame not in known:
            new.append(frame)
            frame = frame.parent
        scope = None if frame is None else known[frame]
        for frame in reversed(new):
            if frame.name is not None and self.is_part(frame):
                scope = self._add(frame, frame.name, scope, phase)
            known[frame] = scope
        return scope

    def _add(self, frame: Frame, name: str, parent: int | None, phase: Phase) -> int | None:
        depth = 1 if parent is None else self._depths[parent] + 1
        if depth > MAX_DEPTH:
            warn_once("too_deep", f"labels are nested over {MAX_DEPTH} deep. The deeper ones are left out")
            return parent
        outer = frame.outer or frame in self._opening
        # An engine may end one capture and begin the next in the middle of a label.
        resumed = frame.resumed > 0 or (frame.captured and frame in self._opening)
        meta, work = markers.split_work(frame.meta) if frame.meta else (None, None)
        # What a label declares is the work of its own code, and not that of the backward pass of this code.
        is_own_code = phase == "forward" or frame.launch is not None
        flops, size = work if work is not None and is_own_code and not resumed else (None, None)
        name = name if name.isascii() else text(name)
        self.scopes.append(Scope(name, parent, phase, meta, outer, flops, size, resumed))
        self._depths.append(depth)
        return len(self.scopes) - 1


def _blank(work: NodeWork) -> Node:
    """A node that has no place in a graph yet."""
    name, other_name = (None, None) if work.name is None else _spellings(work.name)
    return Node(
        id=None,
        kind=work.kind,
        name=name,
        raw_name=other_name,
        grid=work.grid,
        block=work.block,
        bytes=work.bytes,
        deps=(),
        scope=None,
        opaque=work.opaque,
    )


@functools.lru_cache(maxsize=4096)
def _spellings(raw: str) -> tuple[str, str | None]:
    """A kernel's name, and the other one that a trace may show for it."""
    demangled = runtime.demangle(raw)
    if raw.startswith("_Z"):
        return demangled, raw if len(raw) > _DEMANGLE_LIMIT else None
    # The PyTorch profiler demangles whatever it can, and so writes a kernel named `f` as the type `float`.
    return raw, demangled if demangled != raw else None


def _with_bodies(nodes: list[Node], listing: Listing) -> list[Node]:
    """Puts each child graph's nodes before its own node, in the same scope."""
    flat: list[Node] = []
    moved: list[int] = []
    for node, work in zip(nodes, listing.work, strict=True):
        deps = tuple(moved[dep] for dep in node.deps)
        if (body := work.body) is not None:
            try:
                _check_edges(body)
            except OutOfOrder:
                node = replace(node, opaque=True)
            else:
                place = {field: getattr(node, field) for field in ("scope", "launch_scope", "phase")}
                inner = [
                    replace(_blank(work), deps=own, **place) for work, own in zip(body.work, body.deps, strict=True)
                ]
                inner, base = _with_bodies(inner, body), len(flat)
                flat += [replace(each, deps=tuple(base + dep for dep in each.deps) or deps) for each in inner]
                leaves = set(range(len(inner))).difference(*(each.deps for each in inner))
                deps = tuple(base + leaf for leaf in sorted(leaves)) or deps
        moved.append(len(flat))
        flat.append(replace(node, deps=deps))
    return flat
