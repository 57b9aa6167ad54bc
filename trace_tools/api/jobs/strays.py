"""The traces in a folder that are no rank of the job.

Each function takes the traces by their place in the list, and gives those to leave out, each with the words that follow
its name in the warning.
"""

from __future__ import annotations

from collections import defaultdict

from trace_tools.api.jobs.copies import find_copies
from trace_tools.api.jobs.identity import Identity


def without_gpu_work(traces: dict[int, Identity]) -> dict[int, str]:
    def remark(trace: Identity) -> str:
        rank = "" if trace.rank is None else f" (rank {trace.rank})"
        return rank + (", which was cut off" if trace.truncated else "")

    return {place: remark(trace) for place, trace in traces.items() if not trace.events}


def copies(traces: dict[int, Identity]) -> dict[int, str]:
    places, identities = list(traces), list(traces.values())
    return {places[copy]: f" repeats {identities[original].name}" for copy, original in find_copies(identities).items()}


def of_other_jobs(traces: dict[int, Identity]) -> dict[int, str]:
    """The job is the one of which most ranks are here, or the latest of those. It takes two ranks to tell."""
    jobs: dict[int, list[Identity]] = defaultdict(list)
    for trace in traces.values():
        if trace.world_size and trace.states_rank:
            jobs[trace.world_size].append(trace)
    ranks = {size: len({trace.rank for trace in own}) for size, own in jobs.items()}
    if max(ranks.values(), default=0) < 2:
        return {}
    size = max(jobs, key=lambda size: (ranks[size], max(trace.base_time + trace.end for trace in jobs[size])))
    others = {place: trace.world_size for place, trace in traces.items() if trace.world_size not in (None, 0, size)}
    return {place: f" has world size {other}, not {size}" for place, other in others.items()}


def beside_the_ranks(traces: dict[int, Identity]) -> dict[int, str]:
    """Those that only their name gives a rank which another process states, such as a Nsight recording of rank 0."""
    stated = {(trace.rank, trace.pid) for trace in traces.values() if trace.states_rank}
    taken = {rank for rank, _ in stated}
    if len(taken) < 2:
        return {}
    return {p: "" for p, trace in traces.items() if trace.rank in taken and (trace.rank, trace.pid) not in stated}
