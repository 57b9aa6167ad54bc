"""The `annotation` source: labels that PyTorch's `mark_kernels` left in the trace, or in a pickle."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from ..evidence import Evidence
from ..match import Match
from ..storing import Label, Part, pin
from .marks import Mark, from_args

_SPREAD_KEY = "cudaGraphInlineAnnotated"
_NO_MARK = Mark()


def from_mark_kernels(evidence: Evidence, replays: Sequence[int]) -> dict[int, Match]:
    trace, gpu = evidence.trace, evidence.trace.gpu
    if len(trace.annotations) == 1 and not evidence.label_files.marks:
        return {}
    alike: dict[tuple[bytes, ...], list[int]] = defaultdict(list)
    for launch in replays:
        rows = evidence.launches.rows(launch)
        alike[tuple(c[rows].tobytes() for c in (gpu.signature, gpu.annotation, gpu.graph_id, gpu.node_id))].append(
            launch
        )
    nodes = {}
    for launches in alike.values():
        rows = evidence.launches.rows(launches[0])
        nodes[launches[0]] = list(zip(gpu.graph_id[rows].tolist(), gpu.node_id[rows].tolist(), strict=True))
    pickled = _pickled(evidence, {node for shown in nodes.values() for node in shown})
    # torch's older exporters spread the fields too, without saying so, but only over events that have a node id.
    declared = trace.header.get(_SPREAD_KEY, b"").strip() not in (b"", b"false", b"null", b"0")
    in_trace = functools.cache(lambda number, spread: from_args(trace.annotations[number], spread, trace.origin))

    matches: dict[int, Match] = {}
    for launches in alike.values():
        numbers = gpu.annotation[evidence.launches.rows(launches[0])].tolist()
        marks = []
        for number, node in zip(numbers, nodes[launches[0]], strict=True):
            own = in_trace(number, declared or node[1] >= 0)
            marks.append([own] if own.regions else pickled.get(node, [own]))
        if any(mark.regions for choices in marks for mark in choices):
            matches |= pin(evidence, launches, _labels(marks), "annotation")
    return matches


def _pickled(evidence: Evidence, shown: set[tuple[int, int]]) -> dict[tuple[int, int], list[Mark]]:
    """Ids repeat across runs and a pickle names no kernels, so all it can show is that most of its nodes ran."""
    found: dict[tuple[int, int], list[Mark]] = defaultdict(list)
    by_graph: dict[int, list[int]] = defaultdict(list)
    for graph, node in shown:
        by_graph[graph].append(node)
    for file in evidence.label_files.marks:
        for graph, nodes in by_graph.items():
            marks = file.get(graph, {})
            if 2 * sum(node in marks for node in nodes) > len(marks):
                for node in nodes:
                    found[graph, node].append(marks.get(node, _NO_MARK))
    return found


def _labels(marks: list[list[Mark]]) -> list[Label]:
    """Several pickles may each have a mark for an event. Neighbours in equal regions share their scopes."""
    labels = []
    path: tuple[Part, ...] = ()
    for index, (mark, *others) in enumerate(marks):
        parts: list[Part] = []
        for depth, (name, meta) in enumerate(mark.regions):
            if any(depth >= len(other.regions) or other.regions[depth].name != name for other in others):
                break
            goes_on = depth < len(path) and (path[depth].name, path[depth].meta) == (name, meta)
            parts.append(Part(name, path[depth].entry if goes_on else index, meta))
        path = tuple(parts)
        ambiguous = any((len(m.regions), m.backward) != (len(path), mark.backward) for m in (mark, *others))
        labels.append(Label(path, backward=all(m.backward for m in (mark, *others)), ambiguous=ambiguous))
    return labels
