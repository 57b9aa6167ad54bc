"""`graphlabel.report`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..analyse.choices import By, NumbersLike
from ..analyse.report import combine_for_report, measure_for_report
from ..attribute.options import Backward
from ..render.report import report_page
from ..util.atomic import atomic_write, refuse_existing
from ..util.errors import InputError
from ..util.files import StrPath
from .jobs import for_each_process
from .request import Request
from .results import Summary


def report(
    trace: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    hide: str | Sequence[str] = (),
    backward: Backward = "forward",
    modules: bool | None = None,
    nvtx_domains: str | Sequence[str] = (),
    engine_steps: bool = False,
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
    options = replace(request.measure, kernels=by != "kernel", per_step=True, needs_details=True)
    work = partial(measure_for_report, options=options)
    found = for_each_process(
        trace, request.labelling, work, details=True, jobs=jobs, scheduler=scheduler, progress=progress
    )
    data = combine_for_report(found, options, request.view)
    write_page(output, report_page(data))
    return Summary(**vars(data.asked))


def check_output(output: StrPath, force: bool) -> None:
    # The ending also keeps a slip of the hand from writing over a trace.
    if not os.fspath(output).lower().endswith((".html", ".htm")):
        raise InputError(output, "a report is an HTML page", "Give it a name that ends in .html")
    if not force:
        refuse_existing(output)


def write_page(output: StrPath, page: str) -> None:
    with atomic_write(output) as file:
        file.write(page.encode())
