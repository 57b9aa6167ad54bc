"""The roofline's figures, as the args of kernels and spans."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.roofline.events import event_work
from trace_tools.attribute import LabelledTrace


class Amounts(NamedTuple):
    """Figures that add up over events. All are 0 for an event that has no formula."""

    flops: float
    bytes: float
    modelled_ns: float
    #: The time for which the card's peaks are known too, the least that they allow, and how much of that is compute's.
    rated_ns: float
    ideal_ns: float
    compute_bound_ns: float


#: A row of `Amounts` per GPU event or span.
EventRates = NDArray[np.float64]

RATE_KEYS = ("flops", "bytes", "tflops_per_s", "gb_per_s", "share_of_limit", "bound")


def rates_of(labelled: LabelledTrace, options: MeasureOptions, warnings: Counter[str]) -> EventRates:
    work = event_work(labelled, options.peak_flops, options.peak_bandwidth)
    warnings.update(work.warnings)
    time, ideal = labelled.trace.gpu.duration, work.ideal_ns
    columns = (work.flops, work.bytes, time * work.modelled, time * work.rated, ideal, ideal * work.compute_bound)
    return np.column_stack(columns).astype(np.float64)


def rate_args(amounts: Amounts) -> dict[str, object]:
    """Those of `RATE_KEYS` that are known. Rates divide by the time that has a formula."""
    args: dict[str, object] = {}
    if time := amounts.modelled_ns:
        if amounts.flops:
            args |= {"flops": round(amounts.flops), "tflops_per_s": _rounded(amounts.flops / time / 1e3)}
        if amounts.bytes:
            args |= {"bytes": round(amounts.bytes), "gb_per_s": _rounded(amounts.bytes / time)}
        if amounts.ideal_ns and amounts.rated_ns:
            bound = "compute" if 2 * amounts.compute_bound_ns > amounts.ideal_ns else "memory"
            args |= {"share_of_limit": _rounded(amounts.ideal_ns / amounts.rated_ns), "bound": bound}
    return args


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
