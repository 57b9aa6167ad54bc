"""One side of a diff: the steps of a trace, over all the processes that it holds."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from trace_tools.analyse.compare.noise import Series
from trace_tools.analyse.elapsed.lone_gap import LoneGap, lone_gap
from trace_tools.analyse.measure import Measured
from trace_tools.analyse.results import Breakdown
from trace_tools.analyse.samples import divide
from trace_tools.model.paths import Path
from trace_tools.model.recordings import Recordings
from trace_tools.util.arrays import Ints
from trace_tools.util.errors import InputError


class MeasuredSide:
    """It was measured per step, with kernels, over whole steps only. Steps are rows, counted over all processes."""

    def __init__(self, found: Recordings[Measured], by_title: bool) -> None:
        everything = [each.result for each in found.counted]
        self.first = next((process for process in everything if process.steps), everything[0])
        self.file, self.unit = everything[0].file, self.first.unit
        self.warnings: Counter[str] = sum((process.warnings for process in everything), Counter())
        if self.warnings["no_gpu_events"]:
            raise InputError(self.file, "it has no GPU events to compare", "Profile with ProfilerActivity.CUDA")
        if not self.first.steps:
            remedy = "Profile more steps, after a warm-up step, or choose another range with --step-label"
            raise InputError(self.file, f"it has no whole {self.unit} with GPU work to compare", remedy)
        self.processes = [process for process in everything if process.steps and process.unit == self.unit]

        steps = [process.step_times for process in self.processes]
        self.titles = [title if by_title else "" for each in steps for title in each.titles]
        self.kinds = [kind if by_title else "" for each in steps for kind in each.kinds]
        self.elapsed = np.concatenate([each.elapsed for each in steps])
        self._devices = np.concatenate([each.devices for each in steps])
        self.has_elapsed = self._devices > 0
        self._longest_gap = np.concatenate([each.longest_gap for each in steps])
        self._parts = np.concatenate([each.parts for each in steps])
        self.paths = list(dict.fromkeys(path for process in self.processes for path in process.paths))
        #: The time of each kernel name at exactly each path.
        self.kernels: dict[Path, Counter[str]] = defaultdict(Counter)
        for process in self.processes:
            for (path, name), (_, time) in process.kernels.items():
                self.kernels[path][name] += time

    def places(self, rows: Ints) -> Ints:
        """For each step, its place among `rows`, or -1."""
        places = np.full(len(self.titles), -1)
        places[rows] = np.arange(len(rows))
        return places

    def series(self, path: Path, places: Ints, count: int) -> Series | None:
        """The time at or below `path` in each of the `count` steps that have a place. None if it is in none of them."""
        steps, times, offset = [], [], 0
        for process in self.processes:
            if samples := process.per_step.labels.get(path):
                assert samples.units is not None
                steps.append(places[samples.units + offset])
                times.append(samples.times)
            offset += process.steps
        if not steps:
            return None
        step = np.concatenate(steps)
        order = np.argsort(step)[np.count_nonzero(step < 0) :]
        return Series(step[order], np.concatenate(times, dtype=np.int64)[order], count) if len(order) else None

    def breakdown(self, rows: Ints) -> Breakdown:
        means = self._parts[rows].mean(axis=0).tolist()
        return Breakdown(*map(round, means[: len(Breakdown.__struct_fields__)]))

    def lone_gap(self, rows: Ints) -> LoneGap | None:
        windows = len(rows) * int(self._devices[rows].max())
        mean = divide(int(self.elapsed[rows].sum()), len(rows))
        return lone_gap(int(self._longest_gap[rows].max()), windows, mean, self.breakdown(rows).idle_ns)
