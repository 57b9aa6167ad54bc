"""The `id` and `structure` sources: label maps, inside the trace or named by `--labels`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from trace_tools.attribute.sources.contract import LabelSource, TraceToLabel, Verdicts, read_up_to
from trace_tools.attribute.sources.label_map.choose import GraphChooser
from trace_tools.attribute.sources.label_map.prepared import KernelSpelling, ReplayEvents
from trace_tools.attribute.sources.match import Match
from trace_tools.model import labelmap
from trace_tools.model.labelmap import Graph
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import run_starts
from trace_tools.util.files import TraceFile

_BOM = b"\xef\xbb\xbf"
_FORMAT = re.compile(rb'"format"\s*:\s*"graphlabel\.labels"')
_KEY_OF_MAP = re.compile(rb'"(?:format|graphs)"\s*:')
_KEY_OF_TRACE = re.compile(rb'"(?:traceEvents|schemaVersion|deviceProperties)"\s*:')

Graphs = tuple[Graph, ...]


class LabelMapSource(LabelSource[Graphs]):
    endings = (".json",)
    labels_whole_graphs = True

    def accepts(self, head: bytes) -> bool:
        looks_like_one = _FORMAT.search(head[:256]) or _KEY_OF_MAP.search(head) and not _KEY_OF_TRACE.search(head)
        return bool(looks_like_one) and head.removeprefix(_BOM).lstrip().startswith(b"{")

    def accepts_in_folder(self, head: bytes) -> bool:
        return bool(_FORMAT.search(head) or re.search(rb'"exec_ids"\s*:', head))

    def load(self, file: TraceFile) -> Graphs:
        text = read_up_to(file, labelmap.MAX_BYTES)
        return labelmap.loads(text.removeprefix(_BOM).rstrip(b"\0"), file.name)

    def take_from_trace(self, trace: Trace) -> Graphs:
        return trace.graphs

    def label(self, subject: TraceToLabel, loaded: Sequence[Graphs], replays: Sequence[int]) -> Verdicts:
        given = [graph for graphs in loaded for graph in graphs if not graph.pinned]
        graphs = labelmap.pool([*(graph for graph in subject.trace.graphs if not graph.pinned), *given])
        if not graphs:
            return Verdicts()
        matches = _match(subject, graphs, replays)
        keys = {graph.key for graph in graphs}

        def should_have_matched(launch: int) -> bool:
            """A program may label only some of its graphs. The user who names a map means it for all."""
            marker = subject.markers.get(launch)
            return bool(given) or (not matches if marker is None else marker in keys)

        failed = [launch for launch in replays if launch not in matches and should_have_matched(launch)]
        verdicts = Verdicts(failures=dict.fromkeys(failed, "map_mismatch"))
        verdicts.matches, verdicts.graphs = matches, graphs
        return verdicts


def _match(subject: TraceToLabel, graphs: Graphs, replays: Sequence[int]) -> dict[int, Match]:
    spelling = KernelSpelling(graphs, subject.trace)
    chooser = GraphChooser(graphs, spelling, subject.options)
    groups = _equal_replays(subject, replays)
    matches: dict[int, Match] = {}
    # Ids go first for all replays, as they show which graphs are this run's, and so rule these out for the others.
    for attempt in (chooser.as_one_event, chooser.by_id, chooser.by_structure):
        for group in groups:
            if group[0] not in matches:
                events = ReplayEvents(subject.trace, subject.launches.rows(group[0]), spelling)
                if match := attempt(events, subject.markers.get(group[0])):
                    matches.update(dict.fromkeys(group, match))
    return matches


def _equal_replays(subject: TraceToLabel, replays: Sequence[int]) -> list[list[int]]:
    """Replays that show the same events in the same order get the same match, so each such group is matched once."""
    gpu = subject.trace.gpu
    starts_later = run_starts(gpu.start)
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for launch in replays:
        rows = subject.launches.rows(launch)
        columns = (gpu.signature[rows].tobytes(), gpu.node_id[rows].tobytes(), starts_later[rows][1:].tobytes())
        groups[subject.markers.get(launch), int(gpu.graph_id[rows.start]), columns].append(launch)
    return list(groups.values())
