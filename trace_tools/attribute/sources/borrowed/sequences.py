"""Turns a reference trace into sequences of launches, each launch with its label: its eager steps and its captures."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.borrowed.alignment import KernelSequence
from trace_tools.attribute.sources.label_map.prepared import as_kineto_writes, true_kind
from trace_tools.attribute.sources.launch_labels import launch_labels, names, shared_names
from trace_tools.attribute.sources.stored import EventLabel
from trace_tools.attribute.steps.marked import profiler_steps
from trace_tools.attribute.timeline.launches import find_launches, processes
from trace_tools.attribute.timeline.nesting import middle
from trace_tools.model.trace import Signature, Trace, TrackId, device_of_lane
from trace_tools.read.roles import FORK
from trace_tools.util.arrays import Interner, Ints, groups, ints, run_starts, take

#: The names of work of which only the kind is known.
KERNEL, MEMCPY, MEMSET = range(3)


class Vocabulary:
    """Numbers names, shapes and labels alike for every trace, so that sequences compare as arrays of integers."""

    def __init__(self) -> None:
        self._names: Interner[Hashable] = Interner({"kernel": KERNEL, "memcpy": MEMCPY, "memset": MEMSET})
        self._shapes: Interner[Hashable] = Interner()
        self._labels: Interner[tuple[Any, ...]] = Interner()

    def kernels(self, signatures: Sequence[Signature]) -> KernelSequence:
        pairs = np.array([self._name_and_shape(signature) for signature in signatures], np.int32).reshape(-1, 2)
        return KernelSequence(pairs[:, 0].copy(), pairs[:, 1].copy())

    def _name_and_shape(self, signature: Signature) -> tuple[int, int]:
        """The numbers of an event's name and shape. All copies share one name, and a copy's shape is its size."""
        kind, name, grid, block, size = signature
        if true_kind(kind, name) != "kernel":
            return self._names[true_kind(kind, name)], self._shapes[size] if kind != "kernel" and size >= 0 else -1
        number = self._names["named", as_kineto_writes(name)] if name else KERNEL
        return number, self._shapes[grid, block] if grid and block else -1

    def labels(self, labels: Iterable[EventLabel]) -> Ints:
        """A number for each label. Two entries into the same ranges get the same number."""
        return self._labels.numbers(
            (names(x.path), names(x.launch_path), x.backward, x.op, x.ambiguous) for x in labels
        )

    def range_names(self) -> set[str]:
        """Every name in the labels that were numbered so far."""
        return {name for path, launch_path, *_ in self._labels for name in path + launch_path}


class LaunchSequence:
    """The launches of an eager step or of a capture, or a stretch of them. Each column has a row per launch."""

    def __init__(
        self,
        kernels: KernelSequence,
        stream: Ints,
        labels: Sequence[EventLabel],
        label_number: Ints,
        launch_function: Ints | None = None,
        captured: bool = False,
    ) -> None:
        self.kernels = kernels
        #: Launches with different numbers here may have run in either order.
        self.stream = stream
        self.labels = labels
        #: Equal for equal labels.
        self.label_number = label_number
        #: Only for a capture whose launches do not name their kernels, as on CUDA: the function that made each launch.
        self.launch_function = launch_function
        self.captured = captured
        self._open_over: dict[tuple[int, int], set[str]] = {}

    def __len__(self) -> int:
        return len(self.kernels)

    @property
    def nameless(self) -> bool:
        return self.launch_function is not None

    def open_over(self, start: int, stop: int) -> set[str]:
        """The names of the ranges that are open over all the launches from `start` to `stop`."""
        if (start, stop) not in self._open_over:
            self._open_over[start, stop] = set(shared_names([label.path for label in self.labels[start:stop]]))
        return self._open_over[start, stop]

    def stretch(self, start: int, stop: int) -> LaunchSequence:
        rows = slice(start, stop)
        function = None if self.launch_function is None else self.launch_function[rows]
        columns = (self.kernels[rows], self.stream[rows], self.labels[rows], self.label_number[rows])
        return LaunchSequence(*columns, function, self.captured)

    @functools.cached_property
    def content(self) -> bytes:
        """Equal for sequences that would lend the same. Each launch takes the same number of bytes."""
        streams = np.unique(self.stream, return_inverse=True)[1]
        name = self.kernels.name
        if self.launch_function is not None:
            name = name + (self.launch_function.astype(np.int64) << 32)
        return np.stack((name, self.kernels.shape, streams, self.label_number), axis=1).tobytes()

    @functools.cached_property
    def name_bytes(self) -> bytes:
        """The names, four bytes each, for `bytes.find`."""
        return self.kernels.name.astype(np.int32).tobytes()

    @functools.cached_property
    def name_counts(self) -> Counter[int]:
        return Counter(self.kernels.name.tolist())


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


_ADDS_NODE = re.compile(r"Memcpy|Memset|Launch(?!HostFunc)")
_KINDS = {"Memcpy": MEMCPY, "Memset": MEMSET, "Launch": KERNEL}


class RecordedCapture(NamedTuple):
    launches: LaunchSequence
    end: int


class CaptureIndex:
    """Captures in order, and a quick way to those that a whole replay may be of: an engine has hundreds."""

    def __init__(self, captures: Iterable[LaunchSequence]) -> None:
        self.captures = list(captures)
        self._by_kernels: dict[bytes | int, list[int]] = defaultdict(list)
        for number, capture in enumerate(self.captures):
            self._by_kernels[len(capture) if capture.nameless else _sorted_names(capture.kernels)].append(number)

    def with_kernels(self, kernels: KernelSequence, among_first: int | None) -> list[LaunchSequence]:
        """The captures that have just these kernels, in any order, and those of this length that name no kernel."""
        numbers = sorted(self._by_kernels[_sorted_names(kernels)] + self._by_kernels[len(kernels)])
        return [self.captures[number] for number in numbers if among_first is None or number < among_first]


def _sorted_names(kernels: KernelSequence) -> bytes:
    return np.sort(kernels.name).astype(np.int32).tobytes()


def has_capture(trace: Trace) -> bool:
    return len(_calls_named(trace, "BeginCapture")) > 0


def recorded_captures(trace: Trace, vocabulary: Vocabulary, options: Options) -> list[RecordedCapture]:
    """The captures that the trace holds from beginning to end, in the order in which they ended."""
    if not has_capture(trace):
        return []
    calls, process = trace.calls, processes(trace)
    rows, kernels = _captured_launches(trace, vocabulary)
    times = calls.start[rows]
    labels = launch_labels(trace, calls.thread[rows], middle(times, calls.duration[rows]), options)
    fork_times = np.sort(calls.start[_calls_named(trace, FORK)])
    spans = _capture_spans(trace)
    threads, begins, ends = np.array(spans, np.int64).reshape(-1, 3).T
    found = []
    for thread, begin, end in spans:
        inside = np.arange(*np.searchsorted(times, (begin, end)))
        launched_on = calls.thread[rows[inside]]
        # Autograd's thread adds nodes too. But with two captures under way, only the capturing thread is sure to.
        alone = np.count_nonzero((begins < end) & (ends > begin) & (process[threads] == process[thread])) <= 1
        inside = inside[process[launched_on] == process[thread] if alone else launched_on == thread]
        if not len(inside):
            continue
        # Calls do not name their stream, so once a capture has forked, any two launches may be on two branches.
        forks = np.searchsorted(fork_times, begin) < np.searchsorted(fork_times, end)
        stream = np.arange(len(inside)) * int(forks)
        own = [labels[row] for row in inside.tolist()]
        function = calls.name[rows[inside]] if (kernels.name[inside] == KERNEL).any() else None
        launches = LaunchSequence(kernels[inside], stream, own, vocabulary.labels(own), function, captured=True)
        found.append(RecordedCapture(launches, end))
    return found


def _calls_named(trace: Trace, text: str) -> Ints:
    names = [number for number, name in enumerate(trace.names) if text in name]
    return np.flatnonzero(np.isin(trace.calls.name, names)) if names else ints(())


def _captured_launches(trace: Trace, vocabulary: Vocabulary) -> tuple[Ints, KernelSequence]:
    """The calls that launched something and have no GPU event, by start. On CUDA only their kind is known."""
    calls = trace.calls
    searched = ((name, _ADDS_NODE.search(trace.names[name])) for name in set(calls.name.tolist()))
    kind_of = {name: _KINDS[found[0]] for name, found in searched if found}
    rows = np.flatnonzero(np.isin(calls.name, list(kind_of)) & ~np.isin(calls.correlation, trace.gpu.correlation))
    rows = _not_made_by_another(trace, rows[np.lexsort((-calls.duration[rows], calls.start[rows]))])
    kind = ints(kind_of[name] for name in calls.name[rows].tolist()).astype(np.int32)
    named, signature = vocabulary.kernels(trace.signatures), calls.signature[rows]
    name = np.where(signature >= 0, take(named.name, signature), kind)
    return rows, KernelSequence(name, take(named.shape, signature))


def _not_made_by_another(trace: Trace, rows: Ints) -> Ints:
    """`cudaLaunchKernel` calls the driver's `cuLaunchKernel`, and the profiler may record both. `rows` are by start."""
    calls, kept = trace.calls, np.ones(len(rows), bool)
    for _, own in groups(calls.thread[rows]):
        start, correlation = calls.start[rows[own]], calls.correlation[rows[own]]
        end = start + calls.duration[rows[own]]
        open_until = np.maximum.accumulate(end)[:-1]
        inside_another = (start[1:] < open_until) & (end[1:] <= open_until)
        same_correlation = ~run_starts(correlation)[1:] & (correlation[1:] != 0)
        kept[own[1:]] = ~(inside_another | same_correlation)
    return rows[kept]


def _capture_spans(trace: Trace) -> list[tuple[int, int, int]]:
    """The thread, begin and end of each capture that the trace holds all of."""
    calls = trace.calls
    rows = np.union1d(_calls_named(trace, "BeginCapture"), _calls_named(trace, "EndCapture"))
    begun: dict[int, int] = {}
    spans = []
    for row in rows[np.argsort(calls.start[rows], kind="stable")].tolist():
        thread, time = int(calls.thread[row]), int(calls.start[row])
        if "Begin" in trace.names[calls.name[row]]:
            begun[thread] = time
        elif thread in begun:
            spans.append((thread, begun.pop(thread), time))
    return spans
