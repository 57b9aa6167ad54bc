"""Replays that show the same events in the same order. Each such group is aligned once."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trace_tools.attribute.sources.borrowed.alignment import KernelSequence
from trace_tools.attribute.sources.borrowed.sequences import MEMCPY, MEMSET, Vocabulary
from trace_tools.attribute.sources.contract import Evidence
from trace_tools.model.lanes import stream_of_lane
from trace_tools.util.arrays import Ints, run_starts


@dataclass(eq=False)
class ReplayGroup:
    """The events are in the order of their node ids, which is that of their launches, or else in start order."""

    kernels: KernelSequence
    signature: Ints
    #: For a replay's events in start order, their rows here. A copy that gave two events has one row.
    row_of_event: Ints
    node_id: Ints | None
    #: Whether the events ran on several streams and have no ids, so that their order proves less.
    interleaved: bool
    #: Whether some of those on different streams even ran at the same time, which shows parallel branches.
    concurrent: bool
    #: False if the launch is not in the trace. Then the trace began during the replay, which may lack its beginning.
    launched: bool
    #: How many of the trace's own captures had ended by the launch.
    captures_before: int
    replays: list[int] = field(default_factory=list)
    graph_ids: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.kernels)

    @functools.cached_property
    def name_counts(self) -> Counter[int]:
        return Counter(self.kernels.name.tolist())

    @functools.cached_property
    def signature_counts(self) -> Counter[int]:
        return Counter(self.signature.tolist())

    @functools.cached_property
    def content(self) -> bytes:
        """Equal for groups that show the same work. Parallel branches start in another order in each replay."""
        return (np.sort(self.signature) if self.interleaved else self.signature).tobytes()


def group_replays(
    evidence: Evidence, replays: Sequence[int], vocabulary: Vocabulary, capture_ends: Ints
) -> list[ReplayGroup]:
    trace, gpu, launches = evidence.trace, evidence.trace.gpu, evidence.launches
    kernels = vocabulary.kernels(trace.signatures)
    streams = stream_of_lane(trace)
    captures_before = np.searchsorted(capture_ends, launches.time[list(replays)], "right").tolist()
    found: dict[tuple[object, ...], ReplayGroup] = {}
    for launch, captures in zip(replays, captures_before, strict=True):
        rows = launches.rows(launch)
        signature, node_id, stream = gpu.signature[rows], gpu.node_id[rows], streams[gpu.lane[rows]]
        has_ids, launched = bool(node_id.min() >= 0), bool(launches.call[launch] >= 0)
        interleaved = not has_ids and bool((stream != stream[0]).any())
        concurrent = interleaved and _overlap(stream, gpu.start[rows], gpu.duration[rows])
        traits = (interleaved, concurrent, launched, captures)
        key = (signature.tobytes(), node_id.tobytes(), traits)
        if key not in found:
            order = row_of_event = np.arange(len(signature))
            if has_ids:
                order, row_of_event = _in_launch_order(node_id, kernels.name[signature])
            ids = node_id[order] if has_ids else None
            found[key] = ReplayGroup(kernels[signature[order]], signature[order], row_of_event, ids, *traits)
        found[key].replays.append(launch)
        found[key].graph_ids |= {int(gpu.graph_id[rows.start])} - {0}
    return list(found.values())


def _overlap(stream: Ints, start: Ints, duration: Ints) -> bool:
    """Whether any event began while the one before it, on another stream, was still running."""
    return bool((run_starts(stream)[1:] & (np.diff(start) < duration[:-1])).any())


def _in_launch_order(node_id: Ints, name: Ints) -> tuple[Ints, Ints]:
    """The events by node id, less the second event of any copy; and where each event is in that list."""
    order = np.argsort(node_id, kind="stable")
    kept = run_starts(node_id[order]) | run_starts(name[order]) | ~np.isin(name[order], (MEMCPY, MEMSET))
    return order[kept], (np.cumsum(kept) - 1)[np.argsort(order)]
