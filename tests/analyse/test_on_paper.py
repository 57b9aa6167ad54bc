"""Every figure of a trace that is small enough to work out by hand. `made_up.paper` draws it."""

import re

import pytest

import graphlabel
from tests.analyse.made_up import eager, paper, replay
from tests.support import cpu, gpu, graph, launch, rows_by_path, warning_counts, write_map, write_trace


@pytest.fixture
def summarize(tmp_path):
    trace, labels = paper(tmp_path)
    return lambda **options: graphlabel.summarize(trace, labels=labels, **options)


def times(summary, field="time_ns"):
    return {"/".join(path): row[field] / 1000 for path, row in rows_by_path(summary).items()}


def test_every_figure_of_every_label(summarize):
    counts = ("events", "self_events", "calls", "tiny_events")
    spans = [
        "time",
        "self",
        "backward",
        "busy",
        "exposed",
        "gap",
        "outside_graph",
        "critical",
        "critical_unknown",
        "comm",
        "exposed_comm",
        "tiny",
    ]
    expected = {
        "":               ((14, 1, 0, 3), (178, 1, 9, 138, 138, 9, 17, 121, 0, 50, 10, 9)),
        "run":            ((11, 0, 3, 3), (161, 0, 9, 121, 121, 9, 0, 121, 0, 50, 10, 9)),
        "run/layer":      ((9, 0, 3, 3), (111, 0, 9, 111, 71, 8, 0, 91, 0, 0, 0, 9)),
        "run/layer/left": ((3, 3, 3, 0), (70, 70, 0, 70, 30, 0, 0, 50, 0, 0, 0, 0)),
        "run/layer/in":   ((3, 3, 3, 0), (32, 32, 0, 32, 32, 0, 0, 32, 0, 0, 0, 0)),
        "run/layer/out":  ((3, 3, 3, 3), (9, 9, 9, 9, 9, 8, 0, 9, 0, 0, 0, 9)),
        "run/comm":       ((2, 2, 2, 0), (50, 50, 0, 50, 10, 1, 0, 30, 0, 50, 10, 0)),
        "opt":            ((2, 2, 2, 0), (16, 16, 0, 16, 16, 0, 16, 0, 0, 0, 0, 0)),
    }  # fmt: skip
    rows = summarize().to_dict()["labels"]
    assert [{key: row[key] for key in ("path", *counts, *(f"{name}_ns" for name in spans))} for row in rows] == [
        {"path": path.split("/") if path else []}
        | dict(zip(counts, numbers, strict=True))
        | {f"{name}_ns": us * 1000 for name, us in zip(spans, micros, strict=True)}
        for path, (numbers, micros) in expected.items()
    ]


def test_the_graph_and_the_whole(summarize):
    result = summarize().to_dict()
    assert (result["format"], result["version"], result["labelled_ns"]) == ("graphlabel.summary", 1, 177_000)
    assert result["steps"].items() >= {"unit": "step", "count": 2, "time_ns": 155_000}.items()
    assert result["labelled_in_graph_ns"] == 161_000
    assert {name: count for name, count in result["sources"].items() if count} == {"id": 11, "range": 2, "none": 1}
    spans = {"mean_ns": 53_500, "median_ns": 53_500, "p95_ns": 58_000, "min_ns": 49_000, "max_ns": 58_000}
    assert result["graphs"] == [
        {
            "name": "g",
            "replays": 3,
            "partial_replays": 1,
            "events": 11,
            "time_ns": 161_000,
            "launches": 3,
            "launch_cpu_ns": 15_000,
            "launch_wait_ns": 40_000,
            "gap_ns": 9_000,
            "idle_before_ns": (1620 - 1059 - 10 + 2110 - 1678 - 6) * 1000,
            "duration": spans | {"count": 2, "stdev_ns": 6364, "slowest": 1},
        }
    ]


def test_statistics_leave_out_the_partial_replay_and_its_step(summarize):
    rows = {row.path: row for row in summarize(per_step=True, per_replay=True).labels}
    step, run = rows[()].per_step, rows[()].per_replay
    assert (step.count, step.min_ns, step.mean_ns, step.max_ns, step.slowest) == (2, 74_000, 77_500, 81_000, 2)
    assert (run.count, run.min_ns, run.median_ns, run.p95_ns, run.slowest) == (2, 64_000, 69_500, 75_000, 1)
    assert rows["run", "comm"].per_replay.slowest == 0
    assert rows["opt",].per_replay is None


@pytest.mark.parametrize(
    "options, total",
    [
        ({"steps": 2}, 81),
        ({"steps": "2-"}, 104),
        ({"steps": range(1, 3)}, 155),
        ({"replays": "0,2"}, 86),
        ({"graph": "*"}, 161),
        ({"graph": "g", "steps": "1"}, 64),
        ({"device": 0}, 178),
        ({"step_label": "opt", "steps": 1}, 6),
    ],
)
def test_selection(summarize, options, total):
    assert times(summarize(**options))[""] == total


@pytest.mark.parametrize(
    "options, message",
    [
        ({"steps": 9}, "no step 9 with GPU work. Choose from 1-3"),
        ({"replays": "3-"}, "Choose from 0-2"),
        ({"graph": "h"}, "Its graphs are 'g'"),
        ({"device": 1}, "no device 1. Choose from 0"),
        ({"steps": 1, "replays": 1}, "no GPU event passes"),
        ({"steps": "x"}, "no range of numbers"),
        ({"by": "colour"}, "not a choice"),
        ({"sort": "colour"}, "not a choice"),
        ({"peak_flops": "fast"}, "no rate"),
        ({"category": "gemm"}, "--category"),
        ({"top": 0}, "1 or more"),
        ({"jobs": 0}, "1 or more"),
    ],
)
def test_a_selection_of_nothing_and_bad_options_say_what_to_pass(summarize, options, message):
    with pytest.raises(graphlabel.InputError, match=message):
        summarize(**options)


def test_by_graph(summarize):
    summary = summarize(by="graph", depth=2)
    assert times(summary) == {"": 178, "g": 161, "g/run": 161, "(outside graphs)": 17, "(outside graphs)/opt": 16}
    assert [row.calls for row in summary.labels[1:]] == [3, 3, 3, 2]


def test_by_kernel_turns_the_tree_over(summarize):
    below_add = {"add": 25, "add/opt": 16, "add/out": 9, "add/out/layer": 9, "add/out/layer/run": 9}
    assert times(summarize(by="kernel", match="add")) == {"": 178} | below_add
    assert rows_by_path(summarize(by="kernel"))["add",]["calls"] == 5


def test_by_op_and_source_cover_replayed_and_eager_kernels(summarize):
    by_op = summarize(by="op", depth=1)
    assert times(by_op) == {"": 178, "aten::mm": 102, "aten::add": 25, "(op not recorded)": 51}
    assert warning_counts(by_op)["origin_unknown"] == 3
    by_source = times(summarize(by="source", depth=1))
    assert by_source == {"": 178, "model.py:1": 32, "model.py:2": 79, "(source not recorded)": 67}


@pytest.mark.parametrize(
    "options, names",
    [
        ({"depth": 0}, ""),
        ({"depth": 1}, "run opt"),
        ({"top": 1}, "run layer left"),
        ({"match": "le*"}, "run layer left"),
        ({"match": ["run/layer", "opt"]}, "run layer left in out opt"),
        ({"match": "nothing"}, ""),
        ({"flat": True}, "left comm in opt out"),
        ({"flat": True, "top": 2}, "left comm"),
        ({"sort": "name"}, "opt run comm layer in left out"),
        ({"sort": "start"}, "run layer in left out comm opt"),
        ({"sort": "exposed"}, "run layer in left out comm opt"),
        ({"sort": "self"}, "opt run comm layer left in out"),
        ({"sort": "backward"}, "run layer out left in comm opt"),
        ({"sort": "gap"}, "run layer out left in comm opt"),
    ],
)
def test_cutting_and_sorting_change_no_figure(summarize, options, names):
    rows = summarize(**options).labels
    assert rows[0].path == () and [row.path[-1] for row in rows[1:]] == names.split()
    assert set(rows) <= set(summarize().labels)


def test_hide_merges_what_is_left(summarize):
    assert times(summarize(hide=["run", "l*"])) == {"": 178, "in": 32, "out": 9, "comm": 50, "opt": 16}


def test_kernels(summarize):
    rows = rows_by_path(summarize(kernels=True))
    assert rows["opt",]["kernels"] == [{"name": "add", "events": 2, "time_ns": 16_000}]
    assert "kernels" not in rows["run",]


def test_without_a_map_only_a_replay_that_ran_in_turn_has_a_critical_path(tmp_path):
    summary = graphlabel.summarize(paper(tmp_path)[0], critical=True)
    # The third replay lost the collective that ran beside the other kernels.
    assert (summary.labels[0].critical_ns, summary.labels[0].critical_unknown_ns) == (22_000, 139_000)
    assert "dependencies are unknown for 139 µs" in " ".join(str(summary).split())


@pytest.mark.parametrize("start, known", [(111, True), (110, True), (109.5, True), (105, False)])
def test_a_kernel_may_start_just_before_the_last_one_ends(tmp_path, start, known):
    trace = write_trace(tmp_path / "t", replay(1, 90, [(0, "a", 100, 10), (1, "b", start, 10)]))
    assert ("?" not in str(graphlabel.summarize(trace, critical=True))) == known


def test_a_resumed_scope_is_no_new_call(tmp_path):
    pieces = [graph(f"g{n}", [("k", "layer")], exec_ids=[n + 1]) for n in range(2)]
    pieces[1]["scopes"][0]["resumed"] = True
    events = [*replay(1, 90, [(0, "k", 100, 5)], graph_id=1), *replay(2, 190, [(0, "k", 200, 5)], graph_id=2)]
    trace, labels = write_trace(tmp_path / "t", events), write_map(tmp_path / "map", *pieces)
    assert graphlabel.summarize(trace, labels=labels).labels[1].calls == 1
    assert graphlabel.summarize(trace, labels=labels, graph="g1").labels[1].calls == 1


def test_work_in_no_step_is_counted_in_a_warning(tmp_path):
    events = [cpu("step", 100, 10), launch(1, 102), gpu("k", 1, 105, 5), launch(2, 150), gpu("k", 2, 155, 5)]
    trace = write_trace(tmp_path / "t", events)
    assert warning_counts(graphlabel.summarize(trace, step_label="step", per_step=True)) == {"outside_steps": 1}
    assert warning_counts(graphlabel.summarize(trace, step_label="step")) == {}


def test_kernels_have_spreads_too(summarize):
    rows = {row.path: row for row in summarize(kernels=True, per_step=True, per_replay=True).labels}
    (add,), (gemm,) = rows["opt",].kernels, rows["run", "layer", "left"].kernels
    assert (add.per_step.mean_ns, add.per_step.max_ns, add.per_step.slowest, add.per_replay) == (8000, 10_000, 1, None)
    assert (gemm.per_replay.count, gemm.per_replay.min_ns, gemm.per_replay.max_ns) == (2, 20_000, 40_000)
    for view in ("per_step", "per_replay"):
        assert re.search(r"└ gemm +30.0 µs +30.0 µs +40.0 µs", str(summarize(kernels=True, **{view: True})))


def test_categories_and_a_users_rule(summarize):
    def categories(summary):
        return {row.name: (row.events, row.time_ns // 1000) for row in summary.categories}

    assert categories(summarize()).items() >= {"gemm": (6, 102), "communication": (2, 50), "copy": (1, 1)}.items()
    ruled = summarize(by="category", category="communication=add", depth=1)
    assert categories(ruled)["communication"] == (7, 75) and ruled.labels[0].comm_ns == 75_000
    assert times(ruled) == {"": 178, "gemm": 102, "communication": 75, "copy": 1}


def test_the_critical_path_runs_through_nodes_that_give_no_event(tmp_path):
    nodes = [("a", "a"), (None, "", {"kind": "other"}), ("b", "b"), ("c", "c", {"deps": []})]
    labels = write_map(tmp_path / "map", graph("g", nodes, exec_ids=[2]))
    trace = write_trace(tmp_path / "t", replay(1, 90, [(0, "a", 100, 6), (2, "b", 106, 6), (3, "c", 101, 11.5)]))
    assert times(graphlabel.summarize(trace, labels=labels), "critical_ns") == {"": 12, "a": 6, "b": 6, "c": 0}


def test_a_lost_launch_is_no_label(tmp_path):
    kernels = [(0, "a", 100, 5), (1, "b", 105, 5)]
    lost = replay(1, 90, kernels)[1:]
    later = replay(2, 190, [(node, name, start + 100, dur) for node, name, start, dur in kernels])
    summary = graphlabel.summarize(write_trace(tmp_path / "t", [*lost, cpu("run", 185, 10), *later]))
    assert times(summary) == {"": 20, "run": 10, "(launch not recorded)": 10}
    assert (summary.labelled_ns, summary.steps.unit, summary.graphs[0].launches) == (10_000, "replay", 1)


def test_fold_names_the_instance_that_stands_out(tmp_path):
    step = [(f"layers.{n}/{part}", 20 + 10 * ((n, part) == (5, "attn"))) for n in range(8) for part in ("attn", "fc1")]
    summary = graphlabel.summarize(eager(tmp_path / "t", [step, step]), fold=True)
    assert times(summary) == {"": 660, "layers.*": 660, "layers.*/attn": 340, "layers.*/fc1": 320}
    rows = rows_by_path(summary)
    assert rows["layers.*", "attn"]["outlier"] == {"path": ["layers.5", "attn"], "call_ns": 30_000, "others_ns": 20_000}
    assert (rows["layers.*", "fc1"]["instances"], rows["layers.*", "fc1"]["calls"]) == (8, 16)
    assert "outlier" not in rows["layers.*", "fc1"]


def test_which_names_fold(tmp_path):
    names = ["h.11", "Block_3", "7", "layer12", "experts[3].w.2", "fp8", "conv2d", "bf16_gemm", "fc2", "bs=32"]
    summary = graphlabel.summarize(eager(tmp_path / "t", [[(name, 9) for name in names]]), fold=True, sort="start")
    assert list(times(summary))[1:] == ["h.*", "Block_*", "7", "layer*", "experts[*].w.*", *names[5:]]


def test_communication_is_known_by_the_functions_own_name(tmp_path):
    names = {
        "ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)": True,
        "void rcclGenericKernel<2, false>(ncclDevComm*)": True,
        "_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorage": True,
        "void vllm::cross_device_reduce_1stage<float, 2>(vllm::RankData*)": True,
        "void pack<ncclFloat>(float*)": False,
        "prepare(ncclDevComm*)": False,
        "cccl_scan_syncclock": False,
    }
    summary = graphlabel.summarize(eager(tmp_path / "t", [[("x", 9, name) for name in names]]), by="kernel", depth=1)
    assert {row.path[0]: row.comm_ns > 0 for row in summary.labels[1:]} == names


def test_to_pandas_keeps_integers_exact(summarize):
    frame = summarize(per_replay=True).to_pandas().set_index("path")
    assert frame.loc["run/layer/left", "per_replay_max_ns"] == 40_000
    assert frame["self_ns"].sum() == 178_000
    assert str(frame["per_replay_max_ns"].dtype) == "Int64" and frame["per_replay_max_ns"].isna()["opt"]


def test_work_from_before_the_trace_is_in_no_step(tmp_path):
    events = [gpu("early", 9, 95, 5), cpu("ProfilerStep#1", 100, 10), launch(1, 102), gpu("k", 1, 105, 5)]
    summary = graphlabel.summarize(write_trace(tmp_path / "t", events), per_step=True)
    assert warning_counts(summary) == {"missing_launch": 1}


def test_equal_correlations_on_two_devices_are_no_replay(tmp_path):
    eager = [gpu("k", 1, 100, 5, device=0), gpu("k", 1, 101, 5, device=1)]
    assert not graphlabel.summarize(write_trace(tmp_path / "t", eager)).graphs
    (replayed,) = graphlabel.summarize(
        write_trace(tmp_path / "t", [*eager, gpu("a", 2, 110, 5), gpu("b", 2, 120, 5)])
    ).graphs
    assert (replayed.replays, replayed.events) == (1, 2)


def test_a_step_that_two_threads_of_one_pid_mark_is_one_step(tmp_path):
    events = []
    for step in range(3):
        for rank in range(2):
            began, correlation = 1000 * (step + 1) + 100 * rank, 10 * step + rank + 1
            events += [
                cpu(f"ProfilerStep#{step}", began, 890, tid=rank + 1),
                launch(correlation, began + 10, tid=rank + 1),
            ]
            events += [gpu("k", correlation, began + 20, 50, device=rank)]
    steps = graphlabel.summarize(write_trace(tmp_path / "t", events)).steps
    assert (steps.count, steps.devices, steps.elapsed.mean_ns) == (3, 2, 1_000_000)


def test_by_shape_names_the_collective_of_an_older_trace(tmp_path):
    inputs = {"Input Dims": [[6144]], "Input type": ["float"]}
    events = [cpu("record_param_comms", 100, 20, "cpu_op", args=inputs), cpu("nccl:all_to_all", 102, 10, args=inputs)]
    events += [launch(1, 104), gpu("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", 1, 110, 5)]
    summary = graphlabel.summarize(write_trace(tmp_path / "t", events), by="shape", depth=1)
    assert [row.path for row in summary.labels] == [(), ("nccl:all_to_all 6144 fp32",)]


def test_the_children_of_a_bare_sequential_do_not_fold(tmp_path):
    trace = eager(tmp_path / "t.json", [[("0", 5), ("1", 1), ("2/fc.0", 3), ("2/fc.1", 3)]])
    assert set(rows_by_path(graphlabel.summarize(trace, fold=True))) == {(), ("0",), ("1",), ("2",), ("2", "fc.*")}


def test_labels_that_give_nothing_say_why(tmp_path):
    trace, labels = paper(tmp_path)
    without_replays = eager(tmp_path / "eager.json", [[("x", 5)]])

    def why(trace, labels, **options):
        return " ".join(graphlabel.summarize(trace, labels=labels, **options).options_without_effect)

    assert why(trace, labels) == ""
    assert "this trace has none" in why(without_replays, labels)
    assert "no replay fits it" in why(trace, without_replays)
    assert "not hidden" in why(trace, labels, hide="*")
