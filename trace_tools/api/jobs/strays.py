"""The traces in a folder that are no rank of the job.

Each function takes the traces by their place in the list, and gives those to leave out, each with the words that follow
its name in the warning.
"""

from __future__ import annotations

from collections import defaultdict

from trace_tools.api.jobs.copies import find_copies
from trace_tools.api.jobs.identity import Identity

#: Two runs of one program differ by a few percent.
_SAME_PACE = 1.1
_FAR_APART_NS = 3600 * 10**9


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


def of_other_runs(traces: dict[int, Identity]) -> dict[int, str]:
    """A run is the processes that worked at the same time. Of runs that differ, the largest counts, or the latest.

    Runs are left together if they agree, and if they have different ranks, as when the machines' clocks are off.
    """
    runs = _runs(traces)
    # Sorting is stable, and they are in the order of time.
    runs.sort(key=lambda run: len({(traces[place].rank, traces[place].process) for place in run}))
    kept = [traces[place] for place in runs[-1]]
    left_out: dict[int, str] = {}
    for run in reversed(runs[:-1]):
        rivals = [(traces[place], other) for place in run for other in kept if _in_the_place_of(traces[place], other)]
        if rivals and all(_differ(*pair) for pair in rivals):
            left_out |= dict.fromkeys(run, f" differs from {rivals[0][1].name}")
        else:
            kept += [traces[place] for place in run]
    return left_out


def _runs(traces: dict[int, Identity]) -> list[list[int]]:
    """In the order of time. The recordings of one process stay together, unless only some of them replay graphs."""
    clock = max(traces.values(), key=lambda trace: trace.base_time)
    spans = {place: trace.span_on_clock_of(clock) for place, trace in traces.items()}
    processes: dict[object, list[int]] = defaultdict(list)
    for place in sorted(traces, key=spans.__getitem__):
        trace = traces[place]
        processes[(trace.process, trace.rank, trace.replays and not trace.from_engine) if trace.pid else place].append(
            place
        )
    runs: list[list[int]] = []
    end = 0
    for places in processes.values():
        if not runs or spans[places[0]][0] > end:
            runs.append([])
            end = spans[places[0]][1]
        runs[-1] += places
        end = max(end, *(spans[place][1] for place in places))
    return runs


def _in_the_place_of(one: Identity, other: Identity) -> bool:
    if one.rank is not None and other.rank is not None:
        return one.rank == other.rank
    # No two ranks of a job share a GPU, or are profiled an hour apart.
    start, end = one.span_on_clock_of(other)
    is_far = max(start - other.end, other.start - end) > _FAR_APART_NS
    return is_far or (one.process[0] == other.process[0] and bool(one.devices & other.devices))


def _differ(one: Identity, other: Identity) -> bool:
    """Whether their mean would be true of neither: by the use of graphs, or by kernel or elapsed time per event."""
    if not one.events or not other.events:
        return False
    paces = ((one.time, other.time), (one.end - one.start, other.end - other.start))
    crosswise = [(mine * other.events, theirs * one.events) for mine, theirs in paces]
    return one.replays != other.replays or any(max(pair) > _SAME_PACE * min(pair) for pair in crosswise)


def beside_the_ranks(traces: dict[int, Identity]) -> dict[int, str]:
    """Those that only their name gives a rank which another process states, such as a Nsight recording of rank 0."""
    stated = {(trace.rank, trace.pid) for trace in traces.values() if trace.states_rank}
    taken = {rank for rank, _ in stated}
    if len(taken) < 2:
        return {}
    return {p: "" for p, trace in traces.items() if trace.rank in taken and (trace.rank, trace.pid) not in stated}
