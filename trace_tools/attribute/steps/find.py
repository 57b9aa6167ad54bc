"""Chooses what a step is in this trace, and says what is known of each."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.replays import Replays
from trace_tools.attribute.steps import Steps, Unit
from trace_tools.attribute.steps.engines import EngineBatch, engine_steps, has_engine_steps, parse_batch
from trace_tools.attribute.steps.marked import StepRanges, named_steps, profiler_steps, step_ranges
from trace_tools.attribute.timeline.launches import Launches, processes
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import ints


def find_steps(trace: Trace, launches: Launches, replays: Replays, options: Options) -> Steps:
    unit, ranges, batches = _first_that_the_trace_has(trace, launches, replays, options)
    count = len(ranges.number)
    described = batches or [EngineBatch("", 0)] * count
    lost = np.zeros(count + 1, bool)
    lost[ranges.of_launch[replays.launch[replays.partial]]] = unit != "trace"
    return Steps(
        unit,
        *ranges,
        from_engine=bool(batches),
        kinds=tuple(batch.kind for batch in described),
        titles=tuple(batch.title for batch in described),
        batch=ints(batch.size for batch in described),
        tokens=ints(batch.tokens for batch in described),
        cycle=np.full(count, -1),
        causes=((),) * count,
        warm_up=np.zeros(count, bool),
        warm_up_ns=0,
        lost=lost[:-1],
        end_lost=np.zeros(count, bool),
    )


def _first_that_the_trace_has(
    trace: Trace, launches: Launches, replays: Replays, options: Options
) -> tuple[Unit, StepRanges, list[EngineBatch]]:
    if options.step_label is not None:
        return "step", named_steps(trace, launches, options.step_label), []
    if options.engine_steps and has_engine_steps(trace):
        events = engine_steps(trace, processes(trace))
        batches = {name: batch for name in set(events.name.tolist()) if (batch := parse_batch(trace.names[name]))}
        if ((ranges := step_ranges(trace, launches, events)).of_launch >= 0).any():
            return "step", ranges, [batches[name] for name in events.name.tolist()]
    if ((ranges := profiler_steps(trace, launches)).of_launch >= 0).any():
        return "step", ranges, []
    if len(replays.names) == 1:
        return "replay", _replay_ranges(trace, launches, replays), []
    gpu = trace.gpu
    start, end = (gpu.start.min(), (gpu.start + gpu.duration).max()) if len(gpu) else (0, 0)
    return "trace", StepRanges(ints([0]), ints([start]), ints([end]), np.zeros(len(launches), np.int8)), []


def _replay_ranges(trace: Trace, launches: Launches, replays: Replays) -> StepRanges:
    of_launch = np.full(len(launches), -1, np.int32)
    of_launch[replays.launch] = np.arange(len(replays))
    end = np.maximum.reduceat(trace.gpu.start + trace.gpu.duration, launches.first)
    start = trace.gpu.start[launches.first]
    return StepRanges(np.arange(len(replays)), start[replays.launch], end[replays.launch], of_launch)
