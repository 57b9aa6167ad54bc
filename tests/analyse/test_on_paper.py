"""Every figure of a trace that is small enough to work out by hand. `made_up.paper` draws it."""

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
    assert summarize().to_dict()["labels"] == [
        {"path": path.split("/") if path else []}
        | dict(zip(counts, numbers, strict=True))
        | {f"{name}_ns": us * 1000 for name, us in zip(spans, micros, strict=True)}
        for path, (numbers, micros) in expected.items()
    ]


def test_the_graph_and_the_whole(summarize):
    result = summarize().to_dict()
    assert (result["format"], result["version"], result["labelled_ns"]) == ("graphlabel.summary", 1, 177_000)
    assert result["steps"] == {"unit": "step", "count": 2, "time_ns": 155_000}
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


def test_findings_are_the_three_with_most_at_stake(summarize):
    found = [(finding.code, finding.path, finding.time_ns) for finding in summarize().findings]
    assert found == [
        ("idle_between_replays", (), 977_000),
        ("outside_graphs", ("opt",), 17_000),
        ("exposed_communication", ("run", "comm"), 10_000),
    ]
    assert "10.0 µs of communication (7.2% of busy time)" in summarize().findings[2].message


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


def test_dependencies_are_not_guessed_without_a_map(tmp_path):
    summary = graphlabel.summarize(paper(tmp_path)[0], critical=True)
    assert (summary.labels[0].critical_ns, summary.labels[0].critical_unknown_ns) == (0, 161_000)
    assert "dependencies are unknown for 161 µs" in " ".join(str(summary).split())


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
    assert [(f.code, f.path, f.time_ns) for f in summary.findings] == [("slow_instance", ("layers.5", "attn"), 20_000)]


def test_which_names_fold(tmp_path):
    names = ["h.11", "Block_3", "7", "layer12", "experts[3].w.2", "fp8", "conv2d", "bf16_gemm", "fc2", "bs=32"]
    summary = graphlabel.summarize(eager(tmp_path / "t", [[(name, 9) for name in names]]), fold=True, sort="start")
    assert list(times(summary))[1:] == ["h.*", "Block_*", "*", "layer*", "experts[*].w.*", *names[5:]]


def test_many_tiny_kernels_in_one_call_are_a_finding(tmp_path):
    events = [cpu(f"layers.{n}", 100 * n + 100, 90) for n in range(2)]
    for n, ts in enumerate([110, 120, 130, 140, 150, 210, 220, 230, 240, 250]):
        events += [launch(n + 1, ts), gpu("small", n + 1, ts + 3, 2)]
    (finding,) = graphlabel.summarize(write_trace(tmp_path / "t", events)).findings
    assert (finding.code, finding.path, finding.time_ns) == ("tiny_kernels", ("layers.*",), 20_000)
    assert "5 kernels under 5 µs per call" in finding.message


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
