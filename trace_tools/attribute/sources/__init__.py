"""The label sources. `contract.py` says what one is."""

from __future__ import annotations

from typing import Any

from trace_tools.attribute.sources.borrowed import BorrowedSource
from trace_tools.attribute.sources.capture_ranges import CaptureRangesSource
from trace_tools.attribute.sources.contract import LabelSource
from trace_tools.attribute.sources.label_map import LabelMapSource
from trace_tools.attribute.sources.mark_kernels import MarkKernelsSource
from trace_tools.attribute.sources.stored import StoredSource

#: In order of precedence: a replay gets its labels from the first that has any for it.
SOURCES: tuple[LabelSource[Any], ...] = (
    LabelMapSource(),
    StoredSource(),
    CaptureRangesSource(),
    MarkKernelsSource(),
    BorrowedSource(),
)
