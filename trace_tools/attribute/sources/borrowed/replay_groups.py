"""Replays that show the same events in the same order, which are aligned once."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trace_tools.model.trace import TrackId
from trace_tools.util.arrays import Interner, Ints, run_starts

from ..contract import Evidence
from .align import Work
from .reference import MEMCPY, MEMSET, Vocabulary


@dataclass(eq=False)
class Form:
    """The events are in the order of their node ids, which is that of their launches, or else in start order."""

    work: Work
    signature: Ints
    #: For the replay's events in start order, their places here. A copy that gave two events has one place.
    of_event: Ints
    node_id: Ints | None
    #: Whether the events ran on several streams and have no ids, so that their order proves less.
    interleaved: bool
    #: Whether some of those on different streams even ran at the same time, which shows parallel branches.
    concurrent: bool
    launched: bool
    #: How many of the trace's own captures had ended by the launch.
    captures_before: int
    replays: list[int] = field(default_factory=list)
    graph_ids: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.work)

    @functools.cached_property
    def counts(self) -> Counter[int]:
        return Counter(self.work.name.tolist())

    @functools.cached_property
    def signature_counts(self) -> Counter[int]:
        return Counter(self.signature.tolist())


def find_forms(evidence: Evidence, replays: Sequence[int], vocabulary: Vocabulary, capture_ends: Ints) -> list[Form]:
    trace, gpu, launches = evidence.trace, evidence.trace.gpu, evidence.launches
    work = vocabulary.work(trace.signatures)
    streams = Interner[tuple[TrackId, TrackId]]().numbers((lane.device, lane.stream) for lane in trace.lanes)
    before = np.searchsorted(capture_ends, launches.time[list(replays)], "right").tolist()
    forms: dict[tuple[object, ...], Form] = {}
    for launch, captures in zip(replays, before, strict=True):
        rows = launches.rows(launch)
        signature, node_id, stream = gpu.signature[rows], gpu.node_id[rows], streams[gpu.lane[rows]]
        has_ids, launched = bool(node_id.min() >= 0), bool(launches.call[launch] >= 0)
        interleaved = not has_ids and bool((stream != stream[0]).any())
        concurrent = interleaved and bool(
            (run_starts(stream)[1:] & (np.diff(gpu.start[rows]) < gpu.duration[rows][:-1])).any()
        )
        traits = (interleaved, concurrent, launched, captures)
        key = (signature.tobytes(), node_id.tobytes(), traits)
        if key not in forms:
            order = np.argsort(node_id, kind="stable") if has_ids else np.arange(len(signature))
            copies = np.isin(work.name[signature[order]], (MEMCPY, MEMSET)) & has_ids
            first = run_starts(node_id[order]) | run_starts(work.name[signature[order]]) | ~copies
            of_event, order = (np.cumsum(first) - 1)[np.argsort(order)], order[first]
            ids = node_id[order] if has_ids else None
            forms[key] = Form(work[signature[order]], signature[order], of_event, ids, *traits)
        forms[key].replays.append(launch)
        forms[key].graph_ids |= {int(gpu.graph_id[rows.start])} - {0}
    return list(forms.values())
