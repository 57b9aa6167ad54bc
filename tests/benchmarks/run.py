"""`make bench`: prints what was measured beside its limit, as a Markdown table."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet
from isal import igzip

from tests.analyse.made_up import eager
from tests.benchmarks import growth, inputs
from tests.benchmarks.measure import in_turns, once, peak
from tests.benchmarks.table import faster, memory, row, within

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

    def as_json(self, *paths):
        return [self.command, "summarize", *paths, "--format", "json"]

    def check(self, paths, expected, output=None):
        """Our totals must be those that the input was made to have, with every graph event labelled from its map."""
        summary = json.loads(output or once(self.as_json(*paths)).output)
        root = summary["labels"][0]
        from_maps = sum(summary["sources"][source] for source in ("id", "structure", "ambiguous"))
        assert (root["events"], root["time_ns"]) == (expected["events"], expected["time_ns"]), paths
        assert from_maps >= expected["graph_events"], paths
        return root["events"]

    def summarize(self):
        per_event = {}
        for name in [f"{kind}.json{packed}" for packed in ("", ".gz") for kind in ("cpu", "kernels-ids", "kernels")]:
            path = self.trace(name)
            command = [self.command, "summarize", path, "--no-auto"]
            events = self.check([path], self._expected[path])
            peers = {"`json.load`": ("load", 6)}
            if name in ("cpu.json", "kernels-ids.json"):
                peers["HTA"] = ("kernel_breakdown", 15)
            ours, *theirs = in_turns([command, *([*self.peer, work, path] for work, _ in peers.values())], self.rounds)
            for (title, (_, target)), peer in zip(peers.items(), theirs, strict=True):
                faster(f"`summarize` {name}, against {title}", ours, peer, target)
            memory(f"`summarize` {name}, memory", peak(command)[0], 150)
            if name in ("kernels.json", "kernels-ids.json"):
                per_event[name] = command, events
        (with_ids, events_with), (without, events_without) = per_event.values()
        with_ids, without = in_turns([with_ids, without], 3 * self.rounds)
        ratio = (without.wall / events_without) / (with_ids.wall / events_with)
        within("Time per event without ids, against with", ratio, 1.3)

    def views(self):
        """The views that do more than add up: blocks and engine steps, the roofline, and the CPU's stacks."""
        for name, make, size, flag, least in (
            ("bare", inputs.bare, 300, "--auto", 6),
            ("shapes", inputs.with_shapes, 300, "--roofline", 6),
            ("frames", inputs.with_stacks, 600, "--auto", 5),
        ):
            path = self.folder / f"{name}.json"
            self.check([path], make(path, size * MB))
            command = [self.command, "summarize", path, flag]
            ours, load = in_turns([command, [*self.peer, "load", path]], self.rounds)
            faster(f"`summarize {flag}` {path.name}, against `json.load`", ours, load, least)
            memory(f"`summarize {flag}` {path.name}, memory", peak(command)[0], 150)
            path.unlink()

    def report(self):
        """Against the summary that reads as much of a trace as a report does."""
        kernels = [(f"kernel{n}", [f"branch{n}x{depth}" for depth in range(200)]) for n in range(40)]
        layers = [(f"block.{n // 100}/op.{n}", 5 + n % 7) for n in range(10_000)]
        for name, make in {
            "bare": lambda path: inputs.bare(path, 300 * MB),
            "shapes": lambda path: inputs.with_shapes(path, 300 * MB),
            "labels-200-deep": lambda path: eager(path, [[(labels, 10, name) for name, labels in kernels]] * 3),
            "10000-labels": lambda path: eager(path, [layers] * 3),
        }.items():
            make(path := self.folder / f"{name}.json")
            report = [self.command, "report", path, "-o", self.folder / "report.html", "--force"]
            commands = [report, [self.command, "summarize", path, "--roofline"]]
            what = f"`report` {path.name}, against `summarize --roofline`"
            ours, least = in_turns(commands, self.rounds)
            within(f"{what}: CPU time", ours.cpu / least.cpu, 3, f"{ours.cpu:.2f} s against {least.cpu:.2f} s")
            ours, least = (peak(command)[0] for command in commands)
            within(f"{what}: memory", ours / least, 2, f"{ours:.0f} MB against {least:.0f} MB")
            path.unlink()

    def growth(self):
        for what, make, usual in growth.INPUTS:
            commands = []
            for count in (usual, 10 * usual):
                folder = Path(tempfile.mkdtemp(dir=self.folder))
                commands.append([self.command, *make(folder, count)])
            small, large = in_turns(commands, self.rounds)
            sizes = f"{what}, {10 * usual:,} against {usual:,}"
            within(f"{sizes}: time", large.wall / small.wall, 11, f"{large.wall:.2f} s against {small.wall:.2f} s")
            small, large = (peak(command)[0] for command in commands)
            within(f"{sizes}: memory", large / small, 10, f"{large:.0f} MB against {small:.0f} MB")

    def annotate(self):
        for name in ("cpu.json", "kernels-ids.json"):
            path, dumped = self.trace(name), self.folder / "dumped.json"
            outputs = [self.folder / f"annotated{ending}" for ending in (".json", ".pftrace")]
            commands = [[self.command, "annotate", path, "-o", output, "--force"] for output in outputs]
            peers = [[*self.peer, "load", path], [*self.peer, "tag_and_dump", path, dumped]]
            as_json, as_pftrace, load, dump = in_turns(commands + peers, self.rounds)
            faster(f"`annotate` {name} to .json, against `json.load`", as_json, load, 2)
            faster(f"`annotate` {name} to .json, against load, tag and dump", as_json, dump, 8)
            faster(f"`annotate` {name} to .pftrace, against `json.load`", as_pftrace, load, 1)
            for output, command in zip(outputs, commands, strict=True):
                memory(f"`annotate` {name} to {output.suffix}, memory", peak(command)[0], 200)
                self.check([output], self._expected[path])
            reading, load = in_turns([self.as_json(outputs[1]), peers[0]], self.rounds)
            faster(f"`summarize` of that .pftrace, against `json.load` of {name}", reading, load, 2)
            for output in (*outputs, dumped):
                output.unlink()

    def scale(self):
        path = self.folder / "3gb.json"
        expected = inputs.kernel_heavy(path, 3000 * MB, ids=False)
        small, large = in_turns([self.as_json(self.trace("kernels.json")), self.as_json(path)], self.rounds)
        self.check([path], expected, large.output)
        within("3 GB against 300 MB", large.wall / small.wall, 11, f"{large.wall:.1f} s against {small.wall:.2f} s")
        path.unlink()
        path = self.folder / "10gb.json.gz"
        expected = inputs.kernel_heavy(path, 10_000 * MB, ids=False)
        found, timing = peak(self.as_json(path))
        events = self.check([path], expected, timing.output)
        memory(f"10 GB, gzipped ({events / 1e6:.1f} M kernels, {timing.wall:.0f} s), memory", found, 1000)
        path.unlink()

    def events(self):
        path, output = self.folder / "10m.json.gz", self.folder / "events.parquet"
        expected = inputs.kernel_heavy(path, 6000 * MB, ids=False)
        found, timing = peak([self.command, "events", path, "-o", output])
        assert pyarrow.parquet.read_metadata(output).num_rows == expected["events"]
        memory(f"`events` to Parquet ({expected['events'] / 1e6:.1f} M rows, {timing.wall:.0f} s), memory", found, 1000)
        path.unlink(), output.unlink()

    def wide(self):
        paths = {nodes: self.folder / f"wide-{nodes}.json" for nodes in (1000, 100_000)}
        expected = {path: inputs.wide_graph(path, nodes, 400_000) for nodes, path in paths.items()}
        timings = in_turns([self.as_json(path) for path in expected], self.rounds)
        small, large = (
            timing.wall * 1e6 / self.check([path], expected[path], timing.output)
            for path, timing in zip(expected, timings, strict=True)
        )
        detail = f"{large:.1f} µs against {small:.1f} µs"
        within("Time per event, 100,000 nodes on 8 streams against 1,000", large / small, 3, detail)

    def files(self):
        paths = [self.folder / f"rank{rank}.json" for rank in range(16)]
        expected = inputs.cpu_heavy(paths[0], 50 * MB)
        for rank, path in enumerate(paths[1:], 1):
            path.write_bytes(paths[0].read_bytes().replace(b'"rank": 0', b'"rank": %d' % rank, 1))
        one, two = in_turns([[*self.as_json(*paths), "--jobs", jobs] for jobs in (1, 2)], 3 * self.rounds)
        self.check(paths, {key: 16 * value for key, value in expected.items()}, two.output)
        faster("16 files of 50 MB, two processes against one", two, one, 1.7)

    def startup(self):
        ours, bare = (each.wall * 1000 for each in in_turns([[self.command, "--help"], [self.python, "-c", ""]], 15))
        row("`graphlabel --help`", f"{ours:.0f} ms (Python alone: {bare:.0f} ms)", "100 ms", ours <= 100)
        program = (
            "import sys, time; began = time.perf_counter(); import graphlabel; print(time.perf_counter() - began);"
            "assert not {'torch', 'numpy', 'cuda'} & set(sys.modules)"
        )
        milliseconds = sorted(float(once([self.python, "-c", program]).output) for _ in range(15))[7] * 1000
        row("`import graphlabel`, with no torch, numpy or CUDA", f"{milliseconds:.0f} ms", "30 ms", milliseconds <= 30)

    def runtime(self):
        figures = json.loads(once([sys.executable, Path(__file__).with_name("runtime.py").resolve()]).output)
        for work, (ours, peer, peer_is, unit, target) in figures.items():
            measured = f"{ours:.3g} {unit} ({peer_is}: {peer:.3g} {unit})"
            row(f"{work}, simulated driver", measured, f"{target} {unit}" if target else "", ours <= target)


def main():
    groups = [
        "summarize",
        "views",
        "report",
        "annotate",
        "scale",
        "events",
        "growth",
        "wide",
        "files",
        "startup",
        "runtime",
    ]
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
    print(f"{len(os.sched_getaffinity(0))} cores\n\n| Work | Measured | Limit | Met |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="graphlabel-bench-") as folder:
        bench = Bench(options, Path(folder))
        for group in options.only:
            getattr(bench, group)()


if __name__ == "__main__":
    main()
