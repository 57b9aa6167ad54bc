"""On ROCm, the kernels of two launches can carry one correlation. But each launch there names its kernel.

    calls     1 launches `ka`    2 launches `kb`
    kernels   1 `ka`             1 `kb`

`kb` is not call 1's. It goes to the nearest call that names it and has no kernel yet, which is call 2.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from trace_tools.model.trace import Trace
from trace_tools.util.arrays import Ints, groups, ints, take

#: Calls that got their correlations mixed up ran at about the same time, so their correlations are close.
_NEARBY = 64


def true_calls(trace: Trace, first: Ints, count: Ints, call: Ints) -> dict[int, int]:
    """By GPU event, its true call, or -1 if that cannot be told. Only for events that do not belong to `call`.

    The arguments have a row per correlation: its first event, how many it has, and the first call that has it.
    """
    calls, gpu = trace.calls, trace.gpu
    if not (calls.kernel >= 0).any():
        return {}
    numbers = {name: number for number, name in enumerate(trace.names)}
    name = ints(numbers.get(signature.name, -1) for signature in trace.signatures).astype(np.int32)[gpu.signature]
    expected = take(calls.kernel, call)
    has_its_kernel = np.logical_or.reduceat(name == np.repeat(expected, count), first) if len(first) else first > 0
    doubtful = np.flatnonzero((expected >= 0) & ((count > 1) | ~has_its_kernel))
    if not len(doubtful):
        return {}
    idle = _IdleCalls(trace, call[has_its_kernel & (call >= 0)])

    found: dict[int, int] = {}
    for launch in doubtful.tolist():
        own = int(call[launch])
        for kernel, offsets in groups(name[first[launch] : first[launch] + count[launch]]):
            events = (first[launch] + offsets).tolist()
            takers = [own] if kernel == expected[launch] else []
            while len(takers) < len(events) and (other := idle.take_nearest(kernel, own, events[-1])) is not None:
                takers.append(other)
            if takers and takers != [own]:
                found |= _pair_up(trace, events, takers)
            elif not takers and has_its_kernel[launch] and _is_kernel(trace, events[0]):
                found |= dict.fromkeys(events, -1)
    return found


def _is_kernel(trace: Trace, event: int) -> bool:
    return trace.signatures[int(trace.gpu.signature[event])].kind == "kernel"


def _pair_up(trace: Trace, events: list[int], calls: list[int]) -> dict[int, int]:
    """Kernels of one name start in the order of their launches only if they share a stream."""
    if len(events) != len(calls) or len(set(trace.gpu.lane[events].tolist())) > 1:
        return dict.fromkeys(events, -1)
    return dict(zip(events, sorted(calls, key=lambda call: int(trace.calls.start[call])), strict=True))


class _IdleCalls:
    """The calls that name a kernel and have none."""

    def __init__(self, trace: Trace, busy: Ints) -> None:
        self._trace = trace
        calls = trace.calls
        rows = np.setdiff1d(np.flatnonzero(calls.kernel >= 0), busy)
        self._by_kernel: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for correlation, row in sorted(zip(calls.correlation[rows].tolist(), rows.tolist(), strict=True)):
            self._by_kernel[int(calls.kernel[row])].append((correlation, row))
        self._taken: set[int] = set()

    def take_nearest(self, kernel: int, near_call: int, event: int) -> int | None:
        calls, choices = self._trace.calls, self._by_kernel[kernel]
        correlation = int(calls.correlation[near_call])
        at = bisect_left(choices, (correlation, 0))
        possible = [
            (abs(other - correlation), row)
            for other, row in choices[max(at - _NEARBY, 0) : at + _NEARBY]
            if abs(other - correlation) <= _NEARBY
            and row not in self._taken
            and calls.start[row] <= self._trace.gpu.start[event]
        ]
        if not possible:
            return None
        self._taken.add(row := min(possible)[1])
        return row
