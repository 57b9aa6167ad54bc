"""`graphlabel.annotate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trace_tools.analyse.choices import By
from trace_tools.annotate import Written, annotate_file
from trace_tools.annotate.options import AnnotateOptions
from trace_tools.api.request import Request
from trace_tools.attribute.options import Backward
from trace_tools.model.numbers import Numbers
from trace_tools.model.warnings import TraceWarning
from trace_tools.util.errors import InputError
from trace_tools.util.files import Progress, StrPath


def annotate(
    trace: StrPath,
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
    replays: str | int | range | None = None,
    steps: str | int | range | None = None,
    step_label: str | None = None,
    by: By = "label",
    category: str | Sequence[str] = (),
    fold: bool = False,
    roofline: bool = False,
    peak_flops: float | None = None,
    peak_bandwidth: float | None = None,
    keep_streams: bool = False,
    force: bool = False,
) -> tuple[TraceWarning, ...]:
    """Writes a copy of `trace` in which Perfetto shows the labels, and returns the warnings.

    The ending of `output` picks the format: `.json`, `.json.gz`, `.json.zst` or `.pftrace`. The file is written whole
    or not at all, and replaces an existing one only with `force`. `replays` or `steps`, such as `"3-5"`, cut the trace
    down. `keep_streams` leaves a replay's kernels on the streams that they ran on. The other keywords are those of
    `summarize`, and each kernel gets the path that it has there.

    Raises `InputError` for a file or an option that cannot be used.
    """
    return write_annotated(trace, output, locals()).warnings


def write_annotated(
    trace: StrPath, output: StrPath, keywords: Mapping[str, Any], progress: Progress | None = None
) -> Written:
    """`keywords` are those of `annotate`."""
    replays, steps = (
        None if keywords[name] is None else Numbers.parse(keywords[name], f"--{name}") for name in ("replays", "steps")
    )
    # Here these two cut the trace, and filter nothing. And a timeline has room for every layer, so `auto` folds none.
    request = Request.of({**keywords, "replays": None, "steps": None})
    measure = request.measure._replace(fold=bool(keywords["fold"]))
    if replays and steps:
        raise InputError("--replays", "it cannot be used together with --steps", "Pass one of the two")
    uses_steps = steps or request.labelling.options.repeats or measure.by == "step"
    if keywords["step_label"] is not None and not uses_steps:
        raise InputError("--step-label", "it only says what --steps counts", "Pass --steps too")
    if measure.category and measure.by != "category":
        raise InputError("--category", "it only changes the paths of --by category", "Pass --by category too")
    options = AnnotateOptions(measure, replays, steps, keywords["step_label"], keywords["keep_streams"])
    return annotate_file(trace, output, request.labelling, options, force=keywords["force"], progress=progress)
