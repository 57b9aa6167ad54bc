"""Reading: from a file in any input format to columns."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType

import msgspec
import numpy as np

from ..model import labelmap
from ..model.trace import Calls, CpuEvents, GpuEvents, Role, Trace
from ..util.arrays import narrow, take
from ..util.errors import InputError
from ..util.files import TraceFile, opened
from . import foreign, header, pftrace, tidy
from .kineto import events, parts
from .kineto import scan as chrome_json
from .kineto.collect import Builder, Collected
from .kineto.pieces import Chunk, Decode, Key, T

#: Each has `accepts(head)` and `scan(file, decode, warnings)`.
FORMATS = (pftrace, chrome_json)
#: How the names of trace files end.
ENDINGS = tuple(kind + packed for kind in (".json", ".pftrace", ".perfetto-trace") for packed in ("", ".gz", ".zst"))
open_trace = opened


def read_traces(
    file: TraceFile, *, positions: bool = False, details: bool = False, nvtx_domains: tuple[str, ...] = ()
) -> list[Trace]:
    """A trace for each process in the file."""
    return [read_trace(file, positions=positions, details=details)]


def scan(file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    """The file's top-level keys and events. Every scan of a file gives the same events in the same order."""
    pieces: Iterator[Key | Chunk[T]] = _format_of(file).scan(file, decode, warnings)
    return pieces


def _format_of(file: TraceFile) -> ModuleType:
    head = file.head()
    if error := foreign.recognise(file.name, head):
        raise error
    for format_ in FORMATS:
        if format_.accepts(head):
            return format_
    raise InputError(file.name, "this is neither a JSON trace nor a Perfetto trace", foreign.RECORD)


def read_trace(file: TraceFile, *, positions: bool = False, details: bool = False) -> Trace:
    """`positions` notes where each GPU event is in the file. `details` keeps every op and Python frame."""
    collect = functools.partial(_collect, positions=positions, details=details)
    found = _collect_in_parts(file, collect) or collect(file)
    if found.count and not found.has_events:
        raise InputError(file.name, "this JSON list holds no trace events", foreign.RECORD)
    graphs = [graph for text in found.maps for graph in labelmap.unpack(msgspec.json.decode(text, type=str), file.name)]

    gpu, calls, cpu, warnings = found.gpu, found.calls, found.cpu, found.warnings
    labelling = [cpu[role] for role in (Role.RANGE, Role.LABEL, Role.REPLAY, Role.STEP, Role.MODULE, Role.EVALUATE)]
    tidy.drop_impossible(gpu, calls, labelling, cpu[Role.WINDOW], warnings)
    # Signatures are numbered in sorted order, so that no result depends on the order of the file.
    signatures = sorted(found.signatures)
    renumbered = narrow(np.argsort(found.signatures.numbers(signatures)))
    for table in (gpu, calls):
        table["signature"] = take(renumbered, table["signature"])
    tidy.sort_gpu(gpu)
    warnings["no_gpu_events"] += not len(gpu["start"])
    return Trace(
        origin=file.name,
        gpu=GpuEvents(**gpu),
        calls=Calls(**calls),
        cpu={role: CpuEvents(**columns) for role, columns in cpu.items()},
        signatures=tuple(signatures),
        lanes=tuple(found.lanes),
        annotations=tuple(found.annotations),
        threads=tuple(found.threads),
        names=tuple(found.names),
        op_inputs=tuple(found.inputs),
        collectives=tuple(found.collectives),
        has_details=details,
        rank=header.rank(found.header),
        process=str(list(found.threads)[calls["thread"][0]].pid) if len(calls["thread"]) else "",
        merged=False,
        devices=header.devices(found.header),
        note=header.note(found.header),
        annotated=header.annotated_copy(found.header, graphs),
        header=found.header,
        graphs=tuple(graphs),
        pair_ends=found.pair_ends,
        warnings=+warnings,
        part_starts=found.part_starts,
    )


def _collect(file: TraceFile, *, positions: bool, details: bool) -> Collected:
    warnings: Counter[str] = Counter()
    pieces = scan(file, functools.partial(events.decode, details=details), warnings)
    return Builder(warnings, positions=positions, details=details).collect(pieces)


def _collect_in_parts(file: TraceFile, collect: Callable[[TraceFile], Collected]) -> Collected | None:
    """None where the file is not split, or where a part leaves any doubt that it was cut between two events."""
    pieces = parts.split(file) if _format_of(file) is chrome_json else []
    if not pieces:
        return None
    whole = None
    with parts.in_background(collect, pieces[1:]) as others, contextlib.suppress(InputError):
        for piece, found in zip(pieces, itertools.chain([collect(pieces[0])], others), strict=True):
            if found is None or found.has_pairs:
                return None
            damaged = found.warnings["truncated"] or found.warnings["unreadable_event"]
            if piece is not pieces[-1] and (damaged or not found.ends_with_events):
                return None
            if whole:
                whole.absorb(found)
            whole = whole or found
        return whole
    return None
