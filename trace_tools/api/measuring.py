"""The step that `summarize`, `diff` and `report` share: from files to what is measured in each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..analyse.measure import Measured, measure
from ..analyse.options import MeasureOptions
from ..attribute.load import Labelling
from ..model.recordings import Recordings
from ..util.files import StrPath, TraceFile
from .jobs import for_each_process
from .request import with_needs


def measure_traces(
    traces: StrPath | Sequence[StrPath] | TraceFile, labelling: Labelling, options: MeasureOptions, **running: Any
) -> Recordings[Measured]:
    """`running` is passed on to `for_each_process`."""
    options = with_needs(options)
    work = partial(measure, options=options)
    return for_each_process(traces, labelling, work, details=options.needs_details, **running)
