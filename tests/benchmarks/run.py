"""`make bench`: prints each target beside what was measured, as a Markdown table."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from isal import igzip

from tests.benchmarks import inputs
from tests.benchmarks.measure import median, once, peak_megabytes

MB = 1_000_000
PEERS = Path(__file__).with_name("peers.py").resolve()


class Bench:
    def __init__(self, options, folder):
        self.command = options.ours.resolve() / "bin/graphlabel"
        self.python = options.ours.resolve() / "bin/python"
        self.peer = [options.peers.resolve() / "bin/python", PEERS]
        self.rounds = options.rounds
        self.folder = folder
        self._expected = {}
        self._load = {}

    def trace(self, name):
        """A 300 MB input, made when it is first needed."""
        path = self.folder / name
        if path in self._expected:
            return path
        if path.suffix == ".gz":
            plain = self.trace(path.stem)
            with open(plain, "rb") as source, igzip.open(path, "wb") as target:
                shutil.copyfileobj(source, target)
            self._expected[path] = self._expected[plain]
        elif name == "cpu.json":
            self._expected[path] = inputs.cpu_heavy(path, 300 * MB)
        else:
            self._expected[path] = inputs.kernel_heavy(path, 300 * MB, ids=name == "kernels-ids.json")
        return path

    def load_time(self, name):
        if name not in self._load:
            self._load[name] = median([*self.peer, "load", self.trace(name)], self.rounds)
        return self._load[name]

    def check(self, paths, expected, output=None):
        """Our totals must be those that the input was made to have, with every graph event labelled from its map."""
        summary = json.loads(output or once([self.command, "summarize", *paths, "--format", "json"]).output)
        root = summary["labels"][0]
        from_maps = sum(summary["sources"][source] for source in ("id", "structure", "ambiguous"))
        assert (root["events"], root["time_ns"]) == (expected["events"], expected["time_ns"]), paths
        assert from_maps >= expected["graph_events"], paths
        return root["events"]

    def summarize(self):
        per_event = {}
        for name in [f"{kind}.json{packed}" for packed in ("", ".gz") for kind in ("cpu", "kernels-ids", "kernels")]:
            command = [self.command, "summarize", self.trace(name)]
            events = self.check([self.trace(name)], self._expected[self.trace(name)])
            ours, peer = median(command, 2 * self.rounds - 1), self.load_time(name)
            per_event[name] = ours.wall / events
            faster(f"`summarize` {name}, against `json.load`", ours, peer, 4)
            memory(f"`summarize` {name}, memory", peak_megabytes(command)[0], 150)
            if name in ("cpu.json", "kernels-ids.json"):
                hta = once([*self.peer, "kernel_breakdown", self.trace(name)])
                faster(f"`summarize` {name}, against HolisticTraceAnalysis", ours, hta, 15)
        within(
            "Time per event without ids, against with", per_event["kernels.json"] / per_event["kernels-ids.json"], 1.3
        )

    def annotate(self):
        for name in ("cpu.json", "kernels-ids.json"):
            for ending, target in ((".json", 2), (".pftrace", 1)):
                output = self.folder / f"annotated{ending}"
                command = [self.command, "annotate", self.trace(name), "-o", output, "--force"]
                ours = median(command, self.rounds)
                self.check([output], self._expected[self.trace(name)])
                faster(f"`annotate` {name} to {ending}, against `json.load`", ours, self.load_time(name), target)
                memory(f"`annotate` {name} to {ending}, memory", peak_megabytes(command)[0], 200)
                if ending == ".json":
                    peer = once([*self.peer, "tag_and_dump", self.trace(name), output])
                    faster(f"`annotate` {name} to .json, against load, tag and dump", ours, peer, 8)
                output.unlink()

    def scale(self):
        small = median([self.command, "summarize", self.trace("kernels.json"), "--format", "json"], self.rounds)
        path = self.folder / "3gb.json"
        expected = inputs.kernel_heavy(path, 3000 * MB, ids=False)
        large = median([self.command, "summarize", path, "--format", "json"], self.rounds)
        self.check([path], expected, large.output)
        within("3 GB against 300 MB", large.wall / small.wall, 11, f"{large.wall:.1f} s against {small.wall:.2f} s")
        path.unlink()
        path = self.folder / "10gb.json.gz"
        expected = inputs.kernel_heavy(path, 10_000 * MB, ids=False)
        peak, timing = peak_megabytes([self.command, "summarize", path, "--format", "json"])
        events = self.check([path], expected, timing.output)
        memory(f"10 GB, gzipped ({events / 1e6:.1f} M kernels, {timing.wall:.0f} s), memory", peak, 1000)
        path.unlink()

    def wide(self):
        walls = []
        for nodes in (1000, 100_000):
            path = self.folder / "wide.json"
            expected = inputs.wide_graph(path, nodes, 400_000)
            timing = median([self.command, "summarize", path, "--format", "json"], self.rounds)
            walls.append(timing.wall * 1e6 / self.check([path], expected, timing.output))
        detail = f"{walls[1]:.1f} µs against {walls[0]:.1f} µs"
        within("Time per event, 100,000 nodes on 8 streams against 1,000", walls[1] / walls[0], 3, detail)

    def files(self):
        paths = [self.folder / f"rank{rank}.json" for rank in range(16)]
        expected = inputs.cpu_heavy(paths[0], 50 * MB)
        for rank, path in enumerate(paths[1:], 1):
            path.write_bytes(paths[0].read_bytes().replace(b'"rank": 0', b'"rank": %d' % rank, 1))
        command = [self.command, "summarize", *paths, "--format", "json", "--jobs"]
        one, two = (median([*command, jobs], self.rounds) for jobs in (1, 2))
        self.check(paths, {key: 16 * value for key, value in expected.items()}, two.output)
        faster("16 files of 50 MB, two processes against one", two, one, 1.7)

    def startup(self):
        milliseconds = median([self.command, "--help"], 15).wall * 1000
        row("`graphlabel --help`", f"{milliseconds:.0f} ms", "100 ms", milliseconds <= 100)
        program = (
            "import sys, time; began = time.perf_counter(); import graphlabel; print(time.perf_counter() - began);"
            "assert not {'torch', 'numpy', 'cuda'} & set(sys.modules)"
        )
        milliseconds = sorted(float(once([self.python, "-c", program]).output) for _ in range(15))[7] * 1000
        row("`import graphlabel`, with no torch, numpy or CUDA", f"{milliseconds:.0f} ms", "30 ms", milliseconds <= 30)

    def runtime(self):
        script = Path(__file__).with_name("runtime.py").resolve()
        print(f"\nRun-time cost, on the simulated driver:\n\n{once([sys.executable, script]).output.decode()}")


def row(work, measured, target, met):
    print(f"| {work} | {measured} | {target} | {'yes' if met else '**no**'} |", flush=True)


def faster(work, ours, peer, target):
    ratio = peer.wall / ours.wall
    detail = f"{ours.wall:.2f} s against {peer.wall:.2f} s; {peer.cpu / ours.cpu:.1f}x in CPU time"
    row(work, f"{ratio:.1f}x faster ({detail})", f"{target}x", ratio >= target)


def within(work, ratio, target, detail=""):
    row(work, f"{ratio:.2f}x" + (f" ({detail})" if detail else ""), f"at most {target}x", ratio <= target)


def memory(work, megabytes, target):
    row(work, f"{megabytes:.0f} MB", f"{target} MB", megabytes <= target)


def main():
    groups = ["summarize", "annotate", "scale", "wide", "files", "startup", "runtime"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", type=Path, required=True, help="an environment with graphlabel installed")
    parser.add_argument("--peers", type=Path, required=True, help="an environment with the peers installed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    options = parser.parse_args()
    if not (inputs.SHARED / "traces").is_dir():
        parser.error(
            "the inputs are tiled from the traces in the folder `shared` beside the checkout, which is missing"
        )
    print(f"{len(os.sched_getaffinity(0))} cores\n\n| Work | Measured | Target | Met |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="graphlabel-bench-") as folder:
        bench = Bench(options, Path(folder))
        for group in options.only:
            getattr(bench, group)()


if __name__ == "__main__":
    main()
