"""The captures that a trace recorded: the launches between `StreamBeginCapture` and `StreamEndCapture`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.borrowed.alignment import KernelSequence
from trace_tools.attribute.sources.borrowed.sequences import KERNEL, MEMCPY, MEMSET, LaunchSequence, Vocabulary
from trace_tools.attribute.sources.launch_labels import launch_labels
from trace_tools.attribute.timeline.launches import processes
from trace_tools.attribute.timeline.nesting import middle
from trace_tools.model.trace import Trace
from trace_tools.read.roles import FORK
from trace_tools.util.arrays import Ints, groups, ints, run_starts, take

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
        """Those with just these kernels in any order, and those of this length that name none."""
        numbers = sorted(self._by_kernels[_sorted_names(kernels)] + self._by_kernels[len(kernels)])
        return [self.captures[number] for number in numbers if among_first is None or number < among_first]


def _sorted_names(kernels: KernelSequence) -> bytes:
    return np.sort(kernels.name).astype(np.int32).tobytes()


def has_capture(trace: Trace) -> bool:
    return len(_calls_named(trace, "BeginCapture")) > 0


def recorded_captures(trace: Trace, vocabulary: Vocabulary, options: Options) -> list[RecordedCapture]:
    """In the order in which they ended."""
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
