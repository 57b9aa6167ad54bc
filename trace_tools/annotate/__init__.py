"""Annotation: a copy of a trace in which Perfetto shows the labels. docs/guide/perfetto.md has the format."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

import msgspec

from ..attribute import LabelledTrace
from ..attribute.load import Labelling, load
from ..model.warnings import TraceWarning, notices
from ..util.atomic import atomic_write, refuse_existing
from ..util.errors import InputError
from ..util.files import Progress, StrPath, TraceFile
from .cut import Cut, Selection
from .formats import json as json_writer
from .formats import pftrace as proto_writer
from .header import MAP_KEY, STAMP_KEY, earlier_stamp, map_key
from .layout import lay_out
from .rewrite import Rewriter
from .rewrite.copying import Writer, copy_trace
from .rewrite.events import to_json
from .rewrite.span_events import span_text

#: Starts a trace in a file, with these top-level keys.
Format = Callable[[BinaryIO, Mapping[str, bytes]], contextlib.AbstractContextManager[Writer]]

FORMATS: dict[str, Format] = {
    ".json": json_writer.plain,
    ".json.gz": json_writer.gzip,
    ".json.zst": json_writer.zstd,
    ".pftrace": proto_writer.pftrace,
}


class Outcome(NamedTuple):
    warnings: tuple[TraceWarning, ...]
    #: What a simulated trace says of itself.
    simulated: str


def annotate_file(
    trace: StrPath,
    output: StrPath,
    labelling: Labelling,
    selection: Selection | None = None,
    *,
    keep_streams: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> Outcome:
    format_ = next((f for ending, f in FORMATS.items() if os.fspath(output).lower().endswith(ending)), None)
    if format_ is None:
        raise InputError(output, "its ending names no format", f"End it with one of {', '.join(FORMATS)}")
    if not force:
        refuse_existing(output)
    with atomic_write(output) as target, _source(trace, labelling, selection, progress) as (file, labelled, warnings):
        warnings = warnings + _write(file, labelled, format_, target, keep_streams)
        said = labelled.trace.header.get("simulated", b"")
    return Outcome(notices(warnings), msgspec.json.decode(said, type=str) if said.startswith(b'"') else "")


@contextlib.contextmanager
def _source(
    trace: StrPath, labelling: Labelling, selection: Selection | None, progress: Progress | None
) -> Iterator[tuple[TraceFile, LabelledTrace, Counter[str]]]:
    """The trace to annotate. A cut is written out and read anew, so that the result is labelled by what it holds."""
    with contextlib.ExitStack() as stack:
        file, labelled = stack.enter_context(load(trace, labelling, progress, positions=True))
        warnings = labelled.warnings
        if selection:
            cut = Cut(labelled, selection)
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphlabel-")), "cut.json.gz")
            with atomic_write(path) as target, json_writer.gzip(target, _keys(labelled)) as writer:
                for events in cut.events(file):
                    writer.write(events)
                writer.finish({key: value for key, value in labelled.trace.header.items() if key == STAMP_KEY})
            file, labelled = stack.enter_context(load(path, Labelling(options=labelled.options), positions=True))
        yield file, labelled, warnings


def _keys(labelled: LabelledTrace) -> dict[str, bytes]:
    own = {key: value for key, value in labelled.trace.header.items() if key not in (STAMP_KEY, MAP_KEY)}
    return own | map_key(labelled.graphs)


def _write(
    file: TraceFile, labelled: LabelledTrace, format_: Format, target: BinaryIO, keep_streams: bool
) -> Counter[str]:
    earlier = earlier_stamp(labelled.trace)
    with format_(target, _keys(labelled)) as writer:
        layout, nodes, levels = lay_out(labelled, earlier, keep_streams, writer.float_times)
        spans = span_text(labelled, layout, nodes, levels)
        del nodes
        rewriter = Rewriter(labelled, layout, earlier)
        copy_trace(file, labelled.trace.part_starts, spans, rewriter, writer, target.name)
        events, stamp = rewriter.finish()
        writer.write(events)
        writer.finish({STAMP_KEY: to_json(stamp)})
    return Counter(coarse_times=int(layout.slack > 0))
