"""The events of a typical step and of the slowest one, thinned to what a picture can show."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from trace_tools.analyse.elapsed.sweep import StepTimes
from trace_tools.analyse.events import event_table
from trace_tools.analyse.options import MeasureOptions
from trace_tools.analyse.select import Selected, select
from trace_tools.attribute import LabelledTrace
from trace_tools.model.blocks import proven
from trace_tools.model.paths import Path
from trace_tools.model.trace import device_of_lane
from trace_tools.util.arrays import Ints, ints

#: A picture is about this many pixels wide. Nothing narrower than one of them is kept apart.
_PIXELS = 1500
#: How many levels of labels it shows, not counting those that all of the step's labels share.
_LEVELS = 4


class LabelStretch(NamedTuple):
    """Events that ran one after another under one label. Times count from the step's start."""

    level: int
    path: Path
    #: Whether they are the backward pass of the code that `path` names.
    backward: bool
    start: int
    end: int


class KernelStretch(NamedTuple):
    """One kernel, or several of one category that are too short to draw apart. `name` is the longest one's."""

    category: str
    name: str
    events: int
    start: int
    end: int


class StepTimeline(NamedTuple):
    number: int
    #: As in "decode bs=32", or "" where no engine says.
    title: str
    elapsed: int
    #: On how many devices the step ran. The stretches are those of the first.
    devices: int
    #: A gap that is most of the step is taken out, so that the rest can be seen. This is its length, or 0.
    gap: int
    gap_start: int
    labels: tuple[LabelStretch, ...]
    kernels: tuple[KernelStretch, ...]


def step_timelines(
    labelled: LabelledTrace, options: MeasureOptions, times: StepTimes
) -> dict[str, tuple[StepTimeline, StepTimeline]]:
    """For each kind of step, the one with the median elapsed time and the slowest."""
    if not times.devices.any():
        return {}
    selected = select(labelled, options.filter)
    category = event_table(labelled, options.category).category

    @functools.cache
    def timeline(step: int) -> StepTimeline:
        (rows, began), elapsed = _events_of(labelled, selected, step), int(times.elapsed[step])
        gpu = labelled.trace.gpu
        start = gpu.start[rows].astype(np.int64) - began
        gap_start, gap = _overlong_gap(start, start + gpu.duration[rows], elapsed)
        start -= gap * (start > gap_start)
        end, pixel = start + gpu.duration[rows], (elapsed - gap) // _PIXELS
        categories = [category.values[number] for number in category.codes[rows].tolist()]
        names = [labelled.trace.signatures[number].name for number in gpu.signature[rows].tolist()]
        # Collectives run beside the other work, and would cut its labels into pieces.
        in_turn = np.array([name != "communication" for name in categories])
        labels = _label_stretches(labelled, rows[in_turn], start[in_turn], end[in_turn], pixel)
        kernels = _kernel_stretches(categories, names, start, end, pixel)
        number, devices = int(times.number[step]), int(times.devices[step])
        return StepTimeline(number, times.titles[step], elapsed, devices, gap, gap_start, labels, kernels)

    found = {}
    for kind in dict.fromkeys(times.kinds):
        timed = np.flatnonzero((np.array(times.kinds) == kind) & (times.devices > 0))
        if len(timed):
            typical = timed[np.argsort(times.elapsed[timed], kind="stable")[(len(timed) - 1) // 2]]
            found[kind] = timeline(typical), timeline(timed[times.elapsed[timed].argmax()])
    return found


def _events_of(labelled: LabelledTrace, selected: Selected, step: int) -> tuple[Ints, int]:
    """The step's selected events on its first device, by start, and when the step begins there."""
    gpu, steps = labelled.trace.gpu, labelled.steps
    rows = np.flatnonzero(np.repeat(selected.steps.of_launch == step, labelled.launches.count))
    is_selected = np.ones(len(rows), bool) if selected.events is None else selected.events[rows]
    device = device_of_lane(labelled.trace)[gpu.lane[rows]]
    on_first = device == device[is_selected].min()
    began = int(gpu.start[rows[on_first]].min())
    # A trace's only step covers its range on the CPU, so the time before its first kernel is drawn too.
    if steps.unit == "step" and len(with_work := np.unique(steps.of_launch[steps.of_launch >= 0])) == 1:
        began = min(began, int(steps.start[with_work[0]]))
    rows = rows[on_first & is_selected]
    return rows[np.argsort(gpu.start[rows], kind="stable")], began


def _overlong_gap(start: Ints, end: Ints, elapsed: int) -> tuple[int, int]:
    """When the longest gap between the events begins, and its length if that is over two thirds of the step."""
    busy_until = np.maximum.accumulate(end)
    gaps = np.append(start[1:] - busy_until[:-1], 0)
    longest = int(gaps.max())
    return int(busy_until[gaps.argmax()]), longest if 2 * elapsed < 3 * longest < 3 * elapsed else 0


def _label_stretches(
    labelled: LabelledTrace, rows: Ints, start: Ints, end: Ints, pixel: int
) -> tuple[LabelStretch, ...]:
    distinct, of_event = np.unique(labelled.path[rows], return_inverse=True)
    backward = labelled.backward[rows]
    # Below a block come its single kernels, which have a row of their own.
    paths = [labelled.paths.parts[number] for number in distinct.tolist()]
    paths = [whole[: len(proven(whole)) + 1] for whole in paths]
    depths = range(1, max(map(len, paths), default=0) + 1)
    branching = (depth for depth in depths if len({each[:depth] for each in paths if len(each) >= depth}) > 1)
    stretches = []
    for level, depth in enumerate(list(itertools.islice(branching, _LEVELS)) or depths[-1:]):
        numbers: dict[Path, int] = {}
        label = ints(numbers.setdefault(each[:depth], len(numbers)) for each in paths)[of_event]
        first = np.flatnonzero(np.diff(2 * label + backward, prepend=-1))
        # Where kernels overlap, a stretch gives way to the next.
        ends = np.minimum(np.maximum.reduceat(end, first), np.append(start[first[1:]], end.max()))
        for event, until in zip(first.tolist(), ends.tolist(), strict=True):
            name = paths[of_event[event]][:depth]
            if len(name) == depth and until - start[event] >= pixel:
                stretches.append(LabelStretch(level, name, bool(backward[event]), int(start[event]), until))
    return tuple(stretches)


def _kernel_stretches(
    categories: list[str], names: list[str], start: Ints, end: Ints, pixel: int
) -> tuple[KernelStretch, ...]:
    stretches: list[KernelStretch] = []
    #: For each category, its latest stretch, and the duration of the longest kernel in that.
    latest: dict[str, tuple[int, int]] = {}
    for category, name, began, ended in zip(categories, names, start.tolist(), end.tolist(), strict=True):
        place, longest = latest.get(category, (-1, 0))
        if place >= 0 and ended - stretches[place].start < pixel:
            so_far = stretches[place]
            stretches[place] = so_far._replace(
                name=name if ended - began > longest else so_far.name,
                events=so_far.events + 1,
                end=max(so_far.end, ended),
            )
            latest[category] = place, max(longest, ended - began)
        else:
            latest[category] = len(stretches), ended - began
            stretches.append(KernelStretch(category, name, 1, began, ended))
    return tuple(stretches)
