"""The ranges around a launch, forward and backward."""

import random

import pytest

import graphlabel
from tests.attribute.seeds import seeds
from tests.support import cpu, gpu, launch, rows_by_path, shared, write_trace
from trace_tools.attribute.load import Labelling, load
from trace_tools.model import markers

AUTOGRAD = 2


@pytest.fixture
def paths(tmp_path):
    """The path of a kernel launched at each `(time, thread)`, with `<` after one that is backward."""

    def run(events, launches, **options):
        for number, (time, tid) in enumerate(launches, 1):
            events = [*events, launch(number, time, dur=0.5, tid=tid), gpu("k", number, 5000 + number, 0.5)]
        with load(write_trace(tmp_path / "t.json", events), Labelling.of(**options)) as (_, labelled):
            names = ("/".join(labelled.paths.parts[path]) for path in labelled.path)
            return [name + "<" * backward for name, backward in zip(names, labelled.backward.tolist(), strict=True)]

    return run


def op(name, ts, dur, number=None, tid=1):
    args = {} if number is None else {"Sequence number": number, "Fwd thread id": 0}
    return cpu(name, ts, dur, "cpu_op", tid, args=args)


def node(name, ts, dur, number=None, tid=AUTOGRAD, forward_thread=1):
    """An autograd node as the profiler shows it. Its own function ends 3 µs before the engine is done with it."""
    args = {} if number is None else {"Sequence number": number, "Fwd thread id": forward_thread}
    outer = cpu(f"autograd::engine::evaluate_function: {name}", ts, dur, "cpu_op", tid, args=args)
    return [outer, cpu(name, ts + 0.1, dur - 3, "cpu_op", tid, args=args)]


def test_any_ranges_give_the_path_of_those_that_hold_the_launch(paths):
    for seed in seeds(40):
        rng = random.Random(seed)
        starts = rng.sample(range(1000, 1100), 12)
        ranges = sorted((start, rng.randint(1, 60), rng.randint(1, 2), f"r{start}") for start in starts)
        launches = [(rng.randrange(995, 1160) + 0.1, rng.randint(1, 2)) for _ in range(30)]
        expected = [
            "/".join(name for start, dur, on, name in ranges if on == tid and start <= time < start + dur)
            for time, tid in launches
        ]
        events = [cpu(name, start, dur, tid=tid) for start, dur, tid, name in ranges]
        assert paths(rng.sample(events, len(events)), launches) == expected


def test_steps_and_markers_are_no_labels_and_modules_only_on_request(paths):
    name = 'é "q" \\ 100%?/x'
    events = [
        cpu("ProfilerStep#3", 1000, 100),
        cpu(markers.label_marker(name, {"a": "?"}), 1001, 90, "cpu_op"),
        cpu("nn.Module: Linear_0", 1002, 80, "python_function"),
        cpu("graphlabel.replay:k", 1003, 70, "cpu_op"),
        cpu("## inner ##", 1004, 60),
    ]
    assert paths(events, [(1010, 1)]) == [f"{name}/## inner ##"]
    assert paths(events, [(1010, 1)], modules=True, hide="## *") == [f"{name}/Linear_0"]


FORWARD = [
    cpu("step", 1000, 500),
    cpu("a", 1010, 20),
    op("aten::mm", 1011, 5, 7),
    op("aten::item", 1020, 2, 8),  # shows the next number, but makes no node
    cpu("b", 1040, 20),
    op("aten::relu", 1041, 5, 8),
    cpu("call", 1100, 300),
]


@pytest.mark.parametrize("tid", [1, AUTOGRAD])
def test_backward_kernels_go_to_their_forward_code(paths, tid):
    events = [
        *FORWARD,
        *node("ReluBackward0", 1110, 20, 8, tid),
        op("aten::add_", 1128, 1.5, tid=tid),
        *node("MmBackward0", 1140, 20, 7, tid),
        cpu("custom", 1150, 5, tid=tid),
        *node("torch::autograd::AccumulateGrad", 1170, 20, None, tid),
        cpu("nccl:all_reduce", 1187.5, 2, tid=tid),
        *node("SumBackward0", 1200, 20, 3, tid),
    ]
    launches = [(time, tid) for time in (1115, 1128.2, 1145, 1151, 1158, 1175, 1188, 1205)]
    call = "step/call<"
    expected = ["step/b<", call, "step/a<", "step/a/custom<", "step/a<", call, "step/call/nccl:all_reduce<", call]
    assert paths(events, launches) == expected
    assert paths(events, launches, backward="launch") == [call] * 8


def test_what_a_forward_op_opens_is_not_around_it(paths):
    function = [cpu("around", 1000, 100), op("Custom", 1010, 80, 7), cpu("inside", 1020, 60)]
    backward = node("CustomBackward", 1140, 20, 7)
    assert paths(function + backward, [(1145, AUTOGRAD)]) == ["around<"]
    inner_pass = [op("aten::sin", 1021, 2, 8), *node("SinBackward0", 1030, 40, 8, tid=1)]
    assert paths(function + inner_pass + backward, [(1040, 1), (1145, AUTOGRAD)]) == ["around/inside<", "around<"]


def test_final_callbacks_on_the_autograd_thread(paths):
    assert paths([*FORWARD, *node("MmBackward0", 1140, 20, 7)], [(1300, AUTOGRAD)]) == ["step/call<"]


def test_equal_sequence_numbers_on_another_thread_do_not_mislead(paths):
    other = [cpu("other", 1050, 20, tid=3), op("aten::sin", 1051, 5, 7, tid=3)]
    backward = node("MmBackward0", 1140, 20, 7)
    assert paths([*FORWARD, *other, *backward], [(1145, AUTOGRAD)]) == ["step/a<"]
    assert paths([*other, *backward], [(1145, AUTOGRAD)]) != ["other<"]
    twin = [cpu("other", 1050, 20, tid=3), op("aten::mm", 1051, 5, 7, tid=3)]
    assert paths([*FORWARD, *twin, *backward], [(1145, AUTOGRAD)]) == ["step/call<"]


def test_recomputation_goes_where_the_code_first_ran(paths):
    recomputed = [
        *node("ReluBackward0", 1110, 60, 8),
        cpu("a", 1112, 10, tid=AUTOGRAD),
        op("aten::mm", 1113, 5, 0, AUTOGRAD),
        op("aten::mul", 1125, 5, 1, AUTOGRAD),
        cpu("b", 1135, 10, tid=AUTOGRAD),
        op("aten::relu", 1136, 5, 2, AUTOGRAD),
    ]
    launches = [(time, AUTOGRAD) for time in (1114, 1126, 1137, 1150)]
    assert paths(FORWARD + recomputed, launches) == ["step/a<", "step<", "step/b<", "step/b<"]


def test_a_reentrant_checkpoint_s_inner_nodes(paths):
    events = [
        cpu("step", 1000, 500),
        op("CheckpointFunction", 1005, 50, 0),
        cpu("a", 1010, 20),
        cpu("call", 1100, 300),
        *node("CheckpointFunctionBackward", 1110, 100, 0),
        cpu("a", 1112, 10, tid=AUTOGRAD),
        op("aten::mm", 1113, 5, 0, AUTOGRAD),
        *node("MmBackward0", 1140, 20, 0, forward_thread=2),
        *node("torch::autograd::AccumulateGrad", 1170, 20),
    ]
    launches = [(time, AUTOGRAD) for time in (1114, 1145, 1175)]
    assert paths(events, launches) == ["step/a<", "step/a<", "step/call<"]


def test_a_real_eager_step_puts_each_linear_s_backward_under_it():
    rows = rows_by_path(graphlabel.summarize(shared("traces/leimao_manual_eager.json.gz"), modules=True))
    linears = [row for path, row in rows.items() if path and path[-1].startswith("Linear_")]
    assert len(linears) == 4
    assert all(0 < row["backward_ns"] < row["time_ns"] for row in linears)
    assert (
        rows["## backward_pass ##",]["events"] == 7
    )  # only the gradient of the loss, filled with 1, in each of 7 steps


WAITING = [cpu("backward", 1100, 300), *node("MmBackward0", 1140, 20, 7)]


@pytest.mark.parametrize(
    "more",
    [
        [],
        [cpu("load", 900, 50, tid=3)],
        [cpu("load", 1000, 500, tid=3), launch(900, 1150, "cudaMemcpyAsync", tid=3)],
        [cpu("gloo:recv", 1000, 500, tid=3), cpu("ProfilerStep#1", 1000, 500)],
        [cpu("gloo:recv", 1000, 500, tid=3), op("aten::sin", 1500, 5, 20)],
        node("MeanBackward0", 1110, 20, 8, tid=1),
        [*node("AddBackward0", 1140, 20, 5, tid=3), cpu("nccl:all_reduce", 1142, 10, tid=3)],
    ],
    ids=["alone", "a range earlier", "a busy loader", "steps", "a later forward", "CPU nodes", "a second device"],
)
def test_a_backward_whose_forward_is_not_in_the_trace_gets_the_ranges_of_the_waiting_thread(paths, more):
    assert paths(WAITING + more, [(1145, AUTOGRAD)]) == ["backward<"]


def test_two_threads_that_may_both_be_waiting_prove_nothing(paths):
    assert paths([*WAITING, cpu("other", 1100, 300, tid=3)], [(1145, AUTOGRAD)]) == ["<"]


def test_a_thread_that_runs_its_own_backward_keeps_its_own_ranges(paths):
    events = [cpu("backward", 1100, 300), *node("MmBackward0", 1140, 20, 7, tid=1), cpu("load", 1000, 500, tid=3)]
    assert paths(events, [(1145, 1)]) == ["backward<"]


def test_torch_s_own_ranges_are_no_labels(paths):
    names = ["step", "## Call CompiledFxGraph f7zr ##", "CUDAGraphNode.record (dynamo_timed)", "mlp"]
    assert paths([cpu(name, 1000 + n, 100 - 2 * n) for n, name in enumerate(names)], [(1010, 1)]) == ["step/mlp"]
