"""Made-up traces in which the true label of every kernel is known, because the test chose it."""

import itertools
from typing import NamedTuple

from tests.support import cpu, gpu, launch, write_trace
from trace_tools.attribute.load import Labelling, load
from trace_tools.attribute.sources.match import LabelEvidence


class Work(NamedTuple):
    name: str
    label: str = ""
    grid: int = 1
    stream: int = 7
    call: str = "cudaLaunchKernel"

    @property
    def path(self):
        return tuple(self.label.split("/")) if self.label else ()

    @property
    def category(self):
        return {"Memcpy": "gpu_memcpy", "Memset": "gpu_memset"}.get(self.name[:6], "kernel")


def model(layers=3, kernels=("norm", "gemm", "gelu")):
    body = [Work(name, f"model/layer{n}/{name}{i}") for n in range(layers) for i, name in enumerate(kernels)]
    return [Work("embed", "model/embed"), *body, Work("softmax", "model/head")]


class Recording:
    def __init__(self):
        self.events = []
        self.now = 1000
        self._correlations = itertools.count(1)
        self._steps = itertools.count()
        self._open = []

    def _tick(self):
        self.now += 10
        return self.now

    def enter(self, path):
        """Leaves and enters ranges until those of `path` are the open ones."""
        while [name for name, _ in self._open] != list(path[: len(self._open)]):
            name, start = self._open.pop()
            self.events.append(cpu(name, start, self._tick() - start))
        for name in path[len(self._open) :]:
            self._open.append((name, self._tick()))

    def step(self, *actions):
        start = self._tick()
        for action in actions:
            action(self)
        self.events.append(cpu(f"ProfilerStep#{next(self._steps)}", start, self._tick() - start))
        return self

    def _run(self, work, correlation, shapes=True, **args):
        if shapes and work.category == "kernel":
            args |= {"grid": [work.grid, 1, 1], "block": [128, 1, 1]}
        self.events.append(gpu(work.name, correlation, self._tick(), 5, work.category, work.stream, args=args))

    def eager(self, works):
        for work in works:
            self.enter(work.path)
            correlation = next(self._correlations)
            self.events.append(launch(correlation, self._tick(), work.call))
            self._run(work, correlation)
        self.enter(())
        return self

    def capture(self, works, around=(), rocm=True, forks=False):
        prefix = "hip" if rocm else "cuda"
        self.enter(around)
        for name in ("StreamBeginCapture", *["StreamWaitEvent"] * forks):
            self.events.append(launch(next(self._correlations), self._tick(), prefix + name))
        for work in works:
            self.enter((*around, *work.path))
            call = {"gpu_memcpy": "cudaMemcpyAsync", "gpu_memset": "cudaMemsetAsync"}.get(work.category, work.call)
            self.events.append(launch(next(self._correlations), self._tick(), call.replace("cuda", prefix)))
            if rocm and work.category == "kernel":
                self.events[-1]["args"] |= {"kernel": work.name, "grid": [work.grid, 1, 1], "block": [128, 1, 1]}
        self.enter(around)
        self.events.append(launch(next(self._correlations), self._tick(), prefix + "StreamEndCapture"))
        self.enter(())
        return self

    def replay(self, works, around=(), launched=True, graph_id=0, nodes=None, shapes=True, args=None):
        self.enter(around)
        correlation = next(self._correlations)
        if launched:
            self.events.append(launch(correlation, self._tick(), "cudaGraphLaunch"))
        for index, work in enumerate(works):
            node = nodes[index] if nodes else index
            ids = {"graph id": graph_id, "graph node id": graph_id << 32 | node} if graph_id else {}
            self._run(work, correlation, shapes, **ids, **(args[index] if args else {}))
        self.enter(())
        return self

    def write(self, path, **header):
        return write_trace(path, self.events, **header)


class Result(NamedTuple):
    #: For each replay, each event's path, and its source.
    paths: list
    sources: list
    warnings: dict
    labelled: object


def label(trace, labels=None, **options):
    with load(trace, Labelling.of(labels, **options)) as (_, labelled):
        rows = [labelled.launches.rows(launch) for launch in labelled.replays.launch]
        paths = [[labelled.paths.parts[path] for path in labelled.path[r]] for r in rows]
        sources = [[LabelEvidence(source).name.lower() for source in labelled.evidence[r]] for r in rows]
        return Result(paths, sources, dict(labelled.warnings), labelled)


def borrow(folder, graph, lender, **options):
    return label(graph.write(folder / "graph.json"), lender and lender.write(folder / "lender.json"), **options)


def paths_of(works, *around):
    return [(*around, *work.path) for work in works]


def assert_never_wrong(result, replay, works):
    """Each event has its true path, or else an ancestor of it and does not count as borrowed."""
    for path, source, work in zip(result.paths[replay], result.sources[replay], works, strict=True):
        assert path == (work.path if source == "borrowed" else work.path[: len(path)]), (work, path, source)
