"""Decides which traces count, and under which rank.

For example, a folder of SGLang's with a frontend's trace in it:

    1-TP-0.trace.json.gz       rank 0, as it states
    1-TP-1.trace.json.gz       rank 1
    2-TP-0.trace.json.gz       rank 0 again: a later recording of the same process
    merged-1.trace.json.gz     left out: its two processes are those of the first two files
    frontend.trace.json.gz     left out: no GPU work
"""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from trace_tools.api.jobs.identity import Identity, find_copies
from trace_tools.model.recordings import Recording, Recordings
from trace_tools.model.warnings import TraceWarning, notices
from trace_tools.util.errors import InputError
from trace_tools.util.text import natural

Result = TypeVar("Result")

_MOST_NAMED = 5


def number_ranks(found: Sequence[tuple[Identity, Result] | InputError]) -> Recordings[Result]:
    """`found` has an entry for each process, and an error in place of each file that could not be read."""
    errors = [entry for entry in found if isinstance(entry, InputError)]
    read = {place: entry for place, entry in enumerate(found) if not isinstance(entry, InputError)}
    if not read:
        raise errors[0]
    traces = {place: identity for place, (identity, _) in read.items()}
    notes: dict[str, list[str]] = defaultdict(list)

    def leave_out(code: str, reasons: dict[int, str]) -> None:
        notes[code] += [traces.pop(place).name + reason for place, reason in sorted(reasons.items())]

    if any(trace.events for trace in traces.values()):
        leave_out("cpu_only_file", without_gpu_work(traces))
        leave_out("duplicate_trace", repeated_traces(traces))
    leave_out("other_job", of_other_jobs(traces))
    leave_out("no_rank", named_for_a_taken_rank(traces))
    leave_out("other_run", of_other_runs(traces))

    ranks = _stated_ranks(traces, notes["rank_taken"])
    if len({rank for place, rank in ranks.items() if traces[place].states_rank}) > 1:
        leave_out("no_rank", {place: "" for place in traces if place not in ranks})
    else:
        _number_the_rest(_counting_order(found, traces), traces, ranks)

    in_order = sorted(traces, key=lambda place: (ranks[place], traces[place].base_time + traces[place].start))
    if len(traces) > 1:
        notes["incomplete_rank"] = [f"{traces[p].name} (rank {ranks[p]})" for p in in_order if traces[p].truncated]
    warnings = [_warning("unreadable_file", 1, str(error)) for error in errors]
    warnings += [_warning(code, len(texts), _listed(texts)) for code, texts in notes.items() if texts]
    counted = [Recording(ranks[place], traces[place].file, read[place][1]) for place in in_order]
    return Recordings(counted, tuple(warnings), several=len(counted) + len(errors) > 1)


def _stated_ranks(traces: dict[int, Identity], renumbered: list[str]) -> dict[int, int]:
    """The rank of each trace that states one, or whose process states one in another trace."""
    holders: dict[int, dict[object, list[Identity]]] = defaultdict(dict)
    taken = {trace.rank for trace in traces.values()}
    free = (number for number in itertools.count() if number not in taken)
    replacements: dict[object, int] = {}
    ranks = {}
    for place, trace in traces.items():
        if trace.rank is None:
            continue
        # Each replica of a server counts its ranks from 0. A job that was run again has new process ids too, but
        # does not overlap the earlier run, and is the same rank.
        owner = (trace.process, trace.devices)
        rivals = (other for key, others in holders[trace.rank].items() if key != owner for other in others)
        if (trace.rank, owner) not in replacements and any(map(trace.overlaps, rivals)):
            replacements[trace.rank, owner] = next(free)
        ranks[place] = replacements.get((trace.rank, owner), trace.rank)
        if ranks[place] == trace.rank:
            holders[trace.rank].setdefault(owner, []).append(trace)
        else:
            renumbered.append(f"{trace.name} states {trace.rank} and is {ranks[place]} here")

    by_process: dict[object, list[int]] = defaultdict(list)
    for place in ranks:
        by_process[traces[place].process].append(place)
    for place, trace in traces.items():
        known = by_process.get(trace.process, []) if place not in ranks and trace.pid else []
        if len({ranks[other] for other in known}) == 1 and not any(trace.overlaps(traces[other]) for other in known):
            ranks[place] = ranks[known[0]]
    return ranks


def _counting_order(found: Sequence[tuple[Identity, object] | InputError], traces: dict[int, Identity]) -> list[int]:
    """The places of the traces in the order of their files, with those of the ranks whose file could not be read.

    Such a file is named as the others are, but for its numbers: `worker1.json` beside `worker0.json`, not `args.json`.
    """

    def without_numbers(file: str) -> str:
        return re.sub(r"\d+", "", os.path.basename(file))

    usual = {without_numbers(trace.file) for trace in traces.values()}
    files = {place: entry.subject for place, entry in enumerate(found) if isinstance(entry, InputError)}
    lost = [place for place, file in files.items() if without_numbers(file) in usual]
    files |= {place: trace.file for place, trace in traces.items()}
    order = []
    for _, same_file in itertools.groupby(sorted([*traces, *lost]), key=files.__getitem__):
        places = list(same_file)
        # A tool merges files in whatever order it finds them, but on one machine the ranks take the GPUs in turn.
        devices = {place: min(traces[place].devices, default="") for place in places if place in traces}
        if len(set(devices.values())) == len(places):
            places.sort(key=lambda place: natural(devices[place]))
        order += places
    return order


def _number_the_rest(order: list[int], traces: dict[int, Identity], ranks: dict[int, int]) -> None:
    """Numbers the processes in the order of their files. One process's later recordings get its number again."""
    taken = set(ranks.values())
    free = (number for number in itertools.count() if number not in taken)
    latest: dict[object, int] = {}
    for place in order:
        if place not in traces:
            next(free)
        elif place not in ranks:
            trace = traces[place]
            owner = (trace.process, trace.devices)
            earlier = latest.get(owner) if trace.pid and trace.events else None
            ranks[place] = next(free) if earlier is None or trace.overlaps(traces[earlier]) else ranks[earlier]
            latest[owner] = place


def _listed(texts: Sequence[str]) -> str:
    more = f"; and {len(texts) - _MOST_NAMED:,} more" if len(texts) > _MOST_NAMED else ""
    return "; ".join(texts[:_MOST_NAMED]) + more + "."


def _warning(code: str, count: int, details: str) -> TraceWarning:
    (warning,) = notices(Counter({code: count}))
    return replace(warning, message=f"{warning.message} {details}")


# A folder often holds traces that are no rank of the job, and that would falsify its figures.
#
# Each public function below finds one kind. It takes the traces by their place in the list of files, and returns the
# places of those to leave out. With each place goes the text that follows the trace's name in the warning.


#: Two runs of one program differ by a few percent.
_SAME_PACE = 1.1
_FAR_APART_NS = 3600 * 10**9


def without_gpu_work(traces: dict[int, Identity]) -> dict[int, str]:
    """Those with no GPU event, such as the trace of a server's frontend."""

    def remark(trace: Identity) -> str:
        rank = "" if trace.rank is None else f" (rank {trace.rank})"
        return rank + (", which was cut off" if trace.truncated else "")

    return {place: remark(trace) for place, trace in traces.items() if not trace.events}


def repeated_traces(traces: dict[int, Identity]) -> dict[int, str]:
    """Those whose work another trace holds too, such as an annotated copy beside its original."""
    places, identities = list(traces), list(traces.values())
    return {places[copy]: f" repeats {identities[original].name}" for copy, original in find_copies(identities).items()}


def of_other_jobs(traces: dict[int, Identity]) -> dict[int, str]:
    """Those that state another world size than the job's.

    The job is the world size of which most ranks are here, or the latest of those. A single rank of each size proves
    nothing, and then all are kept.
    """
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
    """Whether the two cannot be different ranks of one job."""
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


def named_for_a_taken_rank(traces: dict[int, Identity]) -> dict[int, str]:
    """Those whose file is named for a rank that another process's trace states as its own.

    An example is `rank0.sqlite`, from Nsight Systems, among the PyTorch profiler's traces of ranks 0 to 7.
    """
    stated = {(trace.rank, trace.pid) for trace in traces.values() if trace.states_rank}
    taken = {rank for rank, _ in stated}
    if len(taken) < 2:
        return {}
    return {p: "" for p, trace in traces.items() if trace.rank in taken and (trace.rank, trace.pid) not in stated}
