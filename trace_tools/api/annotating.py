"""`graphlabel.annotate`."""

from __future__ import annotations

from collections.abc import Sequence

from ..annotate import annotate_file
from ..annotate.cut import Selection
from ..attribute.load import Labelling
from ..attribute.options import Backward
from ..model.warnings import TraceWarning
from ..util.files import StrPath


def annotate(
    trace: StrPath,
    output: StrPath,
    *,
    labels: StrPath | Sequence[StrPath] | None = None,
    hide: str | Sequence[str] = (),
    backward: Backward = "forward",
    modules: bool | None = None,
    replays: str | int | range | None = None,
    steps: str | int | range | None = None,
    step_label: str | None = None,
    keep_streams: bool = False,
    force: bool = False,
) -> tuple[TraceWarning, ...]:
    """Writes a copy of `trace` in which Perfetto shows the labels, and returns the warnings.

    The ending of `output` picks the format: `.json`, `.json.gz`, `.json.zst` or `.pftrace`. The file is written whole
    or not at all, and replaces an existing one only with `force`. `replays` or `steps`, such as `"3-5"`, cut the trace
    down. `keep_streams` leaves a replay's kernels on the streams that they ran on.

    Raises `InputError` for a file or an option that cannot be used.
    """
    labelling, selection = Labelling.of(labels, hide, backward, modules), Selection.of(replays, steps, step_label)
    return annotate_file(trace, output, labelling, selection, keep_streams=keep_streams, force=force).warnings
