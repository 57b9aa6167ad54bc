"""The figures that are measured for each label: a file for each metric, and the row that holds them all."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from trace_tools.analyse.metrics.base import Metric
from trace_tools.analyse.metrics.calls import CallCount
from trace_tools.analyse.metrics.critical_path import CriticalPath
from trace_tools.analyse.metrics.idle import IdleTime
from trace_tools.analyse.metrics.overlap import BusyTime, Communication, ReplayGaps
from trace_tools.analyse.metrics.roofline import Roofline
from trace_tools.analyse.metrics.time import EagerTime, SummedTime, TinyKernels, WallTime
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.results import KernelRow, Outlier, OverRanks, Record, Spread
from trace_tools.model.paths import Path


class AllMetrics(
    SummedTime,
    BusyTime,
    ReplayGaps,
    CallCount,
    EagerTime,
    CriticalPath,
    Communication,
    TinyKernels,
    IdleTime,
    Roofline,
    WallTime,
):
    """The list of metrics, in the order of their fields. It is a class so that type checkers know those fields."""


METRICS: tuple[type[Metric], ...] = AllMetrics.__bases__
FIELDS = tuple(name for metric in METRICS for name in metric.fields())


def wanted_metrics(options: MeasureOptions) -> list[type[Metric]]:
    return [metric for metric in METRICS if metric.option is None or getattr(options, metric.option)]


def metrics_of_the_table(options: MeasureOptions) -> list[type[Metric]]:
    return [metric for metric in wanted_metrics(options) if metric.is_plain or metric.option or not options.plain_table]


class _Details:
    """What a row may hold besides the fields of the metrics."""

    per_step: Spread | None
    per_replay: Spread | None
    instances: int | None
    outlier: Outlier | None
    ranks: OverRanks | None
    kernels: tuple[KernelRow, ...] | None


if TYPE_CHECKING:

    class LabelRow(AllMetrics, _Details, Record, frozen=True):
        """The events at or below one path."""

        path: Path

        def __init__(self, path: Path, *figures: int | None, **details: Any) -> None: ...

else:
    LabelRow = msgspec.defstruct(
        "LabelRow",
        [("path", Path), *((name, Any, None) for name in (*FIELDS, *_Details.__annotations__))],
        bases=(Record,),
        module=__name__,
        frozen=True,
    )
