"""Made-up models as kernel sequences. A kernel of layer N lasts N + 1 µs, so a block's time shows its layer."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from tests.support import cpu, gpu, launch, rows_by_path, write_trace
from trace_tools.api import summarize

LAYER = ["rms_norm", "qkv_gemm", "rotary", "flash_fwd", "out_gemm", "add_rms_norm", "up_gemm", "silu", "down_gemm"]


class Kernel(NamedTuple):
    name: str
    us: float = 1
    stream: int = 7
    grid: int = 1


def layers(names, count, first=0):
    return [Kernel(name, number + 1) for number in range(first, first + count) for name in names]


def model(names=LAYER, count=6):
    return [Kernel("embedding"), *layers(names, count), Kernel("rms_norm"), Kernel("head_gemm"), Kernel("argmax")]


def eager(kernels):
    return [[kernel] for kernel in kernels]


def write(path, steps, marker="ProfilerStep#{}"):
    """A step is a list of launches, and a launch a list of kernels: several are a replay. A string opens a range."""
    events, now, correlations = [], 1000, itertools.count(1)
    for number, launches in enumerate(steps):
        began, opened = now, None
        for kernels in [*launches, ""]:
            if isinstance(kernels, str):
                events += [cpu(opened[0], opened[1], now - opened[1] - 1)] if opened else []
                opened = (kernels, now + 1) if kernels else None
                continue
            correlation = next(correlations)
            events.append(launch(correlation, now + 2, "cudaGraphLaunch" if len(kernels) > 1 else "cudaLaunchKernel"))
            now += 6
            for name, us, stream, grid in kernels:
                events.append(gpu(name, correlation, now, us, stream=stream, args={"grid": [grid, 1, 1]}))
                now += us + 1
        if marker:
            events.append(cpu(marker.format(number) if isinstance(marker, str) else marker[number], began, now - began))
        now += 2
    return write_trace(path, events)


def blocks(path, **options):
    """For each pattern, under its path's start: the rows of its blocks in order, each with the parts below it."""
    rows = rows_by_path(summarize(path, repeats=True, **options))
    found = defaultdict(dict)
    for parts, row in rows.items():
        if parts and parts[-1].startswith("(block "):
            letter, number = parts[-1][7:-1].split(".")
            below = sorted(other[-1] for other in rows if other[:-1] == parts)
            found["/".join((*parts[:-1], letter))][int(number)] = row | {"positions": below}
    return {name: [by_number[n] for n in range(len(by_number))] for name, by_number in found.items()}


def layer_of_each(rows):
    """The layer that each block's kernels are of, on average."""
    return [row["time_ns"] / row["events"] / 1000 - 1 for row in rows]
