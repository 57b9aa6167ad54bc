"""`graphlabel.diff`."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Sequence

from trace_tools.analyse.choices import By, Gate, NumbersLike
from trace_tools.analyse.compare.diff import THRESHOLD, Limits, compare
from trace_tools.analyse.measure import Measured
from trace_tools.api.jobs.find import find_traces
from trace_tools.api.reporting import check_output, write_page
from trace_tools.api.request import Request, measure_traces
from trace_tools.api.results import Diff
from trace_tools.attribute.options import Backward
from trace_tools.model.recordings import Recordings
from trace_tools.read import open_trace
from trace_tools.render.report import diff_page
from trace_tools.util.errors import InputError
from trace_tools.util.files import StrPath, TraceFile


def diff(
    before: StrPath | Sequence[StrPath],
    after: StrPath | Sequence[StrPath],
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
    threshold: str | None = None,
    fail_above: str | None = None,
    gate: Gate = "time",
    depth: int | None = None,
    top: int | None = None,
    match: str | Sequence[str] = (),
    all_rows: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    output: StrPath | None = None,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Diff:
    """What got slower or faster: a step, and each label in it. The result prints as a table.

    Each side is a file or, for the ranks of a job, a folder, a glob pattern or a list. Each keyword is the option of
    `graphlabel diff` with that name (`all_rows` is `--all`), and applies to both. `threshold` and `fail_above` are
    percentages such as `"5%"`. The result's `exit_status` is 0 only if that check passed, and `failed` has the labels.
    With `output`, it also writes one HTML page that works offline, and replaces an existing one only with `force`.

    Raises `InputError` for a file or an option that cannot be used.
    """
    request = Request.of(locals())
    limit = None if fail_above is None else _percent(fail_above, "--fail-above")
    least = THRESHOLD if threshold is None else _percent(threshold, "--threshold")
    if gate != "time" and limit is None:
        raise InputError("--gate", "it chooses what --fail-above judges", "Add --fail-above, as in --fail-above 5%")
    if output is not None:
        check_output(output, force)
    elif force:
        raise InputError("--force", "it lets --output replace a file", "Add --output, as in -o diff.html")
    whole_steps = request.measure.filter._replace(whole_steps=True)
    options = request.measure._replace(filter=whole_steps)
    label_files = request.labelling.load_files()

    def opened(side: StrPath | Sequence[StrPath]) -> contextlib.AbstractContextManager[TraceFile | list[str]]:
        """A side may be read twice, so one file is kept open: it may be a pipe."""
        files = find_traces(side, besides=request.labelling.labels)
        return open_trace(files[0]) if len(files) == 1 and not scheduler else contextlib.nullcontext(files)

    def measured(files: TraceFile | list[str], modules: bool | None) -> Recordings[Measured]:
        own = request.labelling._replace(options=request.labelling.options._replace(modules=modules))
        running = {"jobs": jobs, "scheduler": scheduler, "progress": progress}
        return measure_traces(files, own, options, label_files=label_files, **running)

    with opened(before) as old_file, opened(after) as new_file:
        # Borrowed labels include modules, so where one side borrows, the other must show its own modules too.
        new = measured(new_file, modules)
        old = measured(old_file, _shows_modules(new) or modules)
        if _shows_modules(old) and not _shows_modules(new):
            new = measured(new_file, True)
    limits = Limits(least if limit is None else min(least, limit), limit, gate)
    result = Diff(**vars(compare((old, new), (_name(before), _name(after)), limits, options, request.view)))
    if output is not None:
        write_page(output, diff_page(result))
    return result


def _name(side: StrPath | Sequence[StrPath]) -> str:
    if isinstance(side, str | os.PathLike):
        return os.fspath(side)
    return os.fspath(side[0]) + (f" and {len(side) - 1:,} more" if len(side) > 1 else "")


def _shows_modules(found: Recordings[Measured]) -> bool:
    return any(each.result.modules for each in found.counted)


def _percent(text: str, option: str) -> float:
    """The sign is required, as 0.05 could mean either 5% or 0.05%."""
    try:
        value = float(text[:-1]) if str(text).endswith("%") else math.nan
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(option, f"{text!r} is no percentage", "Write it as 5% or 0.5%")
    return value
