"""`graphlabel.summarize`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..analyse.combine import combine
from ..analyse.options import By, MeasureOptions, NumbersLike, Selection, Sort, ViewOptions, patterns
from ..analyse.summary import Summary
from ..attribute.load import Labelling
from ..attribute.options import Backward
from ..util.files import StrPath
from .jobs import measure_all
from .jobs.job import Job


def summarize(
    trace: StrPath | Sequence[StrPath],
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
    """GPU time per label. The result prints as a table.

    `trace` is a file, a folder, a glob pattern or a list of these; several files are compared as ranks. Each keyword
    is the option of `graphlabel summarize` with that name (`all_rows` is `--all`). `progress` is called with the
    work done and its total.

    Raises `InputError` for an option that cannot be used, or if no file can.
    """
    selection = Selection.of(graph, steps, replays, device, step_label)
    question = MeasureOptions(selection, by, fold, kernels, per_step, per_replay)
    shape = ViewOptions(depth, top, patterns(match), sort, flat, all_rows, idle, critical)
    job = Job(Labelling.of(labels, hide, backward, modules), question)
    return combine(measure_all(trace, job, jobs=jobs, scheduler=scheduler, progress=progress), question, shape)
