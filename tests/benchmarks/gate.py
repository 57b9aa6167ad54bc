"""How often `diff --fail-above` errs on real traces. docs/reference/diff.md has the method and the rates.

python -m tests.benchmarks.gate [--trials N] [--seed N] [--each]
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tests.support import shared
from trace_tools.analyse.compare.diff import THRESHOLD, Limits, compare
from trace_tools.analyse.measure import measure
from trace_tools.api.request import Request
from trace_tools.attribute.load import Labelling, load
from trace_tools.model.recordings import Recording, Recordings

#: Every real trace with five steps or more: its label map, and its rows. Without labels, kernels are the rows.
TRACES = {
    "leimao_manual_eager": (None, "label"),
    "leimao_manual_graph": ("cases/rtx5080/labels.json", "label"),
    "leimao_callables_partial": (None, "label"),
    "hta_diff_test": (None, "label"),
    "hta_graph_rank0": (None, "label"),
    "vllm_nv_a": (None, "kernel"),
    "kineto_2021_06": (None, "kernel"),
    "loader_workers0": (None, "kernel"),
    "loader_workers4": (None, "kernel"),
}
#: The standard deviations of the noise that a copy gets, on top of the trace's own.
OF_A_KERNEL, OF_A_STEP, OF_A_RUN, OF_IDLE_TIME = 0.03, 0.01, 0.005, 0.03
#: So many of its kernels also stall, for 1.5 to 3 times as long.
STALLED = 0.002


class RealRun:
    def __init__(self, name):
        labels, self.by = TRACES[name]
        with load(shared(f"traces/{name}.json.gz"), Labelling.of(labels and shared(labels))) as (_, self.labelled):
            pass
        whole = self.measured(self.labelled)
        # Of an engine, the steps of its usual kind. Halves with a kind each would have nothing to compare.
        usual = Counter(whole.step_times.titles).most_common(1)[0][0]
        self.steps = whole.step_times.number[np.array(whole.step_times.titles) == usual].tolist()
        whole = self.measured(self.labelled, self.steps)
        self.idle_share = whole.step_times.parts[:, 3].sum() / whole.step_times.elapsed.sum()
        rows = self.diff(whole, whole).labels
        self.large = [row.path for row in rows[1:] if row.judged_before_ns >= 0.05 * rows[0].judged_before_ns]
        self.large = [path for path in self.large if self.by == "label" or len(path) == 1]

    def request(self, steps=None):
        request = Request.of({"by": self.by, "steps": steps and ",".join(map(str, steps))})
        return request.measure._replace(filter=request.measure.filter._replace(whole_steps=True)), request.view

    def measured(self, labelled, steps=None):
        return measure(labelled, self.request(steps)[0])

    def diff(self, before, after, limit=5, gate="time"):
        sides = [Recordings([Recording(0, "", side)], (), False) for side in (before, after)]
        return compare(sides, ("", ""), Limits(min(THRESHOLD, limit), limit, gate), *self.request())

    def copy(self, rng, steps=None, faster=None, factor=1.0, idle=1.0):
        """With noise, with the label `faster` taking 1 / `factor` of its time, and with `idle` times the idle time.

        The whole timeline is stretched to fit the noise, on the CPU too, so that no event runs into another.
        """
        labelled, gpu = self.labelled, self.labelled.trace.gpu
        start, end = gpu.start.astype(np.int64), gpu.start.astype(np.int64) + gpu.duration
        step = labelled.launches.per_event(labelled.steps.of_launch)
        of_step, of_idle = np.exp(rng.normal(0, [[OF_A_STEP], [OF_IDLE_TIME]], (2, step.max() + 2)))
        noise = np.exp(rng.normal(0, OF_A_KERNEL, len(gpu)) + rng.normal(0, OF_A_RUN)) * of_step[step]
        noise *= np.where(rng.random(len(gpu)) < STALLED, rng.uniform(1.5, 3, len(gpu)), 1)

        cuts, place = np.unique(np.append(start, end), return_inverse=True)
        sign = np.repeat([1, -1], len(gpu))
        running, summed = (np.cumsum(np.bincount(place, sign * each))[:-1] for each in (1.0, np.tile(noise, 2)))
        step_at = np.zeros(len(cuts), int)
        step_at[place[len(gpu) :]] = step
        stretch = np.where(running > 0.5, summed / np.maximum(running, 1), idle * of_idle[step_at[:-1]])
        added = np.append(0, np.cumsum(np.diff(cuts) * (stretch - 1)))

        def moved(events):
            began, ended = events.start.astype(np.int64), events.start.astype(np.int64) + events.duration
            began, ended = (
                at + np.interp(at - cuts[0], cuts - cuts[0], added).astype(np.int64) for at in (began, ended)
            )
            return replace(events, start=began, duration=ended - began)

        gpu = moved(gpu)
        if faster:
            if self.by == "kernel":
                chosen = np.array([each.name == faster[0] for each in labelled.trace.signatures])[gpu.signature]
            else:
                chosen = np.array([path[: len(faster)] == faster for path in labelled.paths.parts])[labelled.path]
            gpu = replace(gpu, duration=np.where(chosen, np.rint(gpu.duration / factor).astype(np.int64), gpu.duration))
        cpu = {role: moved(events) for role, events in labelled.trace.cpu.items()}
        trace = replace(labelled.trace, gpu=gpu, calls=moved(labelled.trace.calls), cpu=cpu)
        return self.measured(replace(labelled, trace=trace), steps)


def trials(run, rng, count):
    """Each trial's case, and its exit status."""
    steps, half = run.steps, len(run.steps) // 2
    splits = [(steps[:half], steps[half:]), (steps[::2], steps[1::2])]
    size = "5 or more steps" if half >= 5 else "2 to 4 steps"
    for split in splits:
        for one, other in (split, split[::-1]):
            sides = run.measured(run.labelled, one), run.measured(run.labelled, other)
            for gate in ("time", "elapsed"):
                yield f"equal: halves and alternate steps, {size}, gate {gate}", run.diff(*sides, gate=gate).exit_status
    singles = [run.measured(run.labelled, [step]) for step in steps[:7]]
    for one, other in pairwise(singles):
        yield "equal: one step against the next", run.diff(one, other).exit_status
        yield "equal: one step against the next", run.diff(other, one).exit_status

    for trial in range(count):
        if trial % 2:
            one = other = steps
        elif half >= 5:
            one, other = splits[trial // 2 % 2]
        else:
            one, other = (sorted(rng.choice(steps, rng.integers(5, len(steps) + 1), False).tolist()) for _ in "ab")
        which = "the same steps" if trial % 2 else "other steps"
        before, after = run.copy(rng, one), run.copy(rng, other)
        for gate in ("time", "elapsed"):
            yield f"equal: noisy copies of {which}, gate {gate}", run.diff(before, after, gate=gate).exit_status
        label = run.large[rng.integers(len(run.large))]
        yield f"slower: a label by 15%, {which}", run.diff(run.copy(rng, one, label, 1.15), after).exit_status
        yield (
            f"slower: a label by 10%, limit 3%, {which}",
            run.diff(run.copy(rng, one, label, 1.1), after, 3).exit_status,
        )
        slower = run.copy(rng, other, idle=1 + 0.15 / run.idle_share)
        yield f"slower: the CPU by 15% of a step, {which}", run.diff(before, slower, gate="elapsed").exit_status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40, help="of each case with noise, on each trace")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", action="store_true", help="also give the rates of each trace")
    arguments = parser.parse_args()
    statuses = defaultdict(Counter)
    for number, name in enumerate(TRACES):
        for case, status in trials(RealRun(name), np.random.default_rng([arguments.seed, number]), arguments.trials):
            for key in (case, f"{case}: {name}")[: 1 + arguments.each]:
                statuses[key][status] += 1
    print("| Case | Trials | Exit 0 | Exit 1 | Exit 3 |\n|---|--:|--:|--:|--:|")
    for case, counts in sorted(statuses.items()):
        rates = " | ".join(f"{counts[status] / counts.total():.1%}" for status in (0, 1, 3))
        print(f"| {case} | {counts.total()} | {rates} |")


if __name__ == "__main__":
    main()
