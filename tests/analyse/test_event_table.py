"""Wall time and phases, on traces whose right answers are worked out by hand or by a plain reference."""

import os
import random
from collections import defaultdict
from fractions import Fraction

import pytest

import graphlabel
from tests.support import cpu, gpu, graph, launch, rows_by_path, shared, write_map, write_trace

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32(ncclDevComm*)"


def trace_of(path, work):
    """`work` has `(name, stream, start, duration)`."""
    events = []
    for number, (name, stream, start, duration) in enumerate(work, 1):
        category = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
        events += [launch(number, number), gpu(name, number, 1000 + start, duration, category, stream)]
    return write_trace(path, events)


def test_wall_time_of_the_worked_example(tmp_path):
    work = [("A", 1, 0, 4), ("B", 1, 2, 4), ("C", 2, 4, 4), (ALL_REDUCE, 3, 4, 6), ("Memcpy HtoD", 4, 9, 3)]
    events = graphlabel.events(trace_of(tmp_path / "t.json", work))
    assert dict(zip(events.name, events.wall_ns, strict=True)) == {
        "A": 4000,
        "B": 1000,
        "C": 3000,
        ALL_REDUCE: 2000,
        "Memcpy HtoD": 2000,
    }


def wall_by_the_microsecond(work):
    wall = defaultdict(Fraction)
    for moment in range(max(start + duration for _, _, start, duration in work)):
        running = sorted((event for event in work if 0 <= moment - event[2] < event[3]), key=lambda event: event[2])
        oldest = {stream: name for name, stream, *_ in reversed(running)}.values()
        for prefix in ("k", "nccl", "Memcpy"):
            if sharing := [name for name in oldest if name.startswith(prefix)]:
                for name in sharing:
                    wall[name] += Fraction(1000, len(sharing))
                break
    return wall


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 20))))
def test_wall_time_agrees_with_a_plain_reference(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("trace_tools.util.arrays.WINDOW", 8)
    rng = random.Random(seed)
    names = ("k{}", "k{}", "ncclDevKernel_AllReduce_{}", "Memcpy HtoD {}")
    starts = rng.sample(range(rng.choice([40, 150, 600])), 30)
    work = [(rng.choice(names).format(at), rng.randrange(4), at, rng.randrange(1, 20)) for at in starts]
    trace = trace_of(tmp_path / "t.json", work)
    events, expected = graphlabel.events(trace), wall_by_the_microsecond(work)
    assert [name for name, ns in zip(events.name, events.wall_ns, strict=True) if abs(ns - expected[name]) > 1] == []
    whole = graphlabel.summarize(trace).labels[0]
    assert whole.wall_ns == whole.busy_ns == sum(expected.values())


def op(name, ts, dur, number=None, tid=1):
    numbered = {} if number is None else {"Sequence number": number, "Fwd thread id": 1 if "Backward" in name else 0}
    return cpu(name, ts, dur, "cpu_op", tid, args=numbered)


def ran(name, at, tid=1):
    return [launch(at, at, tid=tid), gpu(name, at, 1000 + at, 1)]


def node(name, ts, dur, number):
    return [
        op(f"autograd::engine::evaluate_function: {name}", ts, dur, number, 2),
        op(name, ts + 1, dur - 2, number, 2),
    ]


def phases(path, events, **options):
    table = graphlabel.events(write_trace(path, events), **options)
    return dict(zip(table.name, table.phase, strict=True))


def test_each_phase_of_a_training_step(tmp_path):
    events = [
        *(op("aten::copy_", 1, 8), *ran("batch", 2)),
        *(op("aten::mm", 10, 8, 5), *ran("first", 12)),
        *node("MmBackward0", 100, 50, 5),
        *(op("aten::mm", 110, 8, 0, tid=2), *ran("again", 112, tid=2)),
        *(op("aten::mm", 130, 8, tid=2), *ran("gradient", 132, tid=2)),
        *(op("aten::mul_", 200, 8), *ran("clip", 202)),
        *(cpu("Optimizer.step#SGD.step", 300, 20), op("aten::add_", 301, 8), *ran("update", 302)),
    ]
    expected = {"first": "forward", "again": "recompute", "gradient": "backward", "update": "optimizer"}
    assert phases(tmp_path / "t.json", events) == expected | {"batch": "unknown", "clip": "unknown"}
    assert phases(tmp_path / "t.json", events, hide="Optimizer*")["update"] == "optimizer"


def test_a_frozen_module_is_forward_but_a_label_of_the_users_proves_nothing(tmp_path):
    events = [
        *(cpu("graphlabel: encoder {'class': 'Linear'}", 1, 20), op("aten::mm", 2, 8), *ran("frozen", 3)),
        *(op("aten::mm", 30, 8, 5), *node("MmBackward0", 100, 50, 5)),
        *(cpu("graphlabel: clip", 200, 20), op("aten::mul_", 201, 8), *ran("clip", 202)),
    ]
    assert phases(tmp_path / "t.json", events) == {"frozen": "forward", "clip": "unknown"}


def test_a_backward_pass_that_builds_a_graph_recomputes_nothing(tmp_path):
    events = [op("aten::mm", 10, 8, 5), *node("MmBackward0", 100, 50, 5), op("aten::mm", 110, 8, 0, tid=2)]
    assert phases(tmp_path / "t.json", [*events, *ran("gradient", 112, tid=2)]) == {"gradient": "backward"}


def test_without_a_backward_pass_only_a_trace_with_ops_is_forward(tmp_path):
    assert phases(tmp_path / "t.json", [op("aten::mm", 10, 8), *ran("k", 12)]) == {"k": "forward"}
    assert phases(tmp_path / "t.json", ran("k", 12)) == {"k": "unknown"}


def test_phases_inside_a_graph(tmp_path):
    nodes = [("f", "net"), ("b", "net", {"phase": "backward"}), ("clip", ""), ("u", "Optimizer.step#SGD.step")]
    kernels = [gpu(name, 1, 100 + 5 * n, 1) for n, (name, *_) in enumerate(nodes)]
    events = [launch(1, 1, "cudaGraphLaunch"), *kernels]
    labels = write_map(tmp_path / "labels.json", graph("g", nodes))
    expected = {"f": "forward", "b": "backward", "clip": "unknown", "u": "optimizer"}
    assert phases(tmp_path / "t.json", events, labels=labels) == expected
    assert set(phases(tmp_path / "t.json", events).values()) == {"unknown"}


def test_gradients_that_add_up_in_a_trace_without_ops_are_not_forward():
    events = graphlabel.events(shared("cases/misleading/cuda_only_backward.json.gz"))
    adds = events[events.name.str.contains("CUDAFunctor_add") & (events.path == "")]
    assert len(adds) == 76 and set(adds.phase) <= {"backward", "unknown"}


def test_a_category_has_one_share_in_every_view():
    trace = shared("traces/kineto_2021_06.json.gz")
    first_screen = {row.name: row.time_ns for row in graphlabel.summarize(trace, auto=True).categories}
    rows = rows_by_path(graphlabel.summarize(trace, by="category", depth=1))
    assert first_screen == {path[0]: row["time_ns"] for path, row in rows.items() if path}
    assert first_screen["gemm"] < 0.01 * first_screen["convolution"]
