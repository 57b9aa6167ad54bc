"""The `annotation` source: labels that PyTorch's `mark_kernels` left in the trace, or in a pickle."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from trace_tools.attribute.sources.contract import Evidence, LabelSource, Verdicts, read_up_to
from trace_tools.attribute.sources.mark_kernels import safe_pickle
from trace_tools.attribute.sources.mark_kernels.marks import Mark, NodeMarks, from_args, from_pickle
from trace_tools.attribute.sources.storing import EntryPath, EventLabel, LabelEntry, store
from trace_tools.util.files import TraceFile

_SPREAD_KEY = "cudaGraphInlineAnnotated"
_NO_MARK = Mark()

#: A graph's id, and a node's id within it.
_NodeId = tuple[int, int]


class MarkKernelsSource(LabelSource[NodeMarks]):
    endings = (".pkl", ".pickle")

    def accepts(self, head: bytes) -> bool:
        return safe_pickle.accepts(head)

    def accepts_in_folder(self, head: bytes) -> bool:
        is_memory_snapshot = re.search(rb"segments|device_traces", head[:256])
        return self.accepts(head) and not is_memory_snapshot

    def load(self, file: TraceFile) -> NodeMarks:
        return from_pickle(read_up_to(file, safe_pickle.MAX_BYTES), file.name)

    def label(self, evidence: Evidence, loaded: Sequence[NodeMarks], replays: Sequence[int]) -> Verdicts:
        trace, gpu, launches = evidence.trace, evidence.trace.gpu, evidence.launches
        verdicts = Verdicts(failures=dict.fromkeys(replays if loaded else (), "pickle_mismatch"))
        if len(trace.annotations) == 1 and not loaded:  # the first stands for none
            return verdicts
        alike = launches.grouped_by(replays, (gpu.signature, gpu.annotation, gpu.graph_id, gpu.node_id))
        rows = [launches.rows(group[0]) for group in alike]
        node_ids = [list(zip(gpu.graph_id[r].tolist(), gpu.node_id[r].tolist(), strict=True)) for r in rows]
        pickled = _pickled_marks(loaded, {node for shown in node_ids for node in shown})
        # torch's older exporters spread the fields too, without saying so, but only over events that have a node id.
        says_spread = trace.header.get(_SPREAD_KEY, b"").strip() not in (b"", b"false", b"null", b"0")
        in_trace = functools.cache(lambda number, spread: from_args(trace.annotations[number], spread, trace.origin))

        for group, own_rows, nodes in zip(alike, rows, node_ids, strict=True):
            marks = []
            for number, node in zip(gpu.annotation[own_rows].tolist(), nodes, strict=True):
                own = in_trace(number, says_spread or node[1] >= 0)
                marks.append([own] if own.regions else pickled.get(node, [own]))
            if any(mark.regions for choices in marks for mark in choices):
                verdicts.matches |= store(evidence, group, _labels(marks), "annotation")
        return verdicts


def _pickled_marks(pickles: Sequence[NodeMarks], shown: set[_NodeId]) -> dict[_NodeId, list[Mark]]:
    """Ids repeat across runs and a pickle names no kernels, so all it can show is that most of its nodes ran."""
    found: dict[_NodeId, list[Mark]] = defaultdict(list)
    by_graph: dict[int, list[int]] = defaultdict(list)
    for graph, node in shown:
        by_graph[graph].append(node)
    for pickle in pickles:
        for graph, nodes in by_graph.items():
            marks = pickle.get(graph, {})
            if 2 * sum(node in marks for node in nodes) > len(marks):
                for node in nodes:
                    found[graph, node].append(marks.get(node, _NO_MARK))
    return found


def _labels(marks: list[list[Mark]]) -> list[EventLabel]:
    """Several pickles may each have a mark for an event. Neighbours in equal regions count as one entry."""
    labels = []
    path: EntryPath = ()
    for index, (mark, *others) in enumerate(marks):
        entries: list[LabelEntry] = []
        for depth, (name, meta) in enumerate(mark.regions):
            if any(depth >= len(other.regions) or other.regions[depth].name != name for other in others):
                break
            goes_on = depth < len(path) and (path[depth].name, path[depth].meta) == (name, meta)
            entries.append(LabelEntry(name, path[depth].entry if goes_on else index, meta))
        path = tuple(entries)
        ambiguous = any((len(m.regions), m.backward) != (len(path), mark.backward) for m in (mark, *others))
        labels.append(EventLabel(path, backward=all(m.backward for m in (mark, *others)), ambiguous=ambiguous))
    return labels
