"""The step that `summarize`, `diff` and `report` share: from files to what is measured in each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from trace_tools.analyse.measure import Measured, measure
from trace_tools.analyse.options import MeasureOptions
from trace_tools.api.jobs import for_each_process
from trace_tools.attribute.load import Labelling
from trace_tools.model.recordings import Recordings
from trace_tools.util.files import StrPath, TraceFile


def measure_traces(
    traces: StrPath | Sequence[StrPath] | TraceFile, labelling: Labelling, options: MeasureOptions, **running: Any
) -> Recordings[Measured]:
    """`running` is passed on to `for_each_process`."""
    work = partial(measure, options=options)
    return for_each_process(traces, labelling, work, **running)
