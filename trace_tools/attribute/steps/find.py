"""Chooses what a step is in this trace, and says what is known of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.replays import Replays
from trace_tools.attribute.steps import Steps, Unit
from trace_tools.attribute.steps.delays import Delays
from trace_tools.attribute.steps.engines import EngineBatch
from trace_tools.attribute.steps.kinds import step_cycles, step_kinds
from trace_tools.attribute.steps.loop import inferred_steps
from trace_tools.attribute.steps.lost import may_be_empty_graphs, missing_launches, not_warned_of, spoilt_steps
from trace_tools.attribute.steps.marked import StepRanges, profiler_steps
from trace_tools.attribute.steps.named import engine_steps, named_steps
from trace_tools.attribute.steps.work import LaunchWork
from trace_tools.attribute.timeline.launches import Launches
from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Bools, Interner, Ints, ints


class _FoundSteps(NamedTuple):
    unit: Unit
    ranges: StepRanges
    batches: Sequence[EngineBatch] = ()
    is_cut_off: bool = False


def find_steps(trace: Trace, launches: Launches, replays: Replays, backward: Bools, options: Options) -> Steps:
    """`backward` says of each launch whether it is part of a backward pass."""
    work = LaunchWork(trace, launches, replays, backward)
    unit, ranges, batches, is_cut_off = _first_that_the_trace_has(work, options)
    count = len(ranges.number)
    has_events = ranges.holding(ranges.of_launch >= 0)
    missing = missing_launches(trace, launches)
    lost, end_lost = np.zeros((2, count), bool)
    if unit != "trace":
        if not may_be_empty_graphs(missing, ranges, launches):
            lost, end_lost = spoilt_steps(ranges, launches, missing.lost)
        lost &= unit != "replay"  # A replay's span is on the GPU, where it says nothing of who made a call.
        if unit == "inferred":  # A missing launch may have moved the edge between its step and the one before.
            lost |= end_lost
        lost |= ranges.holding(replays.launch[replays.partial])
        # A step that the profiler did not wait for is not whole either, but it is better than none.
        unfinished = spoilt_steps(ranges, launches, missing.queued)[0] & (unit != "replay")
        unfinished[-1] |= is_cut_off
        lost |= unfinished & (has_events & ~lost & ~unfinished).any()
    described = batches or [EngineBatch("", 0)] * count
    steps = Steps(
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
        slow=(),
        lost=lost,
        end_lost=end_lost,
        lost_launches=not_warned_of(trace, missing),
    )
    return _compared(steps, work, ranges, has_events & ~lost) if has_events.any() and unit != "trace" else steps


def _first_that_the_trace_has(work: LaunchWork, options: Options) -> _FoundSteps:
    trace, launches, replays = work.trace, work.launches, work.replays
    if options.step_label is not None:
        return _FoundSteps("step", named_steps(work, options.step_label))
    if options.engine_steps and (found := engine_steps(work)) and (found[0].of_launch >= 0).any():
        return _FoundSteps("step", *found)
    if ((ranges := profiler_steps(trace, launches)).of_launch >= 0).any():
        return _FoundSteps("step", ranges)
    if loop := inferred_steps(work):
        return _FoundSteps("inferred", loop.ranges, is_cut_off=loop.is_cut_off)
    if len(replays.names) == 1:
        return _FoundSteps("replay", _replay_ranges(trace, launches, replays))
    gpu = trace.gpu
    start, end = (gpu.start.min(), (gpu.start + gpu.duration).max()) if len(gpu) else (0, 0)
    return _FoundSteps("trace", StepRanges(ints([0]), ints([start]), ints([end]), np.zeros(len(launches), np.int8)))


def _replay_ranges(trace: Trace, launches: Launches, replays: Replays) -> StepRanges:
    of_launch = np.full(len(launches), -1, np.int32)
    of_launch[replays.launch] = np.arange(len(replays))
    end = np.maximum.reduceat(trace.gpu.start + trace.gpu.duration, launches.first)
    start = trace.gpu.start[launches.first]
    return StepRanges(np.arange(len(replays)), start[replays.launch], end[replays.launch], of_launch)


def _compared(steps: Steps, work: LaunchWork, ranges: StepRanges, is_whole: Bools) -> Steps:
    """Adds what shows only when steps are set side by side: their kinds, the warm-up, the cycle and the slow ones."""
    delays = Delays(work, ranges, is_marked=steps.unit == "step")
    steps = steps._replace(causes=delays.causes())
    if not steps.from_engine:
        kinds = step_kinds(work, ranges, is_whole, np.array(list(map(bool, steps.causes)), bool))
        steps = steps._replace(kinds=kinds, titles=kinds)
    warm_up, warm_up_ns = delays.warm_up(steps.kinds)
    counts = is_whole & ~warm_up
    return steps._replace(
        warm_up=warm_up,
        warm_up_ns=warm_up_ns,
        cycle=steps.cycle if steps.from_engine else step_cycles(steps.kinds, counts),
        slow=delays.slow_steps(_like_work(steps), counts & ~steps.end_lost),
    )


def _like_work(steps: Steps) -> Ints:
    """Equal for steps that should take equally long. Prompts of unknown length give no such promise."""
    work = zip(steps.kinds, steps.titles, steps.tokens.tolist(), strict=True)
    return Interner[object]().numbers(
        row if kind in ("prefill", "mixed") and not tokens else (title, tokens)
        for row, (kind, title, tokens) in enumerate(work)
    )
