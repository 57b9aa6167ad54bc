"""One pass over each device's events, which splits the elapsed time of every step into its parts and their owners.

A step's *window* on a device runs from its first event there to the next step's first. Whatever runs in the window
counts, whichever step launched it. The window of a trace's only step covers the step's range too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trace_tools.analyse import wall_time
from trace_tools.analyse.elapsed import waits
from trace_tools.analyse.elapsed.account import NOT_SELECTED, PAUSE_NS, Floats, K, Owners, Tally, sum_pairs
from trace_tools.analyse.elapsed.cpu_stacks import CpuStacks
from trace_tools.analyse.elapsed.intervals import DeviceEvents, Intervals, Periods, covered_before, on_each_device
from trace_tools.analyse.elapsed.waits import Idle, Waits
from trace_tools.analyse.events import EventTable
from trace_tools.analyse.results import Breakdown, IdleReasons, WarmUp
from trace_tools.analyse.select import Selected, step_facts
from trace_tools.attribute import LabelledTrace
from trace_tools.attribute.steps import Cause, SlowStep
from trace_tools.model.paths import ROOT, Paths
from trace_tools.model.trace import TrackId, device_of_lane
from trace_tools.util.arrays import Interner, Ints, groups, ints, narrow, sum_by, windows

#: The columns of `StepTimes.parts`.
PARTS = (*Breakdown.__struct_fields__, *IdleReasons.__struct_fields__, "graph_saving_ns", "long_waits_ns")
_COMPUTE, _COMMUNICATION, _COPY, _IDLE, _FIRST_REASON = range(5)
_SAVING, _LONG_WAITS = len(PARTS) - 2, len(PARTS) - 1
#: What is charged to the path of the event that ends a gap.
CHARGES = ("idle_ns", "idle_launch_ns", "idle_sync_ns", "graph_saving_ns", "stalls", "stall_ns")

#: A device with less than this share of the busiest one's work only holds a metric or a stray tensor. Averaging it in
#: would halve every figure of the step.
_SPARE = 0.02
#: Python's frames make tens of thousands of paths. All but this many count at an ancestor, which keeps results small.
MOST_CPU_PATHS = 1000
_NO_PERIODS = Periods(*np.zeros((2, 0), np.int64))


class StepTimes(NamedTuple):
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
    parts: Floats
    #: On any of them.
    longest_gap: Ints
    owners: Owners
    #: As in `Steps`.
    batch: Ints
    tokens: Ints
    cycle: Ints
    causes: tuple[tuple[Cause, ...], ...]
    #: These four are of the whole file.
    from_engine: bool
    warm_up: WarmUp
    slow: tuple[SlowStep, ...]
    spare_devices: tuple[TrackId, ...]


class Windows(NamedTuple):
    """The windows of one device, in order."""

    edges: Ints
    #: Each one's row of `StepTimes`, or -1 if it does not count.
    step: Ints

    def step_at(self, times: Ints) -> Ints:
        return np.append(self.step, -1)[np.searchsorted(self.edges, times, "right") - 1]


class StepSweep:
    """`path` is each event's among `paths`, or one more than the last for an event that is not selected."""

    def __init__(
        self,
        labelled: LabelledTrace,
        selected: Selected,
        table: EventTable,
        path: Ints,
        paths: Paths,
        with_cpu: bool = True,
    ) -> None:
        self._with_cpu = with_cpu
        self._labelled, self._selected, self._table, self._path, self._paths = labelled, selected, table, path, paths
        self._waits, self._stacks = Waits(labelled), CpuStacks(labelled)
        count = len(selected.steps)
        self._parts = np.zeros((count, len(PARTS)), np.int64)
        self._devices, self._longest_gap = np.zeros((2, count), np.int64)
        #: For each of `CHARGES`, the amount at exactly each path.
        self.charged = {name: np.zeros(len(paths) + 1, np.int64) for name in CHARGES}
        #: For each event, the step in whose window it begins or -1, and its wall time there.
        self.begins_in = np.full(len(path), -1, np.min_scalar_type(-count - 1))
        self._wall = table.wall_time
        # Each of these is a list of three columns: a step, what the time is of, and the time.
        self._in_later_windows: list[tuple[Ints, Ints, Ints]] = []
        self._cpu: list[tuple[Ints, Ints, Floats]] = []
        self._cpu_pauses: list[tuple[Ints, Ints, Floats]] = []
        self._of_syncs: dict[str, list[tuple[Ints, Ints, Ints]]] = {"calls": [], "blocked": [], "idle": []}

        devices, self._spare = self._used_devices()
        busy = [device.busy() for device in devices] if len(devices) > 1 else [_NO_PERIODS]
        step = labelled.launches.per_event(narrow(selected.all_steps.of_launch))
        lone = self._span_of_the_only_step(step)
        for place, device in enumerate(devices):
            peers = Periods.union(_NO_PERIODS, *busy[:place], *busy[place + 1 :])
            self._sweep(device, self._windows(device, step, lone), peers, has_range=lone is not None)

    def step_times(self, time: Ints) -> StepTimes:
        steps, divisor = self._selected.steps, np.maximum(self._devices, 1)
        elapsed = (2 * self._parts[:, : _IDLE + 1].sum(axis=1) + divisor) // (2 * divisor)
        kinds, titles = (texts or ("",) * len(steps) for texts in (steps.kinds, steps.titles))
        measured = time, self._devices, elapsed, self._parts / divisor[:, None], self._longest_gap, self._owners()
        facts = step_facts(self._labelled.steps, self._selected)
        return StepTimes(steps.number, kinds, titles, *measured, **facts, spare_devices=self._spare)

    def tally(
        self, owners: Sequence[K], owner_of_event: Ints, amounts: Ints | None = None, each_step: bool = False
    ) -> Tally[K]:
        """Each owner's wall time in the steps' windows, or else the `amounts` of its events that begin there.

        An event whose owner is -1 is left out. Steps of one kind and batch size share a line, since a line for each of
        thousands of steps, with thousands of owners, would be as large as the trace.
        A diff weighs steps in its own way, and so asks for `each_step` all the same.
        """
        facts = step_facts(self._labelled.steps, self._selected)
        is_timed, cycle = self._devices > 0, facts["cycle"]
        in_a_cycle = (cycle >= 0) & ~np.isin(cycle, cycle[~is_timed])
        kinds = self._selected.steps.kinds or ("",) * len(is_timed)
        alike = zip(kinds, facts["batch"].tolist(), in_a_cycle.tolist(), is_timed.tolist(), strict=True)
        line = np.arange(len(is_timed)) if each_step else Interner[tuple[str, int, bool, bool]]().numbers(alike)
        weight = 1 / (np.maximum(self._devices, 1) * np.bincount(line)[line])

        def parts() -> Iterator[tuple[Ints, Ints, Floats]]:
            of_events = self._wall if amounts is None else amounts
            begun = [(self.begins_in[rows], rows, of_events[rows]) for rows in windows(len(of_events))]
            for step, rows, amount in (*begun, *(self._in_later_windows if amounts is None else ())):
                kept = (step >= 0) & (owner_of_event[rows] >= 0)
                yield line[step[kept]], owner_of_event[rows][kept], amount[kept] * weight[step[kept]]

        return Tally(owners, line, parts())

    def _owners(self) -> Owners:
        each_step, weight = np.arange(len(self._devices)), 1 / np.maximum(self._devices, 1)

        def by_step(owners: Sequence[K], owner: Ints, parts: Sequence[tuple[Ints, Ints, Ints | Floats]]) -> Tally[K]:
            return Tally(owners, each_step, ((step, owner[of], time * weight[step]) for step, of, time in parts))

        node_of_sync = self._nodes_of_syncs()
        time = np.zeros(len(self._stacks), np.int64)
        for _, node, amount in self._cpu:
            np.add.at(time, node, amount.astype(np.int64))
        paths, path_of_node = self._stacks.paths(time, MOST_CPU_PATHS)
        places, place_of_node = self._stacks.paths(np.bincount(node_of_sync, minlength=len(time)), len(time))
        others = np.arange(waits.SYNC + 1, len(IdleReasons.__struct_fields__))
        reasons = [(each_step, np.full_like(each_step, n), self._parts[:, _FIRST_REASON + n]) for n in others]
        return Owners(
            self.tally([*self._paths.parts, NOT_SELECTED], self._path),
            by_step(paths, path_of_node, self._cpu),
            by_step(IdleReasons.__struct_fields__, np.arange(others[-1] + 1), reasons),
            by_step(paths, path_of_node, self._cpu_pauses),
            by_step(places, place_of_node[node_of_sync], self._of_syncs["calls"]),
            by_step(places, place_of_node[node_of_sync], self._of_syncs["blocked"]),
            by_step(places, place_of_node[node_of_sync], self._of_syncs["idle"]),
            frozenset(paths[number] for number in np.unique(path_of_node[self._stacks.launching_nodes()]).tolist()),
        )

    def _nodes_of_syncs(self) -> Ints:
        syncs, launching = self._waits.syncs, _busiest_first(self._labelled.launches.thread)
        node = np.full(len(syncs.start), ROOT)
        for _, rows in groups(syncs.thread):
            began, place = np.unique(syncs.start[rows], return_inverse=True)
            found = np.full(len(began), ROOT)
            for stacks in self._stacks.during(Periods(began, began + 1), syncs.thread[rows[: len(began)]], launching):
                found[stacks.period] = stacks.node
            node[rows] = found[place]
        return node

    def _used_devices(self) -> tuple[list[DeviceEvents], tuple[TrackId, ...]]:
        """Those that count, and the ids of the spare ones. A device without a selected event is never spare."""
        trace, selected = self._labelled.trace, self._selected.events
        devices = list(on_each_device(trace))
        if len(devices) < 2:
            return devices, ()
        time = trace.gpu.duration if selected is None else trace.gpu.duration * selected
        work = [sum(int(time[part.rows].sum()) for part in device.in_any_order()) for device in devices]
        is_spare = [0 < own < _SPARE * max(work) for own in work]
        ids = list(dict.fromkeys(lane.device for lane in trace.lanes))
        spare = tuple(ids[device.number] for device, left_out in zip(devices, is_spare, strict=True) if left_out)
        return [device for device, left_out in zip(devices, is_spare, strict=True) if not left_out], spare

    def _span_of_the_only_step(self, step: Ints) -> tuple[int, int] | None:
        """None unless exactly one marked step has GPU work."""
        steps, gpu = self._labelled.steps, self._labelled.trace.gpu
        row = int(step.max(initial=-1))
        if steps.unit != "step" or row < 0 or ((step >= 0) & (step < row)).any():
            return None
        start, duration = gpu.start[step == row], gpu.duration[step == row]
        return min(int(steps.start[row]), int(start.min())), max(int(steps.end[row]), int((start + duration).max()))

    def _windows(self, device: DeviceEvents, step_of_event: Ints, lone: tuple[int, int] | None) -> Windows:
        counted, selected = self._selected.counted_steps, self._selected.events
        # The spare row at -1 takes the events of no step.
        first, last = (np.full(len(counted) + 1, limit) for limit in (np.iinfo(np.int64).max, np.iinfo(np.int64).min))
        has_selected = np.zeros(len(counted) + 1, bool)
        for rows, start, end in device.in_any_order():
            step = step_of_event[rows].astype(np.intp)
            np.minimum.at(first, step, start)
            np.maximum.at(last, step, end)
            has_selected[step if selected is None else step[selected[rows]]] = True
        steps = np.flatnonzero(first[:-1] <= last[:-1])
        steps = steps[np.argsort(first[steps], kind="stable")]
        counts = counted[steps] & has_selected[steps]
        if counts[:-1].any():
            counts[-1] = False
        counts &= ~self._labelled.steps.end_lost[steps]
        edges = ints(lone) if lone and len(steps) else np.append(first[steps], last[steps[-1:]])
        return Windows(edges, np.where(counts, np.cumsum(counted)[steps] - 1, -1))

    def _sweep(self, device: DeviceEvents, windows: Windows, peers: Periods, has_range: bool) -> None:
        edges, counts, syncs = windows.edges, windows.step >= 0, self._waits.syncs
        if not counts.any():
            return
        #: In each window: how long compute kernels ran, how long any kernel did, and how long anything did.
        covered = np.zeros((3, len(counts)), np.int64)
        blocked = np.zeros(len(syncs.start), np.int64)
        waiting: list[tuple[Ints, ...]] = []
        busy_until = int(edges[0])
        for stretch in device.in_stretches():
            rows, start, end = stretch
            signature, reach = self._labelled.trace.gpu.signature[rows], np.maximum.accumulate(end)
            # Only the windows that this stretch touches.
            low, high = max(int(np.searchsorted(edges, start[0], "right")) - 1, 0), np.searchsorted(edges, reach[-1])
            kinds = self._table.signature_computes[signature], self._table.signature_is_kernel[signature], start <= end
            for time, own in zip(covered, kinds, strict=True):
                time[low:high] += np.diff(covered_before(start[own], end[own], edges[low : high + 1]))
            near = np.flatnonzero((syncs.end > start[0]) & (syncs.start < reach[-1]))
            blocked[near] += covered_before(start, end, syncs.end[near]) - covered_before(start, end, syncs.start[near])
            self._place_events(stretch, windows)

            since, until = np.maximum(np.append(busy_until, reach[:-1]), busy_until), np.minimum(start, edges[-1])
            if len(gaps := np.flatnonzero((until > since) & (windows.step_at(since) >= 0))):
                periods = Periods(since[gaps], until[gaps])
                idle = self._waits.before(rows[gaps], periods, peers)
                waiting.append(self._add_idle(idle, periods, windows, self._path[rows[gaps]]))
            busy_until = max(busy_until, int(reach[-1]))
        if has_range and busy_until < edges[-1]:
            idle = self._waits.after_the_last(busy_until, int(edges[-1]), self._stacks.main_thread(), peers)
            waiting.append(self._add_idle(idle, Periods(ints([busy_until]), edges[-1:]), windows, ints([ROOT])))

        steps = windows.step[counts]
        for part, time in enumerate(np.diff([*covered, np.diff(edges)], axis=0, prepend=0)):
            self._parts[steps, part] += time[counts]
        self._devices[steps] += 1
        made = np.flatnonzero((step := windows.step_at(syncs.start)) >= 0)
        self._of_syncs["calls"].append((step[made], made, np.ones(len(made), np.int64)))
        self._of_syncs["blocked"].append((step[made], made, blocked[made]))
        if waiting and self._with_cpu:
            launches, trace = self._labelled.launches, self._labelled.trace
            on_device = device_of_lane(trace)[trace.gpu.lane[launches.first]] == device.number
            threads = _busiest_first(launches.thread[on_device])
            self._add_cpu(*map(np.concatenate, zip(*waiting, strict=True)), threads=threads, windows=windows)

    def _place_events(self, stretch: Intervals, windows: Windows) -> None:
        """Notes the window of each event. Wall time is divided afresh where an event reaches into a later window."""
        rows, _, end = stretch
        start = end - self._table.own_time[rows]
        first = np.searchsorted(windows.edges, start, "right")
        self.begins_in[rows] = windows.step_at(start)
        crossed = np.maximum(np.searchsorted(windows.edges, end) - first, 0)
        if not crossed.any():
            return
        event = np.repeat(np.arange(len(rows)), crossed + 1)
        nth = np.arange(len(event)) - np.searchsorted(event, event)
        edges = np.concatenate(([start.min()], windows.edges, [end.max()]))
        since = np.where(nth > 0, edges[first[event] + nth], start[event])
        until = np.where(nth < crossed[event], edges[first[event] + nth + 1], end[event])
        order = np.argsort(since, kind="stable")
        rows, nth, since, until = rows[event[order]], nth[order], since[order], until[order]
        kinds = [self._table.signature_computes, self._table.signature_communicates]
        kind = np.select(kinds, [wall_time.COMPUTE, wall_time.COMMUNICATION], wall_time.COPY)
        wall = wall_time.divide_time(since, until, kind[self._labelled.trace.gpu.signature[rows]])
        if self._wall is self._table.wall_time:
            self._wall = self._wall.copy()
        self._wall[rows[nth == 0]] = wall[nth == 0]
        self._in_later_windows.append((windows.step_at(since[nth > 0]), rows[nth > 0], wall[nth > 0]))

    def _add_idle(self, idle: Idle, gaps: Periods, windows: Windows, path: Ints) -> tuple[Ints, ...]:
        """`path` has a row per gap. Returns the start, end and thread of the pieces that are waits for the CPU."""
        step, length = windows.step_at(gaps.start), gaps.end - gaps.start
        time, reason = idle.end - idle.start, idle.reason
        np.add.at(self._parts.reshape(-1), step[idle.gap] * len(PARTS) + _FIRST_REASON + reason, time)
        np.maximum.at(self._longest_gap, step, length)

        # A graph removes the wait for the CPU and the start-up of each kernel. It cannot hold a synchronisation.
        is_saved = idle.is_eager & ((reason == waits.LAUNCH) | (reason == waits.QUEUED))
        chosen = (reason == waits.LAUNCH, reason == waits.SYNC, is_saved, reason == waits.STALL)
        launch, sync, saving, stall = (sum_by(idle.gap[rows], time[rows], len(step)) for rows in chosen)
        np.add.at(self._parts[:, _SAVING], step, saving)
        np.add.at(self._parts[:, _LONG_WAITS], step, saving * (saving > waits.LONG_NS))
        for name, amounts in zip(CHARGES, (length, launch, sync, saving, 1 * (stall > 0), stall), strict=True):
            if amounts.any():
                np.add.at(self.charged[name], path.astype(np.intp), amounts)
        after = reason == waits.SYNC
        self._of_syncs["idle"].append((step[idle.gap[after]], idle.sync[after], time[after]))
        for_cpu = reason <= waits.SYNC
        return idle.start[for_cpu], idle.end[for_cpu], narrow(idle.thread[for_cpu])

    def _add_cpu(self, start: Ints, end: Ints, thread: Ints, *, threads: Ints, windows: Windows) -> None:
        for found in self._stacks.during(Periods(start, end), thread, threads):
            step, time = windows.step_at(found.start), (found.end - found.start).astype(np.float64)
            self._cpu.append(sum_pairs(step, found.node, time))
            long = time > PAUSE_NS
            self._cpu_pauses.append(sum_pairs(step[long], found.node[long], time[long]))


def _busiest_first(thread: Ints) -> Ints:
    """The threads of some launches, each once."""
    counts = np.bincount(thread[thread >= 0])
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
