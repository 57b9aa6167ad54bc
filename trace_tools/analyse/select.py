"""Which events the user's filter passes, and which steps and replays count in figures."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from msgspec import Struct

from trace_tools.analyse.options import EventFilter
from trace_tools.analyse.results import WarmUp
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.steps import Steps, Unit
from trace_tools.model.numbers import Numbers
from trace_tools.model.paths import matcher
from trace_tools.util.arrays import Bools, Ints, take
from trace_tools.util.errors import InputError


class Units(Struct, frozen=True):
    """The steps or the replays that count in statistics."""

    #: As users number them.
    number: Ints
    #: For each launch, a row of `number`, or -1.
    of_launch: Ints
    #: What an engine says of each step, as in "decode" and "decode bs=32". Empty for replays.
    kinds: tuple[str, ...] = ()
    titles: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.number)

    def only(self, kept: Bools) -> Units:
        row = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
        kinds, titles = (tuple(itertools.compress(texts, kept.tolist())) for texts in (self.kinds, self.titles))
        return Units(self.number[kept], take(row, self.of_launch), kinds, titles)

    def holding(self, launches: Ints | Bools) -> Bools:
        """For each unit, whether one of `launches` is in it."""
        found = np.zeros(len(self) + 1, bool)
        found[self.of_launch[launches]] = True
        return found[:-1]


class Selected(Struct, frozen=True):
    #: A row per launch: whether any of its events is selected.
    launches: Bools
    #: A row per event. None where all are selected.
    events: Bools | None
    unit: Unit
    #: Every step, and which of them count in statistics.
    all_steps: Units
    counted_steps: Bools
    #: Those that would count, were they not set aside as warm-up.
    warm_up_steps: Bools
    #: Only those that count.
    steps: Units
    replays: Units
    #: How many of the events that pass the filter were launched in no step. Other warnings count those whose
    #: launch is not recorded, and the steps that lost records.
    outside_steps: int


def select(labelled: LabelledTrace, wanted: EventFilter) -> Selected:
    launches, replays = labelled.launches, labelled.replays
    of_launch = np.full(len(launches), -1, np.int32)
    of_launch[replays.launch] = np.arange(len(replays))
    all_replays = Units(np.arange(len(replays)), of_launch)
    found = labelled.steps
    all_steps = Units(found.number, found.of_launch, found.kinds, found.titles)

    chosen = np.ones(len(launches), bool)
    if wanted.graph:
        chosen &= _in_graphs(labelled, wanted.graph)
    if wanted.steps:
        chosen &= _numbered(labelled, all_steps, wanted.steps, "step")
    if wanted.replays:
        chosen &= _numbered(labelled, all_replays, wanted.replays, "replay")
    on_device = _on_devices(labelled, wanted.device) if wanted.device else None
    if on_device is not None:
        chosen &= np.logical_or.reduceat(on_device, launches.first)
    if len(chosen) and not chosen.any():
        cause = "no GPU event passes all of --graph, --steps, --replays and --device"
        raise InputError(labelled.trace.origin, cause, "Leave one of them out")

    counted = all_steps.holding(chosen) & ~found.lost
    # Whoever asks for steps by number gets them, warm or not.
    is_set_aside = not (wanted.steps or wanted.replays) and bool((counted & ~found.warm_up).any())
    warm_up = counted & found.warm_up & is_set_aside
    counted &= ~warm_up
    steps = all_steps.only(counted)
    outside_steps = int(launches.count[chosen & (found.of_launch < 0) & (launches.call >= 0)].sum())
    if wanted.whole_steps:
        chosen &= steps.of_launch >= 0
    events = None if chosen.all() else np.repeat(chosen, launches.count)
    if on_device is not None:
        events = on_device if events is None else events & on_device
    whole_replays = all_replays.only(chosen[replays.launch] & ~replays.partial)
    return Selected(chosen, events, found.unit, all_steps, counted, warm_up, steps, whole_replays, outside_steps)


def step_facts(steps: Steps, selected: Selected) -> dict[str, Any]:
    """The fields of `StepTimes` that are known without measuring, for the steps that count."""
    counted, aside = selected.counted_steps, selected.warm_up_steps
    # A cycle that lacks a step is no cycle.
    cycle = np.where(np.isin(steps.cycle, steps.cycle[~counted]), -1, steps.cycle)
    causes = dict.fromkeys(cause.name for row in np.flatnonzero(aside).tolist() for cause in steps.causes[row])
    return {
        "batch": steps.batch[counted],
        "tokens": steps.tokens[counted],
        "cycle": cycle[counted],
        "causes": tuple(itertools.compress(steps.causes, counted.tolist())),
        "from_engine": steps.from_engine,
        "warm_up": WarmUp(int(aside.sum()), steps.warm_up_ns if aside.any() else 0, tuple(causes)),
        "slow": tuple(slow._replace(title=steps.titles[slow.row]) for slow in steps.slow if counted[slow.row]),
    }


def _in_graphs(labelled: LabelledTrace, patterns: tuple[str, ...]) -> Bools:
    replays = labelled.replays
    wanted = np.array(list(map(matcher(patterns), replays.names)), bool)
    if not wanted.any():
        names = ", ".join(map(repr, replays.names[:8])) + (" and more" if len(replays.names) > 8 else "")
        remedy = f"Its graphs are {names}" if names else "It has no replays: leave out --graph"
        raise InputError(labelled.trace.origin, f"it has no graph named {' or '.join(map(repr, patterns))}", remedy)
    chosen = np.zeros(len(labelled.launches), bool)
    chosen[replays.launch] = wanted[replays.graph]
    return chosen


def _numbered(labelled: LabelledTrace, units: Units, numbers: Numbers, noun: str) -> Bools:
    used = units.holding(units.of_launch >= 0)
    wanted = numbers.holds(units.number) & used
    if not wanted.any():
        known = units.number[used]
        remedy = f"Choose from {known.min()}-{known.max()}" if len(known) else f"It has none: leave out --{noun}s"
        raise InputError(labelled.trace.origin, f"it has no {noun} {numbers.text} with GPU work", remedy)
    chosen: Bools = np.append(wanted, False)[units.of_launch]
    return chosen


def _on_devices(labelled: LabelledTrace, numbers: Numbers) -> Bools:
    devices = [lane.device for lane in labelled.trace.lanes]
    wanted = [isinstance(d, int) and any(low <= d <= high for low, high in numbers.spans) for d in devices]
    on_device: Bools = np.array(wanted, bool)[labelled.trace.gpu.lane]
    if not on_device.any():
        known = ", ".join(sorted({str(device) for device in devices}))
        remedy = f"Choose from {known}" if known else "It has no GPU events: leave out --device"
        raise InputError(labelled.trace.origin, f"it has no device {numbers.text}", remedy)
    return on_device
