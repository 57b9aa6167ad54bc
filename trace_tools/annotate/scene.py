"""What an annotated trace is to show: each process's paths, bands and rates, and the GPU events of all."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trace_tools.analyse.group_by import GROUPINGS, group_events
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.roofline.events import event_work
from trace_tools.analyse.select import select
from trace_tools.annotate.options import AnnotateOptions
from trace_tools.attribute import LabelledTrace
from trace_tools.model.paths import Paths, join
from trace_tools.model.trace import device_of_lane
from trace_tools.util.arrays import Interner, Ints, run_starts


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


STEPS, BLOCKS = "steps", "inferred blocks"


class Band(NamedTuple):
    """Spans on a track of their own, because they need not nest with labels: a block may reach over two replays."""

    #: For each GPU event its span, or -1.
    of_event: Ints
    #: For each span, an index into `titles`: its name and its args.
    title: Ints
    titles: list[tuple[str, dict[str, object]]]


class ShownProcess(NamedTuple):
    labelled: LabelledTrace
    #: For each GPU event, the path that a summary with the same options gives it.
    paths: Paths
    path: Ints
    #: By the name of their track.
    bands: dict[str, Band]
    rates: EventRates | None
    warnings: Counter[str]


def show(labelled: LabelledTrace, options: AnnotateOptions) -> ShownProcess:
    measure = options.measure
    (paths, path, _), _ = group_events(labelled, select(labelled, measure.filter), measure)
    bands = {STEPS: _steps(labelled), BLOCKS: _blocks(labelled)}
    if GROUPINGS[measure.by].inverted:
        bands[f"by {measure.by}"] = _runs(labelled, paths, path, measure.by)
    warnings: Counter[str] = Counter()
    rates = rates_of(labelled, measure, warnings) if measure.roofline else None
    return ShownProcess(labelled, paths, path, {name: band for name, band in bands.items() if band}, rates, warnings)


def _steps(labelled: LabelledTrace) -> Band | None:
    """An engine's steps, whose ranges are no longer labels."""
    steps = labelled.steps
    if not steps.from_engine:
        return None
    numbered = zip(steps.number.tolist(), steps.titles, strict=True)
    titles: list[tuple[str, dict[str, object]]] = [(title or "step", {"step": number}) for number, title in numbered]
    return Band(labelled.launches.per_event(steps.of_launch), np.arange(len(titles)), titles)


def _blocks(labelled: LabelledTrace) -> Band | None:
    if not labelled.blocks:
        return None
    numbers, title = np.unique(labelled.blocks.path, return_inverse=True)
    paths = (labelled.paths.parts[number] for number in numbers.tolist())
    return Band(
        labelled.blocks.of_event, title, [(str(path[-1]), {"path": join(path), "inferred": True}) for path in paths]
    )


def _runs(labelled: LabelledTrace, paths: Paths, path: Ints, by: str) -> Band:
    """One span for each run of events whose paths begin alike, such as three `gemm` kernels in a row."""
    trace = labelled.trace
    names: Interner[str] = Interner()
    name = names.numbers(parts[0] if parts else "" for parts in paths.parts)[path]
    device = device_of_lane(trace)[trace.gpu.lane]
    order = np.lexsort((trace.gpu.start, device))
    begins = run_starts(name[order]) | run_starts(device[order])
    of_event = np.empty(len(order), np.int32)
    of_event[order] = np.cumsum(begins) - 1
    return Band(of_event, name[order][begins], [(text, {by: text}) for text in names])


class Scene:
    """Rows are those of the first process, then those of the second, and so on. Most files have one process."""

    def __init__(self, processes: Sequence[ShownProcess]) -> None:
        self.processes = processes
        labelled = [process.labelled for process in processes]
        traces = [each.trace for each in labelled]
        #: The first row of each process, and the number of all rows.
        self.first_row = [0, *itertools.accumulate(len(trace.gpu) for trace in traces)]

        # A row per GPU event.
        self.start = chained([trace.gpu.start for trace in traces])
        self.duration = chained([trace.gpu.duration for trace in traces])
        self.position = chained([trace.gpu.position for trace in traces])
        self.correlation = chained([trace.gpu.correlation for trace in traces])
        self.backward = chained([each.backward for each in labelled])
        self.lane = renumbered([trace.gpu.lane for trace in traces], [len(trace.lanes) for trace in traces])
        rates = [process.rates for process in processes if process.rates is not None]
        self.rates = chained(rates) if rates else np.empty((len(self.start), 0))

        # A row per launch.
        self.launch_first = renumbered([each.launches.first for each in labelled], [len(t.gpu) for t in traces])
        self.launch_count = chained([each.launches.count for each in labelled])
        self.is_replay = chained([each.launches.is_replay for each in labelled])

        self.lanes = [lane for trace in traces for lane in trace.lanes]
        self.threads = [thread for trace in traces for thread in trace.threads]
        self.pair_ends = {begin: end for trace in traces for begin, end in trace.pair_ends.items()}
        self.is_simulated = any(trace.note for trace in traces)


def chained(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """One after another. A single column is not copied."""
    return columns[0] if len(columns) == 1 else np.concatenate(columns)


def renumbered(indexes: Sequence[NDArray[Any]], table_sizes: Sequence[int]) -> NDArray[Any]:
    """Each column indexes a table of its own. The result indexes all those tables, chained. -1 stays -1."""
    if len(indexes) == 1:
        return indexes[0]
    offsets = itertools.accumulate(table_sizes, initial=0)
    return chained(
        [np.where(i < 0, -1, i.astype(np.int32) + offset) for i, offset in zip(indexes, offsets, strict=False)]
    )
