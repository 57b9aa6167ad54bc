"""What is to be shown of one process, besides the spans of its labels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.group_by import GROUPINGS, group_events
from trace_tools.analyse.select import select
from trace_tools.annotate.options import AnnotateOptions
from trace_tools.annotate.rates import EventRates, rates_of
from trace_tools.attribute import LabelledTrace
from trace_tools.model.lanes import device_of_lane
from trace_tools.model.paths import Paths, join
from trace_tools.util.arrays import Interner, Ints, run_starts

STEPS, BLOCKS = "steps", "inferred blocks"


class Band(NamedTuple):
    """Spans on a track of their own, because they need not nest with labels: a block may reach over two replays."""

    #: For each GPU event its span, or -1.
    of_event: Ints
    #: For each span, an index into `titles`: its name and its args.
    title: Ints
    titles: list[tuple[str, dict[str, object]]]


@dataclass(frozen=True)
class ShownProcess:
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
    return Band(labelled.blocks.of_event, title, [(path[-1], {"path": join(path), "inferred": True}) for path in paths])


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
