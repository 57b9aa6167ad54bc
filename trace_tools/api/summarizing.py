"""`graphlabel.summarize`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trace_tools.analyse.choices import By, NumbersLike, Sort
from trace_tools.analyse.combine import combine
from trace_tools.api.request import Request, measure_traces
from trace_tools.api.results import Summary
from trace_tools.attribute.options import Backward
from trace_tools.util.files import StrPath


def summarize(
    trace: StrPath | Sequence[StrPath],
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
    flat: bool = False,
    kernels: bool = False,
    per_step: bool = False,
    per_replay: bool = False,
    idle: bool = False,
    critical: bool = False,
    depth: int | None = None,
    top: int | None = None,
    match: str | Sequence[str] = (),
    sort: Sort | None = None,
    all_rows: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Summary:
    """How long a step takes, and the GPU time of each label. The result prints as a table.

    `trace` is a file, a folder, a glob pattern or a list of these; several files are compared as ranks. Each keyword
    is the option of `graphlabel summarize` with that name (`all_rows` is `--all`). `progress` is called with the
    work done and its total.

    Raises `InputError` for an option that cannot be used, or if no file can.
    """
    request = Request.of(locals())
    options = request.measure._replace(kernel_spreads=kernels)
    measured = measure_traces(trace, request.labelling, options, jobs=jobs, scheduler=scheduler, progress=progress)
    return Summary(**vars(combine(measured, options, request.view)))
