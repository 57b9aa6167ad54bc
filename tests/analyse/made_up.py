"""Small made-up traces whose right answers are known from how they were built. Times are in microseconds."""

import gzip
import json
from decimal import Decimal

from tests.support import cpu, gpu, graph, launch, write_map, write_trace

#: Text that some output format would act on.
HOSTILE = [
    "=cmd()",
    "[red]x[/red]",
    "a|b",
    "a/b",
    "a;b 7",
    "\x1b[31mred\x07",
    "two\nlines",
    '</script><img src=x onerror="window.ran=1">',
    "`tick` **bold** @someone",
    '"quoted",comma',
    "$title 100% 注意力",
]
#: How each of `HOSTILE` reads once its control characters are spelt out.
SPELT = [name.replace("\x1b", r"\x1b").replace("\x07", r"\x07").replace("\n", r"\n") for name in HOSTILE]


def replay(correlation, ts, events, dur=2, graph_id=2, **place):
    """`events` are `(node, name, start, duration)`."""
    ids = [{"graph id": graph_id, "graph node id": graph_id << 32 | node} for node, *_ in events]
    kernels = [gpu(e[1], correlation, e[2], e[3], args=args, **place) for e, args in zip(events, ids, strict=True)]
    return [launch(correlation, ts, "cudaGraphLaunch", dur), *kernels]


def paper(folder):
    """Three steps of one graph, in which `left` runs beside a collective. The last replay lost its collective.

    step  launch       in         left       comm       out        eager
    1     1000 for 5   1010-1020  1022-1042  1021-1051  1055-1059  opt 1120-1130
    2     1600 for 7   1620-1632  1632-1672  1634-1654  1675-1678  opt 1720-1726
    3     2100 for 3   2110-2120  2120-2130  (lost)     2131-2133  an unlabelled memset 2210-2211
    """
    nccl = "ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*)"
    nodes = [
        ("gemm", "layer/in", {"op": "aten::mm", "source": "model.py:1"}),
        ("gemm", "layer/left", {"op": "aten::mm", "source": "model.py:2"}),
        (nccl, "comm", {"deps": [0]}),
        ("add", "layer/out", {"deps": [1, 2], "phase": "backward", "op": "aten::add", "source": "model.py:2"}),
    ]
    events = [
        *(cpu(f"ProfilerStep#{n}", ts, 490) for n, ts in ((1, 990), (2, 1500), (3, 2000))),
        *(cpu("run", ts - 5, 20) for ts in (1000, 1600, 2100)),
        *replay(1, 1000, [(0, "gemm", 1010, 10), (1, "gemm", 1022, 20), (2, nccl, 1021, 30), (3, "add", 1055, 4)], 5),
        *replay(3, 1600, [(0, "gemm", 1620, 12), (1, "gemm", 1632, 40), (2, nccl, 1634, 20), (3, "add", 1675, 3)], 7),
        *replay(5, 2100, [(0, "gemm", 2110, 10), (1, "gemm", 2120, 10), (3, "add", 2131, 2)], 3),
        *(cpu("opt", 1100, 10), cpu("aten::add", 1101, 5, "cpu_op"), launch(2, 1102), gpu("add", 2, 1120, 10)),
        *(cpu("opt", 1700, 10), cpu("aten::add", 1701, 5, "cpu_op"), launch(4, 1702), gpu("add", 4, 1720, 6)),
        *(launch(6, 2200, "cudaMemsetAsync"), gpu("Memset (Device)", 6, 2210, 1, "gpu_memset")),
    ]
    labels = write_map(folder / "paper.labels", graph("g", nodes, exec_ids=[2]))
    return write_trace(folder / "paper.json", events), labels


def eager(path, steps, profiler_steps=True, **header):
    """Each step is a list of `(label path, duration)` or `(label path, duration, kernel)`, run one after another."""
    events, now = [], 1000
    for number, step in enumerate(steps):
        began = now
        for labels, duration, *name in step:
            labels = labels.split("/") if isinstance(labels, str) else labels
            events += [cpu(label, now + 1 + depth / 10, 8 - depth / 5) for depth, label in enumerate(labels)]
            events += [
                launch(len(events) + 1, now + 4),
                gpu(name[0] if name else "k", len(events) + 1, now + 9, duration),
            ]
            now += int(duration) + 10
        if profiler_steps:
            events.append(cpu(f"ProfilerStep#{number}", began, now - began - 0.5))
    return write_trace(path, events, **header)


def engine(path, steps, **header):
    """vLLM's steps, each `(prompts, decodes, [durations of its kernels])`. Each is followed by 10 µs of idle time."""
    events, now = [], 1000
    for prompts, decodes, durations in steps:
        name = f"execute_context_{prompts}({100 * prompts})_generation_{decodes}({decodes})"
        events.append(cpu(name, now - 9, 8))
        began = now - 8
        for number, duration in enumerate(durations):
            correlation = len(events) + 1
            events += [
                launch(correlation, began + number / 10, dur=0.05),
                gpu(f"k{number}", correlation, now, duration),
            ]
            now += duration
        now += 10
    return write_trace(path, events, **header)


def load_exactly(path):
    with gzip.open(path, "rt", errors="replace") as file:
        return json.load(file, parse_float=Decimal, strict=False)


def load_for_editing(path):
    """Times stay exact as strings, which the profiler's own files have too."""
    with gzip.open(path, "rt", errors="replace") as file:
        return json.load(file, parse_float=str, strict=False)
