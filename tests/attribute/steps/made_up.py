"""A made-up program that launches one kernel after another, so that every time is known. Times are in microseconds."""

import contextlib

import graphlabel
from tests.support import cpu, gpu, launch, write_trace

GEMM, ATTENTION, NORM, GELU = "sm90_xmma_gemm_bf16", "flash_fwd_kernel", "rms_norm_kernel", "gelu_kernel"
EMBEDDING, ARGMAX, ADAM = "embedding_kernel", "argmax_kernel", "fused_adam_kernel"
LAYER = [NORM, GEMM, ATTENTION, GEMM, NORM, GEMM, GELU, GEMM]


class Program:
    """A kernel begins 2 µs after its launch, and the next is launched as it ends. So it adds 2 µs and its own time."""

    def __init__(self):
        self.events, self.now, self._launches, self._steps = [], 1000, 0, 0

    def run(self, *names, time=8, grid=1, lost=False):
        for name in names:
            self._launches += 1
            self.events.append(launch(self._launches, self.now, dur=1))
            if not lost:
                self.events.append(gpu(name, self._launches, self.now + 2, time, args={"grid": [grid, 1, 1]}))
            self.now += 2 + time

    def replay(self, names, graph_id=0, lost=False, time=8, grid=1, launch_time=1):
        self._launches += 1
        self.events.append(launch(self._launches, self.now, "cudaGraphLaunch", dur=launch_time))
        self.now += launch_time - 1
        for node, name in enumerate(names):
            ids = {"graph id": graph_id, "graph node id": graph_id << 32 | node} if graph_id else {}
            if not lost:
                self.events.append(gpu(name, self._launches, self.now + 2, time, args={"grid": [grid, 1, 1], **ids}))
            self.now += 2 + time

    def call(self, name, time=0):
        self._launches += 1
        self.events.append(launch(self._launches, self.now, name, time))
        self.now += time

    def spend(self, time, name=None, cat="user_annotation", **place):
        self.events += [cpu(name, self.now, time, cat, **place)] if name else []
        self.now += time

    def load_module(self, time):
        self.spend(time, "Runtime Triggered Module Loading", "overhead", pid=-1, tid=0)

    @contextlib.contextmanager
    def range(self, name, cat="user_annotation"):
        start = self.now
        yield
        self.events += [cpu(name, start, self.now - start - 0.5, cat)] if name else []

    def step(self, marked=True):
        self._steps += 1
        return self.range(marked and f"ProfilerStep#{self._steps - 1}")

    def summary(self, folder, **options):
        return graphlabel.summarize(write_trace(folder / "t.json", self.events), **options)


def model(layers):
    """It takes 80 µs for each layer, and 30 more."""
    return [EMBEDDING, *LAYER * layers, GEMM, ARGMAX]


def text_of(summary):
    return " ".join(str(summary).split())
