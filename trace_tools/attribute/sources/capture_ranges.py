"""Ranges that were open during a capture, in a Nsight Systems recording that holds it.

Nsight notes when, and on which thread, each node was added to its graph. A replayed event names its node, and so gets
the ranges that were open there and then. This works for any program, C++ included.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trace_tools.attribute.sources.contract import LabelSource, TraceToLabel, Verdicts
from trace_tools.attribute.sources.launch_labels import launch_labels, names
from trace_tools.attribute.sources.stored import EntryPath, EventLabel, store
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Ints, ints

#: A graph's id, and a node's id within it.
_NodeId = tuple[int, int]


class CaptureRangesSource(LabelSource[None]):
    def label(self, subject: TraceToLabel, loaded: Sequence[None], replays: Sequence[int]) -> Verdicts:
        trace, gpu, launches = subject.trace, subject.trace.gpu, subject.launches
        verdicts = Verdicts()
        if not trace.node_origins or not replays:
            return verdicts
        alike = launches.grouped_by(replays, (gpu.graph_id, gpu.node_id, gpu.signature))
        of_node = _node_labels(subject)
        firsts = [group[0] for group in alike]
        at_launch = launch_labels(trace, launches.thread[firsts], launches.time[firsts], subject.options)
        for group, around in zip(alike, at_launch, strict=True):
            rows = launches.rows(group[0])
            nodes = zip(gpu.graph_id[rows].tolist(), gpu.node_id[rows].tolist(), strict=True)
            labels = [of_node.get(node, EventLabel()) for node in nodes]
            # A range around the whole program was open during the capture too, but says nothing about the graph.
            known = names(around.path)
            if any(not entry.outer or entry.name not in known for label in labels for entry in label.path):
                verdicts.matches |= store(subject, group, labels, "id")
        return verdicts


def _node_labels(subject: TraceToLabel) -> dict[_NodeId, EventLabel]:
    trace = subject.trace
    thread, time = (ints(column) for column in zip(*trace.node_origins.values(), strict=True))
    labels = launch_labels(trace, thread, time, subject.options)
    began = _capture_began(trace, ints(graph for graph, _ in trace.node_origins), time)

    def marked(path: EntryPath, capture_start: int) -> EntryPath:
        return tuple(entry._replace(outer=True) if entry.entry < capture_start else entry for entry in path)

    return {
        node: label._replace(path=marked(label.path, start), launch_path=marked(label.launch_path, start))
        for node, label, start in zip(trace.node_origins, labels, began.tolist(), strict=True)
    }


def _capture_began(trace: Trace, graph: Ints, time: Ints) -> Ints:
    """For each node, when its graph's capture began. Where that call is not recorded, when its first node was added."""
    graphs, graph_of = np.unique(graph, return_inverse=True)
    first_node = np.full(len(graphs), np.iinfo(np.int64).max)
    np.minimum.at(first_node, graph_of, time)
    begins = [number for number, name in enumerate(trace.names) if "BeginCapture" in name]
    starts = np.sort(trace.calls.start[np.isin(trace.calls.name, begins)])
    latest = np.searchsorted(starts, first_node, "right") - 1
    began: Ints = np.where(latest >= 0, np.append(starts, 0)[latest], first_node)[graph_of]
    return began
