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

from trace_tools.api.jobs import strays
from trace_tools.api.jobs.identity import Identity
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
        leave_out("cpu_only_file", strays.without_gpu_work(traces))
        leave_out("duplicate_trace", strays.copies(traces))
    leave_out("other_job", strays.of_other_jobs(traces))
    leave_out("no_rank", strays.beside_the_ranks(traces))
    leave_out("other_run", strays.of_other_runs(traces))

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
