"""What `annotate` is asked for, besides how to label."""

from __future__ import annotations

from typing import NamedTuple

from trace_tools.analyse.options import MeasureOptions
from trace_tools.model.numbers import Numbers


class AnnotateOptions(NamedTuple):
    #: As for a summary: they arrange the paths in the `label` args, and ask for the roofline's rates.
    measure: MeasureOptions
    #: At most one of these two, to cut the trace down.
    replays: Numbers | None = None
    steps: Numbers | None = None
    step_label: str | None = None
    keep_streams: bool = False
