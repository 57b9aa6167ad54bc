"""Finds the traces that only repeat what another holds: a merged, annotated or cut-down file, or the same twice."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from trace_tools.api.jobs.identity import Identity

_ENDINGS = re.compile(r"(\.(json|pftrace|perfetto-trace|sqlite|nsys-rep|gz|zst))+$", re.IGNORECASE)


def find_copies(traces: Sequence[Identity]) -> dict[int, int]:
    """For the index of each copy, that of its original. Originals are what a profiler wrote, where there is one."""

    def preference(index: int) -> tuple[int, ...]:
        trace = traces[index]
        is_merged = trace.merged or _is_mixed(trace)
        return trace.annotated, is_merged, -trace.events, -trace.cpu_events, not trace.states_rank

    originals: dict[Hashable, list[int]] = defaultdict(list)
    copies: dict[int, int] = {}
    # The processes of one merged file differ from each other, so each original is at most one of them.
    repeated_in: dict[str, set[int]] = defaultdict(set)
    for index in sorted(range(len(traces)), key=preference):
        trace = traces[index]
        candidates = (other for key in _keys_to_search(trace) for other in originals[key])
        elsewhere = (i for i in candidates if traces[i].file != trace.file and i not in repeated_in[trace.file])
        original = next((other for other in elsewhere if _repeats(trace, traces[other])), None)
        if original is None:
            for key in _keys(trace):
                originals[key].append(index)
        else:
            copies[index] = original
            repeated_in[trace.file].add(original)
    return copies


def _keys(trace: Identity) -> list[Hashable]:
    """Under which an original is filed, so that a thousand files need not be compared in pairs."""
    return [("rank", trace.rank), ("work", trace.work), ("pid", trace.pid)]


def _keys_to_search(trace: Identity) -> Iterator[Hashable]:
    if trace.rank is not None:
        yield "rank", trace.rank
    if trace.rank is None or trace.merged or trace.annotated or trace.truncated or _is_mixed(trace):
        yield "work", trace.work
        yield from (("pid", pid) for pid in sorted(trace.launchers))


def _is_mixed(trace: Identity) -> bool:
    """Whether it is a merged file whose processes could not be told apart."""
    return len(trace.launchers) > 1


def _repeats(trace: Identity, original: Identity) -> bool:
    if _is_mixed(trace) and not _is_mixed(original):
        return original.pid in trace.launchers and original.lies_within(trace)
    return _was_merged_from(trace, original) if trace.merged else _was_copied_from(trace, original)


def _was_merged_from(trace: Identity, original: Identity) -> bool:
    """A merged file has one header for all, and may number its ranks in its own way."""
    same_process = bool(trace.pid) and trace.pid == original.pid
    if trace.work == original.work:
        return same_process or trace.rank in (None, original.rank)
    # It may hold several recordings of one process as one, which then begins or ends just as one of them does.
    start, end = trace.span_on_clock_of(original)
    shares_an_end = start == original.start or end == original.end
    same_rank = trace.rank is not None and trace.rank == original.rank
    return (same_process or same_rank) and shares_an_end or same_process and trace.lies_within(original)


def _was_copied_from(trace: Identity, original: Identity) -> bool:
    """Whole or in part: people cut a trace down, or filter its events, so that a viewer can open it."""
    if _differ(trace.rank, original.rank, None) or not trace.lies_within(original):
        return False
    same_work = trace.work == original.work
    if trace.annotated or trace.truncated:
        return same_work or bool(trace.pid) and trace.pid == original.pid and trace.trace_id == original.trace_id
    if _differ(trace.pid, original.pid, "") or _differ(trace.process[0], original.process[0], b""):
        return False
    is_part = trace.events < original.events and not _differ(trace.trace_id, original.trace_id, b"")
    # Equal times prove little in a made-up trace, so something else must also say that the two are one.
    same_recording = bool(original.trace_id) and trace.trace_id in (original.trace_id, b"")
    same_rank = original.states_rank or trace.rank is not None and trace.rank == original.rank
    return (same_work or is_part) and (same_recording or same_rank or _stem(trace.file) == _stem(original.file))


def _differ(one: object, other: object, unknown: object) -> bool:
    return one != other and unknown not in (one, other)


def _stem(file: str) -> str:
    return _ENDINGS.sub("", os.path.abspath(file))
