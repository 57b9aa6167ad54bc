"""Small programs that each have one bottleneck, with their mended twins. Run it on the null device, with a folder.

Each program is a function that sets up and returns one step. It is given `mended`, and `work`, which keeps the GPU
busy for `GPU_MS`: eagerly, or by a replay. A mended step needs so little of the CPU that the GPU never waits.
"""

import gc
import logging
import sys
import time
from pathlib import Path

import torch
from torch.profiler import ProfilerAction, profile

STEPS, GPU_MS, SLOW_MS = 6, 30, 70
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


class Samples(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.zeros(4)


@program
def slow_loader(mended, work):
    batches = iter(torch.utils.data.DataLoader(Samples(0 if mended else SLOW_MS / 1000)))
    return lambda: (next(batches), work())


def tokenise(milliseconds):
    time.sleep(milliseconds / 1000)


@program
def slow_function(mended, work):
    return lambda: (tokenise(0 if mended else SLOW_MS), work())


def read_back(mended, work, read):
    """Its own code is short enough to run in the GPU's shadow, if nothing makes it wait."""
    loss = torch.zeros(8, device="cuda")
    return lambda: (tokenise(GPU_MS / 2), work(), mended or read(loss))


@program
def item(mended, work):
    return read_back(mended, work, lambda loss: loss[0].item())


@program
def to_cpu(mended, work):
    return read_back(mended, work, lambda loss: loss.cpu())


@program
def synchronize(mended, work):
    return read_back(mended, work, lambda loss: torch.cuda.synchronize())


@program
def empty_cache(mended, work):
    def step():
        tokenise(GPU_MS / 2)
        work()
        torch.empty(64 << 20, device="cuda")
        if not mended:
            torch.cuda.empty_cache()

    return step


@program
def garbage_collection(mended, work):
    gc.freeze()  # so that the time is that of these lists, and not of all that torch has imported
    cache = [[] for _ in range(3_000_000)]
    return lambda: (mended or gc.collect(), work(), cache)


class SlowDisk:
    def __init__(self, milliseconds):
        self.seconds = milliseconds / 1000

    def write(self, text):
        time.sleep(self.seconds)

    def flush(self):
        pass


@program
def slow_logging(mended, work):
    log = logging.Logger("training", logging.WARNING if mended else logging.INFO)
    log.addHandler(logging.StreamHandler(SlowDisk(SLOW_MS)))
    return lambda: (log.info("another step"), work())


@program
def checkpoints(mended, work):
    return lambda: (mended or torch.save({}, SlowDisk(2)), work())


@program
def pageable_copies(mended, work):
    batch = torch.ones(1 << 10 if mended else 1 << 24, pin_memory=mended)
    on_gpu = torch.empty_like(batch, device="cuda")
    return lambda: ([on_gpu.copy_(batch, non_blocking=mended) for _ in range(8)], work())


@program
def recompilation(mended, work):
    torch._dynamo.reset()
    calls, x = iter(range(100)), torch.ones(4, device="cuda")

    def slow_compiler(graph, inputs):
        time.sleep(SLOW_MS / 1000)
        return graph

    @torch.compile(backend=slow_compiler)
    def named(x, name):
        return x + len(name.strip("0123456789"))

    return lambda: (named(x, "step" if mended else f"step{next(calls)}"), work())


@program
def small_kernels(mended, work):
    x = torch.ones(4, device="cuda")

    def many():
        for _ in range(1500):
            x.add_(1)

    many = graphed(many) if mended else many
    return lambda: (many(), work(GPU_MS if mended else 1))


def graphed(function):
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def gpu_work(is_graphed):
    x = torch.ones(256, 256, device="cuda")

    def run(milliseconds):
        (x @ x).relu_()
        torch.cuda._sleep(milliseconds * 1_000_000)

    ways = {ms: graphed(lambda ms=ms: run(ms)) if is_graphed else lambda ms=ms: run(ms) for ms in (1, GPU_MS)}
    return lambda milliseconds=GPU_MS: ways[milliseconds]()


def record(step, path, with_stack):
    step()
    torch.cuda.synchronize()
    with profile(with_stack=with_stack, schedule=lambda _: ProfilerAction.RECORD) as profiler:
        for _ in range(STEPS):
            step()
            profiler.step()
        torch.cuda.synchronize()
    profiler.export_chrome_trace(str(path))


if __name__ == "__main__":
    gc.disable()
    for way in ("eager", "graphed"):
        work = gpu_work(way == "graphed")
        for name in sys.argv[2:] or PROGRAMS:
            for state in ("planted", "mended"):
                # Dynamo's ranges name its compilations, and its Python frames would be hundreds of thousands.
                path, with_stack = Path(sys.argv[1]) / f"{name}-{way}-{state}.json", name != "recompilation"
                record(PROGRAMS[name](state == "mended", work), path, with_stack)
