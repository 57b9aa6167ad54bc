"""`graphlabel.report`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from ..analyse.combine import by_rank, combine
from ..analyse.options import By, MeasureOptions, NumbersLike, Selection
from ..analyse.summary import Summary
from ..attribute.load import Labelling
from ..attribute.options import Backward
from ..render.report import report_page
from ..util.atomic import atomic_write, refuse_existing
from ..util.errors import InputError
from ..util.files import StrPath
from .jobs import measure_all
from .jobs.job import Job


def report(
    trace: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    hide: str | Sequence[str] = (),
    backward: Backward = "forward",
    modules: bool | None = None,
    graph: str | Sequence[str] = (),
    steps: NumbersLike | None = None,
    replays: NumbersLike | None = None,
    device: NumbersLike | None = None,
    step_label: str | None = None,
    by: By = "label",
    fold: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Summary:
    """Writes one HTML page that works offline, and returns the summary that it shows.

    The arguments are those of `summarize`. An existing `output` is replaced only with `force`.
    """
    # The ending also keeps a slip of the hand from writing over a trace.
    if not os.fspath(output).lower().endswith((".html", ".htm")):
        raise InputError(output, "a report is an HTML page", "Give it a name that ends in .html")
    if not force:
        refuse_existing(output)
    selection = Selection.of(graph, steps, replays, device, step_label)
    question = MeasureOptions(selection, by, fold, kernels=by != "kernel", per_step=True)
    job = Job(Labelling.of(labels, hide, backward, modules), question)
    measured = measure_all(trace, job, jobs=jobs, scheduler=scheduler, progress=progress)
    summary = combine(measured, question)
    page = report_page(summary, [(rank, file.replays) for rank, file in by_rank(measured)])
    with atomic_write(output) as file:
        file.write(page.encode())
    return summary
