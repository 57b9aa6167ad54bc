"""The `annotation` source: labels that PyTorch's `mark_kernels` left in the trace, or in a pickle."""

from __future__ import annotations

import functools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from trace_tools.attribute.sources import safe_pickle
from trace_tools.attribute.sources.contract import LabelSource, TraceToLabel, Verdicts, read_up_to
from trace_tools.attribute.sources.stored import EntryPath, EventLabel, LabelEntry, store
from trace_tools.model.labelmap import MAX_DEPTH
from trace_tools.model.trace import Annotation
from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile

#: A label that was given as a string is under "str" in torch 2.12 and 2.13, and under "name" since.
_NAME_KEYS = ("name", "str")
_PHASE_KEY = "autograd_phase"
_MAX_FIELDS = 64
_MAX_TEXT = 4096


class Region(NamedTuple):
    name: str
    meta: dict[str, Any] | None = None


class Mark(NamedTuple):
    #: Outermost first. torch merges nested regions into the innermost, so there is seldom more than one.
    regions: tuple[Region, ...] = ()
    backward: bool = False


#: By graph id, then by the node's id within the graph.
NodeMarks = dict[int, dict[int, Mark]]


def from_args(args: Annotation, spread: bool, origin: str) -> Mark:
    """The mark in an event's args. With `spread`, torch wrote the label's fields as args of their own."""
    if spread and args.name:
        return Mark((Region(args.name),), args.autograd_phase == "backward")
    value: object = args.annotation
    if args.annotation.startswith(("[", "{")):
        try:
            value = msgspec.json.decode(args.annotation)
        except (ValueError, RecursionError):
            value = args.annotation
    mark = _Reader(origin).mark(value)
    return mark._replace(backward=mark.backward or args.autograd_phase == "backward")


def from_pickle(data: bytes, origin: str) -> NodeMarks:
    content = safe_pickle.loads(data, origin)
    if not isinstance(content, dict) or not all(type(key) is int for key in content):
        cause = "this pickle does not map graph node ids to labels, as that of mark_kernels does"
        raise InputError(origin, cause, safe_pickle.REMEDY)
    reader = _Reader(origin)
    marks: NodeMarks = {}
    for node, value in content.items():
        marks.setdefault(node >> 32, {})[node & 0xFFFFFFFF] = reader.mark(value)
    return marks


class _Reader:
    """Reads each object once, however many nodes share it."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._marks: dict[int, Mark] = {}

    def mark(self, value: object) -> Mark:
        if id(value) not in self._marks:
            self._marks[id(value)] = self._of_list(value) if isinstance(value, list) else self._of_item(value)
        return self._marks[id(value)]

    def _of_list(self, items: list[object]) -> Mark:
        if len(items) > MAX_DEPTH:
            cause = f"its labels are nested over the limit of {MAX_DEPTH} deep"
            raise InputError(self._origin, cause, "Nest fewer mark_kernels regions")
        marks = [self.mark(item) for item in items if not isinstance(item, list)]
        return Mark(tuple(region for mark in marks for region in mark.regions), any(mark.backward for mark in marks))

    def _of_item(self, item: object) -> Mark:
        fields = item if isinstance(item, dict) else {"name": item}
        backward = fields.get(_PHASE_KEY) == "backward"
        key = next((k for k in _NAME_KEYS if isinstance(fields.get(k), str | int | float) and fields[k] != ""), None)
        if key is None:
            return Mark((), backward)
        if len(name := str(fields[key])) > _MAX_TEXT:
            cause = f"a label of mark_kernels is over the limit of {_MAX_TEXT:,} characters"
            raise InputError(self._origin, cause, "Give the region a shorter name")
        others = [(k, v) for k, v in fields.items() if k not in (key, _PHASE_KEY) and _is_short(k) and _is_short(v)]
        meta = {_text(str(k)): _text(v) if isinstance(v, str) else v for k, v in others[:_MAX_FIELDS]}
        return Mark((Region(_text(name), meta or None),), backward)


def _is_short(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _MAX_TEXT
    return isinstance(value, int) and value.bit_length() < 64 or isinstance(value, float) and math.isfinite(value)


def _text(text: str) -> str:
    """A pickle may hold lone surrogates, which no output could."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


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

    def label(self, subject: TraceToLabel, loaded: Sequence[NodeMarks], replays: Sequence[int]) -> Verdicts:
        trace, gpu, launches = subject.trace, subject.trace.gpu, subject.launches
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
                verdicts.matches |= store(subject, group, _labels(marks), "annotation")
        return verdicts


def _pickled_marks(pickles: Sequence[NodeMarks], shown: set[_NodeId]) -> dict[_NodeId, list[Mark]]:
    """For each of the nodes `shown`, its mark in every pickle that may be of its graph.

    Ids repeat across runs, and a pickle names no kernels. So the only check is that over half of its nodes of that
    graph ran.
    """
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
    """A label for each event, from what its marks agree on. Neighbours in equal regions count as one entry."""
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
