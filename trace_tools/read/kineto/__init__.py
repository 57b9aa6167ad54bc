"""The PyTorch profiler's JSON, as its library Kineto writes it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable

from trace_tools.model.trace import Trace
from trace_tools.read import foreign
from trace_tools.read.contract import ChromeEvents, ReadOptions, TraceFormat
from trace_tools.read.kineto import parts, scan
from trace_tools.read.kineto.collect import Collected, collect
from trace_tools.util.errors import InputError
from trace_tools.util.files import TraceFile
from trace_tools.util.fork import in_background


def read(file: TraceFile, options: ReadOptions) -> list[Trace]:
    return read_events(scan.scan, file, options)


def read_events(chrome_events: ChromeEvents, file: TraceFile, options: ReadOptions) -> list[Trace]:
    """The traces of any file that can be given as Kineto's events."""
    collect_one = functools.partial(collect, chrome_events, options)
    found = chrome_events is scan.scan and _collect_in_parts(file, collect_one) or collect_one(file)
    if found.count and not found.has_events:
        raise InputError(file.name, "this JSON list holds no trace events", foreign.RECORD)
    if found.builder.needs_positions():
        del found
        return read_events(chrome_events, file, options._replace(positions=True))
    traces = found.builder.finish()
    if not len(traces[0].gpu):
        code = foreign.why_no_gpu_events(file, is_pytorchs="schemaVersion" in traces[0].header)
        traces[0].warnings[code] = traces[0].warnings.pop("no_gpu_events")
    return traces


def _collect_in_parts(file: TraceFile, collect_one: Callable[[TraceFile], Collected]) -> Collected | None:
    """None where the file is not split, or where a part leaves any doubt that it was cut between two events."""
    pieces = parts.split(file)
    if not pieces:
        return None
    whole = None
    with in_background(collect_one, pieces[1:]) as others, contextlib.suppress(InputError):
        for piece, found in zip(pieces, itertools.chain([collect_one(pieces[0])], others), strict=True):
            if found is None or found.has_pairs:
                return None
            damaged = found.builder.warnings["truncated"] or found.builder.warnings["unreadable_event"]
            if piece is not pieces[-1] and (damaged or not found.ends_with_events):
                return None
            if whole:
                whole.absorb(found)
            whole = whole or found
        return whole
    return None


FORMAT = TraceFormat((".json",), scan.accepts, read, scan.scan)
