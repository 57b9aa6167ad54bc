"""The op call behind each event is the same from an eager run, from a reference trace, and from a label map."""

import pytest

import graphlabel
from tests.support import cpu, gpu, graph, launch, write_map, write_trace
from trace_tools.analyse.events import event_table
from trace_tools.attribute.load import Labelling, load
from trace_tools.attribute.op_calls import declared_work, op_calls
from trace_tools.model import markers
from trace_tools.model.labelmap import Argument
from trace_tools.model.op_info import dtype_name, is_bookkeeping, is_users_code

ADDMM = {
    "Input Dims": [[2], [8, 4], [4, 2], [], []],
    "Input type": ["c10::BFloat16"] * 3 + ["Scalar", ""],
    "Input Strides": [[1], [4, 1], [1, 4], [], []],
    "Concrete Inputs": ["", "", "", "0.5", ""],
}
CAT = {"Input Dims": [[[2], [3]], []], "Input type": ["TensorList", "Scalar"], "Concrete Inputs": ["", "0"]}
KERNELS = ["gemm", "reduce", "gemm", "reduce", "cat"]
#: For each kernel: its ops from the outside in, each with the number of its call.
STEP = [[("aten::linear", 0), ("aten::addmm", 1)]] * 2 + [[("aten::linear", 2), ("aten::addmm", 3)]] * 2
STEP += [[("aten::cat", 4)]]
TWO_STEPS = STEP + [[(op, number + 5) for op, number in nest] for nest in STEP]


def eager(at=1000):
    events = [cpu("model", at - 10, 300), cpu("aten::cat", at + 200, 20, "cpu_op", args=CAT)]
    for start in (at, at + 100):
        events += [cpu("aten::linear", start, 50, "cpu_op"), cpu("aten::t", start + 1, 1, "cpu_op")]
        events.append(cpu("aten::addmm", start + 5, 40, "cpu_op", args=ADDMM))
    for offset, name in zip((10, 20, 110, 120, 210), KERNELS, strict=True):
        events += [launch(at + offset, at + offset), gpu(name, at + offset, at + offset + 5, 2)]
    return events


def replays(names=KERNELS, count=2):
    events = []
    for at in range(5000, 5000 + 1000 * count, 1000):
        events += [cpu("vllm::wrapper", at - 5, 20, "cpu_op"), launch(at, at, "cudaGraphLaunch")]
        events += [gpu(name, at, at + 10 + 3 * n, 2) for n, name in enumerate(names)]
    return events


def ops_of(labelled):
    return op_calls(labelled, event_table(labelled).op_of_launch)


def nests(trace, labels=None, find=ops_of, describe=lambda call: call.op):
    with load(trace, Labelling.of(labels)) as (_, labelled):
        tree = find(labelled)
    numbers, found = {}, []
    for row in tree.of_event.tolist():
        rows = []
        while row >= 0:
            rows.insert(0, row)
            row = int(tree.parent[row])
        described = (describe(tree.descriptions[tree.description[row]]) for row in rows)
        found.append(list(zip(described, (numbers.setdefault(row, len(numbers)) for row in rows), strict=True)))
    return found


def test_eager_calls_and_their_arguments(tmp_path):
    trace = write_trace(tmp_path / "eager.json", eager() + eager(2000))
    assert nests(trace) == TWO_STEPS
    first, *_, last = nests(trace, describe=lambda call: call.inputs)
    bias, left, right = (Argument(d, s, "bfloat16") for d, s in [((2,), (1,)), ((8, 4), (4, 1)), ((4, 2), (1, 4))])
    assert [inputs for inputs, _ in first] == [(), (bias, left, right, Argument(value="0.5"), Argument())]
    assert last[0][0] == (Argument(tensors=(Argument((2,)), Argument((3,)))), Argument(value="0"))


@pytest.mark.parametrize("ending", ["json", "pftrace"])
def test_borrowed_calls_count_once_per_replay_and_survive_annotate(tmp_path, ending):
    lender, trace = write_trace(tmp_path / "eager.json", eager()), write_trace(tmp_path / "graph.json", replays())
    assert nests(trace, lender) == TWO_STEPS
    graphlabel.annotate(trace, copy := tmp_path / f"copy.{ending}", labels=lender)
    twice = write_trace(tmp_path / "twice.json", eager() + eager(2000))
    assert nests(copy, describe=lambda call: call) == nests(twice, describe=lambda call: call)


def test_equal_kernels_on_parallel_branches_are_still_two_calls(tmp_path):
    lender = [event for event in eager() if event["name"] != "reduce"]
    [event for event in lender if event["name"] == "gemm"][1]["args"]["stream"] = 8
    trace = write_trace(tmp_path / "graph.json", replays(["gemm", "gemm", "cat"], 1))
    assert nests(trace, write_trace(tmp_path / "eager.json", lender)) == STEP[::2]


def test_the_calls_of_a_label_map(tmp_path):
    calls = [{"op": "aten::linear"}, {"op": "aten::addmm", "parent": 0}, {"op": "aten::linear"}]
    calls += [{"op": "aten::addmm", "parent": 2}, {"op": "aten::cat"}]
    nodes = [(name, "model", {"call": call}) for name, call in zip(KERNELS, (1, 1, 3, 3, 4), strict=True)]
    labels = write_map(tmp_path / "map.json", graph("g", nodes, calls=calls))
    assert nests(write_trace(tmp_path / "graph.json", replays()), labels) == TWO_STEPS


def test_declared_work_from_every_source(tmp_path):
    marker = markers.label_marker("custom", {markers.WORK_KEY: [64, None]})
    lender = write_trace(tmp_path / "eager.json", [*eager(), cpu(marker, 999, 60, "cpu_op")])
    captured = graph("g", [(name, "custom/inner" if n < 2 else "") for n, name in enumerate(KERNELS)])
    captured["scopes"][0]["flops"] = 64
    trace, once = write_trace(tmp_path / "graph.json", replays()), [[((64, None), 0)]] * 2 + [[]] * 3
    assert nests(lender, find=declared_work, describe=tuple) == once
    for labels in (lender, write_map(tmp_path / "map.json", captured)):
        assert nests(trace, labels, declared_work, tuple) == once + [[((64, None), 1)]] * 2 + [[]] * 3


def test_declared_work_holds_backward_kernels_only_while_it_is_open(tmp_path):
    def events(duration):
        made = {"Sequence number": 7, "Fwd thread id": 0}
        return [
            cpu(markers.label_marker("custom", {markers.WORK_KEY: [None, 8]}), 1000, duration, "cpu_op"),
            cpu("aten::mm", 1001, 5, "cpu_op", args=made),
            cpu("MmBackward0", 1100, 20, "cpu_op", tid=2, args=made | {"Fwd thread id": 1}),
            launch(1, 1105, tid=2),
            gpu("k", 1, 1200, 5),
        ]

    found = [nests(write_trace(tmp_path / "t.json", events(n)), None, declared_work, tuple) for n in (50, 150)]
    assert found == [[[]], [[((None, 8), 0)]]]


def test_dtypes_are_spelt_as_torch_does():
    names = ["c10::BFloat16", "c10::Half", "float", "long int", "unsigned char", "c10::Float8_e4m3fn", "torch.int8"]
    spelt = ["bfloat16", "float16", "float32", "int64", "uint8", "float8_e4m3fn", "int8"]
    assert list(map(dtype_name, names)) == list(map(dtype_name, spelt)) == spelt


def test_whose_code_and_whose_ranges():
    assert [name for name in ("__main__", "vllm.model", "torch.nn", "functools") if is_users_code(name)] == [
        "__main__",
        "vllm.model",
    ]
    assert all(map(is_bookkeeping, ["## Call CompiledFxGraph None ##", "CUDAGraphNode.record (dynamo_timed)"]))
    assert not any(map(is_bookkeeping, ["## forward ##", "Optimizer.step#AdamW.step", "FSDP::all_gather"]))
