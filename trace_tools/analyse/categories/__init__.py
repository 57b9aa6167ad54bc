"""The categories of a trace's GPU events. The rules themselves are in `trace_tools.model.categories`."""

from __future__ import annotations

import numpy as np

from trace_tools.model.categories import COPY_KINDS
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Bools


def is_kernel(trace: Trace) -> Bools:
    """For each signature: whether it is no copy or memset."""
    return np.array([signature.kind not in COPY_KINDS for signature in trace.signatures], bool)
