"""One pass over each device's events, which splits the elapsed time of every step into its parts.

A step's *window* on a device runs from its first event there to the next step's first. Whatever runs in the window
counts, whichever step launched it.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from trace_tools.analyse.categories import is_kernel
from trace_tools.analyse.elapsed import waits
from trace_tools.analyse.elapsed.intervals import DeviceEvents, covered_before, on_each_device
from trace_tools.analyse.elapsed.waits import Waits
from trace_tools.analyse.results import Breakdown, IdleReasons, WarmUp
from trace_tools.analyse.select import Selected, step_facts
from trace_tools.attribute import LabelledTrace
from trace_tools.util.arrays import Bools, Ints

#: The columns of `StepTimes.parts`.
PARTS = (*Breakdown.__struct_fields__, *IdleReasons.__struct_fields__, "graph_saving_ns", "long_waits_ns")
_COMPUTE, _COMMUNICATION, _COPY, _IDLE, _FIRST_REASON = range(5)
_SAVING, _LONG_WAITS = len(PARTS) - 2, len(PARTS) - 1
#: What is charged to the path of the event that ends a gap.
CHARGES = ("idle_ns", "idle_launch_ns", "idle_sync_ns", "graph_saving_ns", "stalls", "stall_ns")


class StepTimes(Struct, frozen=True):
    """A row for each step that counts in statistics."""

    number: Ints
    #: As in "decode" and "decode bs=32", or "" where no engine says.
    kinds: tuple[str, ...]
    titles: tuple[str, ...]
    #: The summed duration of its selected events.
    time: Ints
    #: On how many devices it has an elapsed time. With 0, the rest is 0 too.
    devices: Ints
    #: Means over those devices.
    elapsed: Ints
    parts: NDArray[np.float64]
    #: On any of them.
    longest_gap: Ints
    #: As in `Steps`.
    batch: Ints
    tokens: Ints
    cycle: Ints
    causes: tuple[tuple[str, ...], ...]
    #: These two are of the whole file.
    from_engine: bool
    warm_up: WarmUp


class StepSweep:
    """`path` is each event's, in a tree of `path_count` paths. `computes` has a row per signature."""

    def __init__(
        self, labelled: LabelledTrace, selected: Selected, computes: Bools, path: Ints, path_count: int
    ) -> None:
        self._labelled, self._selected, self._path = labelled, selected, path
        self._computes, self._is_kernel = computes, is_kernel(labelled.trace)
        self._waits = Waits(labelled)
        self._step = labelled.launches.per_event(selected.all_steps.of_launch.astype(np.int32))
        self._parts = np.zeros((len(selected.all_steps), len(PARTS)), np.int64)
        self._devices, self._longest_gap = np.zeros((2, len(selected.all_steps)), np.int64)
        #: For each of `CHARGES`, the amount at exactly each path.
        self.charged = {name: np.zeros(path_count, np.int64) for name in CHARGES}
        for device in on_each_device(labelled.trace):
            self._sweep(device)
        del self._step, self._waits  # they have a row per event, and only the results are needed from here on

    def step_times(self, time: Ints) -> StepTimes:
        steps, counted = self._selected.steps, self._selected.counted_steps
        devices = self._devices[counted]
        sums, divisor = self._parts[counted], np.maximum(devices, 1)
        elapsed = (2 * sums[:, : _IDLE + 1].sum(axis=1) + divisor) // (2 * divisor)
        kinds, titles = (texts or ("",) * len(steps) for texts in (steps.kinds, steps.titles))
        parts = sums / divisor[:, None]
        measured = time, devices, elapsed, parts, self._longest_gap[counted]
        return StepTimes(steps.number, kinds, titles, *measured, **step_facts(self._labelled.steps, self._selected))

    def _windows(self, device: DeviceEvents) -> tuple[Ints, Ints, Bools]:
        """The steps on this device as they began, the edges of their windows, and which windows count."""
        count, selected = len(self._devices), self._selected.events
        # The spare row at -1 takes the events of no step.
        first, last = np.full(count + 1, np.iinfo(np.int64).max), np.full(count + 1, np.iinfo(np.int64).min)
        has_selected = np.zeros(count + 1, bool)
        for rows, start, end in device.in_any_order():
            step = self._step[rows].astype(np.intp)
            np.minimum.at(first, step, start)
            np.maximum.at(last, step, end)
            has_selected[step if selected is None else step[selected[rows]]] = True
        steps = np.flatnonzero(first[:-1] <= last[:-1])
        steps = steps[np.argsort(first[steps], kind="stable")]
        counts = self._selected.counted_steps[steps] & has_selected[steps]
        if counts[:-1].any():
            counts[-1] = False
        counts &= ~self._labelled.steps.end_lost[steps]
        return steps, np.append(first[steps], last[steps[-1:]]), counts

    def _sweep(self, device: DeviceEvents) -> None:
        steps, edges, counts = self._windows(device)
        if not counts.any():
            return
        parts = np.zeros((len(steps), len(PARTS)), np.int64)
        in_kernels = np.zeros(len(steps), np.int64)
        busy_until = None
        for rows, start, end in device.in_stretches():
            signature = self._labelled.trace.gpu.signature[rows].astype(np.intp)
            computes, is_kernel = self._computes[signature], self._is_kernel[signature]
            reach = np.maximum.accumulate(end)
            # Only the windows that this stretch touches.
            low, high = max(int(np.searchsorted(edges, start[0], "right")) - 1, 0), np.searchsorted(edges, reach[-1])
            near = edges[low : high + 1]
            computing = np.diff(covered_before(start[computes], end[computes], near))
            parts[low:high, _COMPUTE] += computing
            same = (computes == is_kernel).all()
            in_kernels[low:high] += (
                computing if same else np.diff(covered_before(start[is_kernel], end[is_kernel], near))
            )

            since = np.append(start[0] if busy_until is None else busy_until, reach[:-1])
            gaps = np.flatnonzero(start > since)
            window = np.searchsorted(edges, start[gaps]) - 1
            inside = np.append(counts, False)[window]
            gaps, window = gaps[inside], window[inside]
            self._add_gaps(parts, window, rows[gaps], since[gaps], start[gaps])
            np.maximum.at(self._longest_gap, steps[window], start[gaps] - since[gaps])
            busy_until = int(reach[-1])
        parts[:, _COMMUNICATION] = in_kernels - parts[:, _COMPUTE]
        parts[:, _COPY] = np.diff(edges) - parts[:, _IDLE] - in_kernels
        for total, part in zip(self._parts.T, parts.T, strict=True):  # by column, so that no table is copied whole
            total[steps[counts]] += part[counts]
        self._devices[steps[counts]] += 1

    def _add_gaps(self, parts: Ints, window: Ints, event: Ints, since: Ints, until: Ints) -> None:
        length = until - since
        reason, explained, is_eager = self._waits.explain(event, since, until)
        # A graph removes the wait for the CPU and the start-up of each kernel. It cannot hold a synchronisation.
        saving = explained * (is_eager & ((reason == waits.LAUNCH) | (reason == waits.QUEUED)))
        cells, row = parts.reshape(-1), window * len(PARTS)
        np.add.at(cells, row + _IDLE, length)
        np.add.at(cells, row + _FIRST_REASON + reason, explained)
        np.add.at(cells, row + _FIRST_REASON + waits.BLOCKED, length - explained)
        np.add.at(cells, row + _SAVING, saving)
        np.add.at(cells, row + _LONG_WAITS, saving * (saving > waits.LONG_NS))

        is_stall = reason == waits.STALL
        launch, sync = (explained * (reason == wanted) for wanted in (waits.LAUNCH, waits.SYNC))
        path = self._path[event].astype(np.intp)
        for name, amounts in zip(CHARGES, (length, launch, sync, saving, 1 * is_stall, length * is_stall), strict=True):
            if amounts.any():
                np.add.at(self.charged[name], path, amounts)
