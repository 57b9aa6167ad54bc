"""`graphlabel.report`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial

from trace_tools.analyse.choices import By, NumbersLike
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.report import MeasuredForReport, combine_for_report, measure_for_report
from trace_tools.api.jobs import for_each_process
from trace_tools.api.jobs.file_job import NeedsFile
from trace_tools.api.memory_use import memory_of_trace
from trace_tools.api.request import Request
from trace_tools.api.results import Summary
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.options import Backward
from trace_tools.render.document import Document
from trace_tools.render.memory import memory_document
from trace_tools.render.report import report_page
from trace_tools.util.atomic import atomic_write, refuse_existing
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath, TraceFile


def report(
    trace: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    hide: str | Sequence[str] = (),
    backward: Backward = "forward",
    modules: bool | None = None,
    nvtx_domains: str | Sequence[str] = (),
    engine_steps: bool = True,
    repeats: bool = False,
    auto: bool = False,
    graph: str | Sequence[str] = (),
    steps: NumbersLike | None = None,
    replays: NumbersLike | None = None,
    device: NumbersLike | None = None,
    step_label: str | None = None,
    by: By = "label",
    fold: bool = False,
    category: str | Sequence[str] = (),
    roofline: bool = False,
    peak_flops: float | None = None,
    peak_bandwidth: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Summary:
    """Writes one HTML page that works offline, and returns the summary that it shows.

    The arguments are those of `summarize`. An existing `output` is replaced only with `force`.
    """
    request = Request.of(locals())
    check_output(output, force)
    options = request.measure._replace(kernels=by != "kernel", per_step=True)
    work = NeedsFile(partial(_measure_with_memory, options=options))
    found = for_each_process(trace, request.labelling, work, jobs=jobs, scheduler=scheduler, progress=progress)
    data = combine_for_report(found.map(lambda each: each[0]), options, request.view)
    memory = next(((each.rank, each.result[1]) for each in found.counted if each.result[1]), (0, []))
    write_page(output, report_page(data, *memory))
    return Summary(**vars(data.asked))


def _measure_with_memory(
    file: TraceFile, labelled: LabelledTrace, options: MeasureOptions
) -> tuple[MeasuredForReport, Document]:
    """The second result is the first screen of `graphlabel memory`, which is empty for most traces."""
    memory = memory_of_trace(file, labelled.trace, labelled.options)
    return measure_for_report(labelled, options), memory_document(
        memory, memory.options, memory.notes
    ) if memory else []


def check_output(output: StrPath, force: bool) -> None:
    # The ending also keeps a slip of the hand from writing over a trace.
    if not os.fspath(output).lower().endswith((".html", ".htm")):
        raise InputError(output, "a report is an HTML page", "Give it a name that ends in .html")
    if not force:
        refuse_existing(output)


def write_page(output: StrPath, page: str) -> None:
    with atomic_write(output) as file:
        file.write(page.encode())
