"""FLOPs, bytes and the distance from the hardware's limit, for each label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trace_tools.analyse.metrics.base import GroupedEvents, Metric, TableColumn, ratio
from trace_tools.analyse.results import Record
from trace_tools.model.paths import ROOT
from trace_tools.util.arrays import Ints, sum_by
from trace_tools.util.words import duration, share

if TYPE_CHECKING:
    from trace_tools.analyse.roofline.events import EventWork

#: The facts list this many shapes, those with the most time.
SHAPES_LISTED = 200


class PeakRow(Record, frozen=True):
    """The peaks that one model of card was held against, per second. One that is not known is null."""

    device: str | None
    #: By precision, for those that occur.
    flops: dict[str, float | None]
    flops_source: str
    bandwidth: float | None
    bandwidth_source: str


class ShapeRow(Record, frozen=True):
    """The selected calls of one op with one set of shapes."""

    shape: str
    calls: int
    time_ns: int
    flops: int
    bytes: int
    #: Null unless all of the calls have one.
    ideal_ns: int | None


class RooflineFacts(Record, frozen=True):
    peaks: tuple[PeakRow, ...]
    shapes: tuple[ShapeRow, ...]


def _work(events: GroupedEvents) -> EventWork:
    from trace_tools.analyse.roofline.events import event_work  # the formulas load only for those who ask for them

    return events.labelled.once(event_work, events.options.peak_flops, events.options.peak_bandwidth)


def _picoseconds(work: EventWork) -> Ints:
    """Many calls are ideally over in a few nanoseconds, so they are rounded only once they are added up."""
    return (np.minimum(work.ideal_ns, 1e13) * 1000).astype(np.int64)


class Roofline(Metric):
    flops: int | None
    bytes: int | None
    modelled_ns: int | None
    ideal_ns: int | None
    rated_ns: int | None
    compute_bound_ns: int | None
    comm_bytes: int | None
    bus_bytes: int | None
    bus_ns: int | None

    option = "roofline"

    @staticmethod
    def measure(events: GroupedEvents) -> dict[str, Ints]:
        work = events.once(_work)
        columns = {
            "flops": events.total(work.flops),
            "bytes": events.total(work.bytes),
            "modelled_ns": events.time(where=work.modelled),
            "rated_ns": events.time(where=work.rated),
            "compute_bound_ns": events.time(where=work.compute_bound),
            "comm_bytes": events.total(work.comm_bytes),
            "bus_bytes": events.total(work.bus_bytes),
            "bus_ns": events.time(where=work.bus_bytes > 0),
        }
        if any(peaks.are_known for peaks in work.peaks) or not work.warnings["unknown_peak"] and work.rated.any():
            columns["ideal_ns"] = (events.total(_picoseconds(work)) + 500) // 1000
        return columns

    @staticmethod
    def warnings(events: GroupedEvents) -> Counter[str]:
        return events.once(_work).warnings

    @staticmethod
    def describe(events: GroupedEvents) -> RooflineFacts:
        peaks = tuple(
            PeakRow(
                each.device.name if each.device else None,
                {precision: each.flops(precision) or None for precision in precisions},
                each.flops_source,
                each.bandwidth or None,
                each.bandwidth_source,
            )
            for each, precisions in events.once(_work).peaks.items()
        )
        return RooflineFacts(peaks, _shape_rows(events))

    @staticmethod
    def columns(rows: Sequence[Any], facts: Any) -> Iterator[TableColumn]:
        if facts is None:
            return
        whole = rows[ROOT]
        covered = f"Formula: the share of the time whose op has one, {share(whole.modelled_ns, whole.time_ns)} in all."
        meaning = f"{covered} The rates are over that time alone." if whole.modelled_ns else covered
        modelled = ratio("modelled_ns", "time_ns")
        yield TableColumn(
            "roofline", "Formula", lambda row: share(row.modelled_ns, row.time_ns), meaning, value=modelled
        )
        if whole.flops:
            yield _rate_column("TFLOP/s", ratio("flops", "modelled_ns"), 1e3)
        if whole.bytes:
            yield _rate_column("GB/s", ratio("bytes", "modelled_ns"))
        if whole.rated_ns and whole.ideal_ns is not None:
            meaning = _limit_caption(rows, facts)
            yield TableColumn(
                "roofline",
                "Of limit",
                lambda row: of_limit(row.ideal_ns, row.rated_ns),
                meaning,
                value=ratio("ideal_ns", "rated_ns"),
            )
            yield TableColumn("roofline", "Bound", _bound)
            meaning = "Gain: the time saved if it ran at the limit."
            yield TableColumn("roofline", "Gain", _gain, meaning, value=lambda row: max(row.rated_ns - row.ideal_ns, 0))
        if whole.comm_bytes:
            yield _rate_column("Sent MB", lambda row: row.comm_bytes, 1e6)
        if whole.bus_bytes:
            meaning = "Bus GB/s: as nccl-tests counts it, but over a time that includes waiting for other ranks."
            yield _rate_column("Bus GB/s", ratio("bus_bytes", "bus_ns"))._replace(meaning=meaning)


def _shape_rows(events: GroupedEvents) -> tuple[ShapeRow, ...]:
    from trace_tools.analyse.roofline.shapes import NO_SHAPE, event_shapes

    work = events.once(_work)
    names, of_event, begins_call = event_shapes(events.labelled, work.calls)
    key = np.where(events.path == events.tree.outside, len(names), of_event)
    columns = (begins_call, events.labelled.trace.gpu.duration, work.flops, work.bytes, _picoseconds(work), ~work.rated)
    calls, time, flops, moved, ideal, unrated = (sum_by(key, column, len(names) + 1).tolist() for column in columns)
    ran = [n for n, name in enumerate(names) if time[n] and name != NO_SHAPE]
    return tuple(
        ShapeRow(names[n], calls[n], time[n], flops[n], moved[n], None if unrated[n] else round(ideal[n] / 1000))
        for n in sorted(ran, key=lambda n: -time[n])[:SHAPES_LISTED]
    )


def _rate_column(heading: str, value: Callable[[Any], float | None], unit: float = 1) -> TableColumn:
    return TableColumn("roofline", heading, lambda row: rate(value(row) or 0, unit), value=value)


def rate(amount: float, per: float) -> str:
    if not amount or not per:
        return "-"
    value = amount / per
    return "<0.01" if value < 0.01 else f"{value:,.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def of_limit(ideal_ns: int | None, real_ns: int) -> str:
    if ideal_ns is None or not real_ns:
        return "-"
    return "<1%" if ideal_ns < 0.01 * real_ns else f"{ideal_ns / real_ns:.0%}"


def _bound(row: Any) -> str:
    if not row.rated_ns:
        return "-"
    part = row.compute_bound_ns / row.rated_ns
    return "compute" if part >= 0.75 else "memory" if part <= 0.25 else "both"


def _gain(row: Any) -> str:
    return duration(row.rated_ns - row.ideal_ns) if row.rated_ns > row.ideal_ns else "-"


def _limit_caption(rows: Sequence[Any], facts: RooflineFacts) -> str:
    text = f"Of limit: ideal time over real time, at {'; '.join(map(_peaks_in_words, facts.peaks))}."
    if any(row.ideal_ns > row.rated_ns for row in rows):
        text += (
            " Over 100% is possible: data that is still in the GPU's cache does not come from its memory,"
            " and a kernel may skip work that its shapes allow."
        )
    return text


def _peaks_in_words(peaks: PeakRow) -> str:
    rates = ", ".join(f"{rate / 1e12:,g} TFLOP/s in {name}" for name, rate in peaks.flops.items() if rate)
    parts = [f"{rates} ({peaks.flops_source})"] if rates else []
    if peaks.bandwidth:
        parts.append(f"{peaks.bandwidth / 1e9:,.0f} GB/s ({peaks.bandwidth_source})")
    return f"{' and '.join(parts) or 'no known peak'} for {peaks.device or 'a card that the trace does not name'}"
