"""Annotation: a copy of a trace in which Perfetto shows the labels. docs/reference/annotated-trace.md has the format.

The first pass reads and labels the trace. From its columns, `layout` decides where every kernel and span goes. The
second pass, in `copying`, sends the file's events through the `rewriter`, one chunk at a time, to a writer.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from trace_tools import read
from trace_tools.annotate import json_writer, pftrace
from trace_tools.annotate.copying import Writer, copy_trace
from trace_tools.annotate.cut import Cut
from trace_tools.annotate.events import WholeEvent, to_json
from trace_tools.annotate.from_columns import chrome_events
from trace_tools.annotate.header import STAMP_KEY, earlier_stamp, top_level_keys
from trace_tools.annotate.layout import lay_out, span_text
from trace_tools.annotate.options import AnnotateOptions
from trace_tools.annotate.rewriter import Rewriter
from trace_tools.annotate.scene import Scene, show
from trace_tools.attribute import LabelledTrace, without_effect_in_all
from trace_tools.attribute.load import Labelling, label_processes
from trace_tools.model.warnings import TraceWarning, notices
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
        # A converted or cut trace is written out and read anew, so that the result is labelled by what it holds.
        settled = Labelling(options=processes[0].options)
        if not read.has_chrome_events(file):
            file = stack.enter_context(_temporary_trace(file.name, processes, chrome_events(processes)))
            processes = label(file, settled)
        if options.replays or options.steps:
            file = stack.enter_context(_temporary_trace(file.name, processes, Cut(processes, options).events(file)))
            processes = label(file, settled)
        shown = [show(process, options) for process in processes]
        warnings += sum((process.warnings for process in shown), Counter())
        with open_writer(target, top_level_keys(processes)) as writer:
            warnings += _write(file, Scene(shown), writer, options.keep_streams, near=target.name)
    bands = dict.fromkeys(name for process in shown for name in process.bands)
    return Written(notices(warnings), processes[0].trace.note, tuple(bands), options_without_effect)


@contextlib.contextmanager
def _temporary_trace(
    name: str, processes: Sequence[LabelledTrace], batches: Iterable[list[WholeEvent]]
) -> Iterator[TraceFile]:
    with tempfile.TemporaryDirectory(prefix="graphlabel-") as folder:
        path = os.path.join(folder, "trace.json.gz")
        with atomic_write(path) as target, json_writer.gzip(target, top_level_keys(processes)) as writer:
            for events in batches:
                writer.write(events)
            writer.finish({key: value for key, value in processes[0].trace.header.items() if key == STAMP_KEY})
        yield TraceFile(name, path)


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
