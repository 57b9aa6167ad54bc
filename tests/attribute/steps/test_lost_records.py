"""Launches without GPU events, and different runs in one folder."""

import pytest

import graphlabel
from tests.attribute.steps.made_up import GEMM, LAYER, Program, model
from tests.support import cpu, gpu, launch, warning_counts, write_trace


def losing(is_lost, marked=True):
    """Eight steps of 19 kernels and 190 µs."""
    program = Program()
    for step in range(8):
        with program.step(marked):
            for number, name in enumerate(model(2)):
                program.run(name, lost=is_lost(step, number))
    return program


@pytest.mark.parametrize(
    ("is_lost", "launches", "whole", "timed"),
    [
        (lambda step, kernel: (step, kernel) == (3, 7), 1, 7, 6),
        (lambda step, kernel: (step, kernel) == (3, 0), 1, 7, 5),
        (lambda step, kernel: step == 3, 19, 7, 5),
        (lambda step, kernel: (step, kernel) >= (5, 9), 48, 5, 5),
        (lambda step, kernel: (step, kernel) < (0, 3), 3, 7, 6),
    ],
    ids=["one", "the first of a step", "a whole step", "all from the middle on", "the first three"],
)
def test_a_step_that_lost_records_is_in_no_figure(tmp_path, is_lost, launches, whole, timed):
    summary = losing(is_lost).summary(tmp_path, per_step=True)
    steps = summary.steps
    assert warning_counts(summary) == {"lost_events": launches}
    assert (steps.count, steps.elapsed.count, steps.time_ns) == (whole, timed, whole * 152_000)
    assert steps.elapsed.min_ns == steps.elapsed.max_ns == 190_000
    unmarked = losing(is_lost, marked=False).summary(tmp_path)
    assert unmarked.steps.elapsed.min_ns == unmarked.steps.elapsed.max_ns == 190_000
    assert warning_counts(unmarked) == {"lost_events": launches}


def test_a_lost_replay_where_replays_are_the_steps(tmp_path):
    program = Program()
    for number in range(8):
        program.replay(LAYER, lost=number == 3)
    summary = program.summary(tmp_path)
    assert warning_counts(summary)["lost_events"] == 1
    assert (summary.steps.unit, summary.steps.elapsed.count, summary.steps.elapsed.max_ns) == ("replay", 5, 80_000)


def test_what_has_no_events_and_is_no_loss(tmp_path):
    program = losing(lambda step, kernel: False)
    for call in ("cudaMemsetAsync", "cudaMemcpyAsync", "cudaLaunchHostFunc", "cudaStreamBeginCapture"):
        program.call(call, 1)
    program.run(GEMM, lost=True)
    program.call("cudaStreamEndCapture", 1)
    program.call("cudaDeviceSynchronize", 1)
    program.events.append(cpu("cuLaunchKernel", 1000.2, 0.5, "cuda_driver", args={"correlation": 9999}))
    assert warning_counts(program.summary(tmp_path)) == {}


@pytest.mark.parametrize(("synchronises", "expected"), [(False, {}), (True, {"lost_events": 5})])
def test_launches_that_were_still_queued_are_no_alarm(tmp_path, synchronises, expected):
    """The CPU is far ahead, and the profiler stops after 25 of 30 kernels."""
    events = [cpu(f"ProfilerStep#{n}", 1000 + 100 * n, 99) for n in range(3)]
    events += [launch(n + 1, 1001 + 10 * n) for n in range(30)]
    events += [gpu(GEMM, n + 1, 1005 + 500 * n, 500) for n in range(25)]
    events += [launch(99, 1400, "cudaDeviceSynchronize", 15_000)] * synchronises
    summary = graphlabel.summarize(write_trace(tmp_path / "t.json", events))
    assert warning_counts(summary) == expected and (summary.steps.count, summary.steps.time_ns) == (2, 10_000_000)


def run(folder, name, start, pid, time=8, replays=False, **header):
    program = Program()
    program.now = start
    for _ in range(4):
        with program.step():
            program.replay(model(2)) if replays else program.run(*model(2), time=time)
    events = [event | {"pid": pid} if event["cat"] != "kernel" else event for event in program.events]
    write_trace(folder / name, events, **header)


@pytest.mark.parametrize("header", [{}, {"distributedInfo": {"rank": 0}}], ids=["no rank", "rank 0"])
@pytest.mark.parametrize("later", [{"pid": 2, "time": 18}, {"pid": 2, "replays": True}, {"pid": 1, "replays": True}])
def test_different_runs_are_not_averaged(tmp_path, header, later):
    run(tmp_path, "a.json", 1000, pid=1, time=9, **header)
    run(tmp_path, "b.json", 9_000_000, **later, **header)
    summary = graphlabel.summarize(tmp_path, jobs=1)
    (warning,) = [warning for warning in summary.warnings if warning.code == "other_run"]
    assert "graphlabel diff" in warning.message and "a.json" in warning.message
    assert summary.steps.elapsed == graphlabel.summarize(tmp_path / "b.json").steps.elapsed


def test_ranks_whose_clocks_differ_are_one_run(tmp_path):
    run(tmp_path, "a.json", 1000, pid=1, distributedInfo={"rank": 0})
    run(tmp_path, "b.json", 9_000_000, pid=2, time=18, distributedInfo={"rank": 1})
    assert len(graphlabel.summarize(tmp_path, jobs=1).ranks.files) == 2


def test_a_replay_without_events_in_every_step_may_be_an_empty_graph(tmp_path):
    program = Program()
    for _ in range(5):
        with program.step():
            program.replay([])
            program.replay(LAYER)
    summary = program.summary(tmp_path)
    assert (warning_counts(summary)["lost_events"], summary.steps.count) == (5, 5)
