"""Annotation: a copy of a trace in which Perfetto shows the labels. docs/reference/annotated-trace.md has the format.

The first pass reads and labels the trace. From its columns, `layout` decides where every kernel and span goes. The
second pass, in `copying`, sends the file's events through the `rewriter`, one chunk at a time, to a writer.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from trace_tools import read
from trace_tools.annotate import json_writer, pftrace
from trace_tools.annotate.copying import Writer, copy_trace
from trace_tools.annotate.cut import Cut, events_in_file
from trace_tools.annotate.events import to_json
from trace_tools.annotate.from_columns import chrome_events
from trace_tools.annotate.header import earlier_stamp, top_level_keys
from trace_tools.annotate.layout import lay_out, span_text
from trace_tools.annotate.options import AnnotateOptions
from trace_tools.annotate.rewriter import Rewriter
from trace_tools.annotate.scene import Scene, show
from trace_tools.attribute import LabelledTrace, without_effect_in_all
from trace_tools.attribute.load import Labelling, label_processes
from trace_tools.model.warnings import TraceWarning, notices
from trace_tools.read.header import STAMP_KEY
from trace_tools.util.atomic import atomic_write, refuse_existing
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath, TraceFile, unchanged

#: Starts a trace in a file, with these top-level keys.
OpenWriter = Callable[[BinaryIO, Mapping[str, bytes]], contextlib.AbstractContextManager[Writer]]

FORMATS: dict[str, OpenWriter] = {
    ".json": json_writer.plain,
    ".json.gz": json_writer.gzip,
    ".json.zst": json_writer.zstd,
    ".pftrace": pftrace.pftrace,
}


class Written(NamedTuple):
    warnings: tuple[TraceWarning, ...]
    #: What a simulated trace says of itself.
    note: str
    #: The kinds of spans that it has besides labels, such as `steps`.
    bands: tuple[str, ...]
    #: A sentence for each option that found nothing to act on.
    options_without_effect: tuple[str, ...]


def annotate_file(
    trace: StrPath,
    output: StrPath,
    labelling: Labelling,
    options: AnnotateOptions,
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> Written:
    open_writer = next((f for ending, f in FORMATS.items() if os.fspath(output).lower().endswith(ending)), None)
    if open_writer is None:
        raise InputError(output, "its ending names no format", f"End it with one of {', '.join(FORMATS)}")
    if not force:
        refuse_existing(output)

    def label(file: TraceFile, chosen: Labelling) -> list[LabelledTrace]:
        return list(label_processes(file, chosen.load_files(), chosen.options, positions=True))

    with atomic_write(output) as target, contextlib.ExitStack() as stack:
        file = stack.enter_context(read.open_trace(trace, progress))
        stack.enter_context(unchanged(file))
        processes = label(file, labelling)
        warnings: Counter[str] = sum((process.warnings for process in processes), Counter())
        options_without_effect = without_effect_in_all([process.options_without_effect for process in processes])
        cut = Cut(processes, options) if options.replays or options.steps else None
        if cut or not read.has_chrome_events(file):
            # A cut or converted trace is written out and read anew, so that the result is labelled by what it holds.
            file = stack.enter_context(_temporary_trace(file, processes, cut))
            processes = label(file, Labelling(options=processes[0].options))
        shown = [show(process, options) for process in processes]
        warnings += sum((process.warnings for process in shown), Counter())
        with open_writer(target, top_level_keys(processes)) as writer:
            warnings += _write(file, Scene(shown), writer, options.keep_streams, near=target.name)
    bands = dict.fromkeys(name for process in shown for name in process.bands)
    return Written(notices(warnings), processes[0].trace.note, tuple(bands), options_without_effect)


@contextlib.contextmanager
def _temporary_trace(file: TraceFile, processes: Sequence[LabelledTrace], cut: Cut | None) -> Iterator[TraceFile]:
    """The trace as JSON, with only what `cut` keeps."""
    is_converted = not read.has_chrome_events(file)
    batches = chrome_events(processes) if is_converted else events_in_file(file, processes)
    keys = top_level_keys(processes, with_losses=cut is None)  # the losses may all lie outside a cut
    with tempfile.TemporaryDirectory(prefix="graphlabel-") as folder:
        path = os.path.join(folder, "trace.json.gz")
        with atomic_write(path) as target, json_writer.gzip(target, keys) as writer:
            for batch in batches:
                writer.write(cut.kept_of(batch) if cut else batch.events)
            writer.finish({key: value for key, value in processes[0].trace.header.items() if key == STAMP_KEY})
        yield TraceFile(file.name, path)


def _write(file: TraceFile, scene: Scene, writer: Writer, keep_streams: bool, near: str) -> Counter[str]:
    trace = scene.processes[0].labelled.trace
    earlier = earlier_stamp(trace)
    layout, entries, levels = lay_out(scene, earlier, keep_streams, writer.float_times)
    spans = span_text(scene, layout, entries, levels)
    del entries  # so that they are freed once the spans are written
    rewriter = Rewriter(scene, layout, earlier)
    copy_trace(file, trace.part_starts, spans, rewriter, writer, near)
    events, stamp = rewriter.finish()
    writer.write(events)
    writer.finish({STAMP_KEY: to_json(stamp)})
    return Counter(coarse_times=int(layout.slack > 0))
