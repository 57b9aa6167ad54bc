"""Real traces. What each event should get is read from the raw files, without graphlabel."""

import gzip
import json

import numpy as np
import pytest

import graphlabel
from tests.attribute.made_up import label
from tests.support import rows_by_path, shared, warning_counts

MODULE = "nn.Module: "


def trace(name):
    return shared(f"traces/{name}" + ("" if "." in name else ".json.gz"))


def raw_events(name):
    events = json.loads(gzip.decompress(trace(name).read_bytes()))["traceEvents"]
    return sorted((event for event in events if event.get("ph") == "X"), key=lambda e: (e["ts"], -e["dur"]))


def around(ranges, event):
    time = event["ts"] + event["dur"] / 2
    names = (r["name"] for r in ranges if r["tid"] == event["tid"] and r["ts"] <= time < r["ts"] + r["dur"])
    return tuple(name.removeprefix(MODULE) for name in names if not name.startswith(("ProfilerStep", "## Call Comp")))


def test_forward_modules_agree_with_the_map_and_backward_follows_each_linear():
    result = label(trace("leimao_manual_graph"), trace("leimao_manual_eager"))
    by_map = label(trace("leimao_manual_graph"), shared("cases/rtx5080/labels.json"))
    assert [len(paths) for paths in result.paths] == [35] + [36] * 8
    assert {source for sources in result.sources for source in sources} == {"borrowed"}
    for ours, theirs in zip(result.paths, by_map.paths, strict=True):
        for path, wanted in zip(ours, theirs, strict=True):
            if "backward_pass" not in wanted:
                named = [name for name in path if not name.startswith("Optimizer.")]  # the map leaves these out
                assert [name.strip("# ") for name in named] == [name.strip("# ") for name in wanted]
        # The eager trace's AddmmBackward0 nodes launch 4, 3, 3 and 2 kernels, last layer first.
        linears = [path[-1] for path in ours[-21:] if path[-1].startswith("Linear")]
        assert linears == ["Linear_3"] * 4 + ["Linear_2"] * 3 + ["Linear_1"] * 3 + ["Linear_0"] * 2


@pytest.mark.parametrize("backward", ["forward", "launch"])
def test_eager_and_graph_give_the_same_paths(backward):
    options = {"labels": trace("leimao_manual_eager"), "backward": backward}
    options["hide"] = ["## graph.replay ##", "(launch not recorded)"]
    eager, graph = (graphlabel.summarize(trace(f"leimao_manual_{side}"), **options) for side in ("eager", "graph"))
    assert set(rows_by_path(graph)) - {("## copy_input_data ##",)} == set(rows_by_path(eager))
    assert warning_counts(eager) == {}


def test_graphed_callables_borrow_their_part_of_the_step():
    result = label(trace("leimao_callables_partial"), trace("leimao_manual_eager"))
    block = ("## forward_pass_graphed ##", "MLPModel_0", "MLPBlock_1")
    forward = [(*block, name) for name in ("Linear_1", "Linear_1", "ReLU_1", "Dropout_1")]
    assert (result.paths, result.warnings) == ([forward, forward[::-1]] * 7, {})


def test_an_eager_run_without_ranges_lends_its_ops():
    result = label(trace("ag_hello_graph.pftrace"), trace("ag_hello_eager.pftrace"))
    linear, attention = ("aten::linear",), ("torch_attn::_varlen_attn",)
    assert result.paths == [[linear, *[attention] * 9, *[linear] * 3, *[attention] * 17, ("aten::unbind",), linear]]
    assert np.flatnonzero(result.labelled.backward).tolist() == list(range(11, 32))
    assert (set(result.sources[0]), result.warnings) == ({"borrowed"}, {})


@pytest.mark.parametrize(
    ("pair", "events", "shared_depth"), [("tl_sglang_decode", 544, 0), ("tl_vllm_piecewise", 361, 1)]
)
def test_every_replayed_kernel_has_the_ranges_of_its_captured_launch(pair, events, shared_depth):
    raw = raw_events(f"{pair}_capture")
    ranges = [e for e in raw if e.get("cat") == "user_annotation" or e["name"].startswith(MODULE)]
    wanted, capturing = [], False
    for event in raw:
        capturing = {"hipStreamBeginCapture": True, "hipStreamEndCapture": False}.get(event["name"], capturing)
        if capturing and event["cat"] == "cuda_runtime" and "kernel" in event["args"]:
            wanted.append((event["args"]["kernel"], around(ranges, event)[shared_depth:]))
    result = label(trace(f"{pair}_replay"), trace(f"{pair}_capture"))
    nodes = [node for match in result.labelled.replays.match for node in match.scopes.graph.nodes]
    paths = [path for paths in result.paths for path in paths]
    assert len(wanted) == events
    for (name, tail), node, path in zip(wanted, nodes, paths, strict=True):
        assert (node.name, path[-len(tail) :]) == (name, tail)
    assert ({source for sources in result.sources for source in sources}, result.warnings) == ({"borrowed"}, {})


@pytest.mark.parametrize(
    ("graph", "lender"),
    [
        ("leimao_manual_graph", "ag_hello_eager.pftrace"),
        ("ag_hello_graph.pftrace", "leimao_manual_eager"),
        ("leimao_callables_partial", "tl_h100_qwen"),
        ("tl_sglang_decode_replay", "tl_vllm_piecewise_capture"),
    ],
)
def test_a_trace_of_other_code_lends_nothing(graph, lender):
    result = label(trace(graph), trace(lender))
    assert not {"borrowed", "ambiguous"} & {source for sources in result.sources for source in sources}
    assert result.warnings["borrow_mismatch"] == len(result.paths)


def test_a_compiled_step_borrows_everything_but_torch_s_own_ranges():
    result = label(shared("cases/compiled/reduce_overhead.json.gz"), shared("cases/compiled/default.json.gz"))
    assert [source for sources in result.sources for source in sources] == ["borrowed"] * 1185
    assert {result.labelled.paths.parts[path] for path in result.labelled.path} == {(), ("Optimizer.step#AdamW.step",)}
    assert result.warnings["nothing_to_borrow"] == 10
