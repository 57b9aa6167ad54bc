"""The label sources. `contract.py` says what one is."""

from __future__ import annotations

from typing import Any

from .borrowed import BorrowedSource
from .capture_ranges import CaptureRangesSource
from .contract import LabelSource
from .label_map import LabelMapSource
from .mark_kernels import MarkKernelsSource
from .stored import StoredSource

#: In order of precedence: a replay gets its labels from the first that has any for it.
SOURCES: tuple[LabelSource[Any], ...] = (
    LabelMapSource(),
    StoredSource(),
    CaptureRangesSource(),
    MarkKernelsSource(),
    BorrowedSource(),
)
