"""Reading: from a file in any input format to columns."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from .. import labelmap
from ..arrays import take
from ..errors import InputError
from ..trace import Calls, CpuEvents, GpuEvents, Role, Trace
from . import chrome_json, events, foreign, pftrace, tidy
from .builder import Builder
from .files import TraceFile
from .pieces import Chunk, Decode, Key, T

#: Each has `accepts(head)` and `scan(file, decode, warnings)`.
FORMATS = (pftrace, chrome_json)


def scan(file: TraceFile, decode: Decode[T], warnings: Counter[str]) -> Iterator[Key | Chunk[T]]:
    """The file's top-level keys and events. Every scan of a file gives the same events in the same order."""
    head = file.head()
    if error := foreign.recognise(file.name, head):
        raise error
    for format_ in FORMATS:
        if format_.accepts(head):
            pieces: Iterator[Key | Chunk[T]] = format_.scan(file, decode, warnings)
            return pieces
    raise InputError(file.name, "this is neither a JSON trace nor a Perfetto trace", foreign.RECORD)


def read_trace(file: TraceFile, *, positions: bool = False, details: bool = False) -> Trace:
    """`positions` notes where each GPU event is in the file. `details` keeps every op and Python frame."""
    warnings: Counter[str] = Counter()
    builder = Builder(warnings, positions=positions, details=details)
    header: dict[str, bytes] = {}
    graphs: list[labelmap.Graph] = []
    recognised = False
    for piece in scan(file, functools.partial(events.decode, details=details), warnings):
        if isinstance(piece, Chunk):
            recognised = recognised or any(event.ph for event in piece.events.events)
            builder.add(piece.events)
            continue
        header[piece.name] = piece.value
        if piece.name.startswith(labelmap.TRACE_KEY_PREFIX) and piece.value.startswith(b'"'):
            graphs += labelmap.unpack(msgspec.json.decode(piece.value, type=str), file.name)
    builder.finish()
    if builder.count and not recognised:
        raise InputError(file.name, "this JSON list holds no trace events", foreign.RECORD)

    gpu, calls = builder.gpu.finish(), builder.calls.finish()
    cpu = {role: table.finish() for role, table in builder.cpu.items()}
    labelling = [cpu[role] for role in (Role.RANGE, Role.LABEL, Role.REPLAY, Role.STEP, Role.MODULE, Role.EVALUATE)]
    tidy.drop_impossible(gpu, calls, labelling, cpu[Role.WINDOW], warnings)

    # Signatures are numbered in sorted order, so that no result depends on the order of the file.
    signatures = sorted(builder.signatures)
    renumbered = np.argsort([builder.signatures[signature] for signature in signatures])
    for table in (gpu, calls):
        table["signature"] = take(
            renumbered.astype(np.int16 if len(signatures) < 1 << 15 else np.int32), table["signature"]
        )
    tidy.sort_gpu(gpu)
    warnings["no_gpu_events"] += not len(gpu["start"])
    return Trace(
        origin=file.name,
        gpu=GpuEvents(**gpu),
        calls=Calls(**calls),
        cpu={role: CpuEvents(**columns) for role, columns in cpu.items()},
        signatures=tuple(signatures),
        lanes=tuple(builder.lanes),
        annotations=tuple(builder.annotations),
        threads=tuple(builder.threads),
        names=tuple(builder.names),
        inputs=tuple(builder.inputs),
        header=header,
        graphs=tuple(graphs),
        pair_ends=builder.pair_ends,
        warnings=+warnings,
    )
