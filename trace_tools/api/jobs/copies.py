"""Finds the traces that only repeat what another holds: a merged or annotated file, or the same file twice."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from .identity import Identity

_ENDINGS = re.compile(r"(\.(json|pftrace|perfetto-trace|sqlite|nsys-rep|gz|zst))+$", re.IGNORECASE)


def find_copies(traces: Sequence[Identity]) -> dict[int, int]:
    """For the index of each copy, that of its original. Originals are what a profiler wrote, where there is one."""

    def preference(index: int) -> tuple[bool, bool, int]:
        return traces[index].annotated, traces[index].merged, -traces[index].events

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
    return [(trace.work, trace.rank), trace.work, trace.pid]


def _keys_to_search(trace: Identity) -> Iterator[Hashable]:
    yield trace.work, trace.rank
    if trace.merged or trace.annotated or trace.truncated:
        yield trace.work
        yield trace.pid


def _repeats(trace: Identity, original: Identity) -> bool:
    same_process = bool(trace.pid) and trace.pid == original.pid
    same_work = trace.work == original.work
    is_part = original.start <= trace.start and trace.end <= original.end and trace.devices <= original.devices
    if trace.merged:
        # A merged file has one header for all, and may number its ranks in its own way. It may also hold several
        # recordings of one process as one, which then begins or ends just as one of them does.
        if same_work:
            return same_process or trace.rank in (None, original.rank)
        shares_an_end = trace.start == original.start or trace.end == original.end
        return same_process and (shares_an_end or trace.annotated and is_part)
    if None not in (trace.rank, original.rank) and trace.rank != original.rank:
        return False
    if trace.annotated or trace.truncated:
        return is_part and (same_work or same_process and trace.trace_id == original.trace_id)
    # Equal times prove little in a made-up trace, so something else must also say that the two are one.
    named_alike = _stem(trace.file) == _stem(original.file)
    said_to_be_one = trace.rank is not None or named_alike or trace.trace_id == original.trace_id != b""
    return same_work and trace.start == original.start and trace.process == original.process and said_to_be_one


def _stem(file: str) -> str:
    return _ENDINGS.sub("", os.path.abspath(file))
