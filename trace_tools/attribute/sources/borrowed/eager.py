"""The eager launches of reference traces, cut into steps."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.borrowed.sequences import LaunchSequence, Vocabulary
from trace_tools.attribute.sources.launch_labels import launch_labels
from trace_tools.attribute.steps.marked import profiler_steps
from trace_tools.attribute.timeline.launches import find_launches, processes
from trace_tools.model.lanes import device_of_lane
from trace_tools.model.trace import Trace, TrackId
from trace_tools.util.arrays import Interner, groups, run_starts


class EagerSequences(NamedTuple):
    """The same launches, cut in three ways. A replay is looked for in the shortest pieces that it fits."""

    #: Where a step is the same launches several times over, as in a trace that marks no steps: one such repetition.
    periods: list[LaunchSequence]
    #: Each distinct `ProfilerStep`.
    steps: list[LaunchSequence]
    #: All the launches of each process and device.
    whole: list[LaunchSequence]


def eager_sequences(traces: Iterable[Trace], vocabulary: Vocabulary, options: Options) -> EagerSequences:
    steps: list[LaunchSequence] = []
    whole: list[LaunchSequence] = []
    for trace in traces:
        launches = find_launches(trace, Counter())
        launch_of_event = launches.per_event(np.arange(len(launches)))
        rows = np.flatnonzero(((launches.call >= 0) & ~launches.is_replay)[launch_of_event])
        rows = rows[np.argsort(launches.time[launch_of_event[rows]], kind="stable")]
        launch, lane = launch_of_event[rows], trace.gpu.lane[rows]
        labels = launch_labels(trace, launches.thread[launch], launches.time[launch], options)
        step = profiler_steps(trace, launches).of_launch[launch]
        kernels = vocabulary.kernels(trace.signatures)[trace.gpu.signature[rows]]
        stream = Interner[TrackId]().numbers(one.stream for one in trace.lanes)[lane]
        device = device_of_lane(trace)[lane]
        for _, own in groups(device * len(trace.threads) + processes(trace)[launches.thread[launch]]):
            own_labels = [labels[row] for row in own.tolist()]
            whole.append(LaunchSequence(kernels[own], stream[own], own_labels, vocabulary.labels(own_labels)))
            cuts = [*np.flatnonzero(run_starts(step[own])).tolist(), len(own)]
            steps += itertools.starmap(whole[-1].stretch, itertools.pairwise(cuts))
    steps = _distinct(steps)
    return EagerSequences(_distinct(map(_one_period, steps)), steps, whole)


def _distinct(sequences: Iterable[LaunchSequence]) -> list[LaunchSequence]:
    first: dict[bytes, LaunchSequence] = {}
    for sequence in sequences:
        first.setdefault(sequence.content, sequence)
    return list(first.values())


def _one_period(sequence: LaunchSequence) -> LaunchSequence:
    """`A B C A B C` becomes `A B C`. Equal layers under equal labels repeat too, but then any has the labels of all."""
    bytes_per_launch = len(sequence.content) // len(sequence)
    # A text that repeats is found early in two copies of itself, at the length of one repetition.
    shift = (2 * sequence.content).find(sequence.content, 1)
    period = int(np.lcm(shift, bytes_per_launch)) // bytes_per_launch
    return sequence.stretch(0, period) if period < len(sequence) else sequence
