"""Nsight Systems recordings: ranges that were open during a capture, and label maps."""

import pytest

import graphlabel
from tests.attribute.made_up import label
from tests.read.nsight_exports import Rows
from tests.support import graph, shared, warning_counts, write_map


def captured(rows, nodes=((0, 200), (1, 300), (2, 400))):
    rows.call(1, 100, "cudaStreamBeginCapture_v10000")
    for node, time in nodes:
        rows.node((1, node), time)
        rows.node((2, node), 600, original=(1, node))
    rows.call(2, 500, "cudaStreamEndCapture_v10000")


def replayed(rows, names="abc", at=1000, **fields):
    rows.call(at, at, "cudaGraphLaunch_v10000")
    for node, name in enumerate(names):
        rows.kernel(name, at, at + 100 + 10 * node, 5, (2, node), **fields)


def test_ranges_of_the_capture_follow_those_of_the_launch_and_none_is_doubled(tmp_path):
    with Rows(path := tmp_path / "t.sqlite") as rows:
        spans = {"main": (1, 9000), "model": (150, 350), "mlp": (250, 350), "build": (550, 650), "step": (900, 1050)}
        for name, span in spans.items():
            rows.range(name, *span)
        captured(rows)
        replayed(rows)
    result = label(path)
    assert result.paths == [[("main", "step", "model"), ("main", "step", "model", "mlp"), ("main", "step")]]
    assert (result.sources, result.warnings) == ([["id"] * 3], {})


def test_a_range_around_the_whole_program_is_no_label_of_the_graph(tmp_path):
    with Rows(path := tmp_path / "t.sqlite") as rows:
        rows.range("main", 1, 9000)
        captured(rows)
        replayed(rows)
    assert label(path)[:3] == ([[("main",)] * 3], [["range"] * 3], {"unlabelled_graph": 1})


def test_a_captured_backward_gets_the_ranges_around_backward(tmp_path):
    with Rows(path := tmp_path / "t.sqlite") as rows:
        rows.range("backward", 150, 450)
        rows.tid = 101
        rows.name_thread("pt_autograd_0")
        for node, time in enumerate((200, 300, 400)):
            rows.call(10 + node, time - 1)
        captured(rows)
        rows.tid = 100
        replayed(rows)
    result = label(path)
    assert (result.paths, result.labelled.backward.tolist()) == ([[("backward",)] * 3], [True] * 3)


def test_ranges_of_two_domains_that_cross(tmp_path):
    with Rows(path := tmp_path / "t.sqlite") as rows:
        rows.domain(1, "mine")
        rows.range("first", 150, 350)
        rows.range("second", 250, 450, domain=1)
        captured(rows)
        replayed(rows)
    assert label(path).paths == [[("first",), ("first", "second"), ("second",)]]


def test_the_edited_real_export():
    result = label(shared("cases/nsight/derived_capture_ranges.sqlite"))
    assert [[path[-2:] for path in paths] for paths in result.paths] == [
        [("model", "sleep"), ("model", "linear"), ("model", "linear")]
    ] * 100
    assert {source for sources in result.sources for source in sources} == {"id"}


BY_NSIGHT = "void <unnamed>::fill<(int)4, char *>(T2)"
BY_CPP = "void (anonymous namespace)::fill<4, char*>(char*)"


@pytest.mark.parametrize("exec_ids", [[2], []], ids=["by id", "by structure"])
@pytest.mark.parametrize("mangled", ["_Z_no_demangler_reads_this", None])
def test_a_map_matches_although_nsight_demangles_in_its_own_way(tmp_path, exec_ids, mangled):
    with Rows(path := tmp_path / "t.sqlite") as rows:
        replayed(rows, [BY_NSIGHT], mangled=mangled)
    labels = write_map(tmp_path / "m.json", graph("g", [(BY_CPP, "x", {"raw_name": mangled})], exec_ids=exec_ids))
    assert label(path, labels)[:3] == ([[("x",)]], [["id" if exec_ids else "structure"]], {})


def test_a_replay_that_is_one_event_has_its_graph_s_name_and_what_holds_all_its_nodes(tmp_path):
    with Rows(path := tmp_path / "t.sqlite") as rows:
        for at, exec_id in ((1000, 2), (2000, 5)):
            rows.call(at, at, "cudaGraphLaunch_v10000")
            rows.gpu("GRAPH_TRACE", at, at + 100, 50, graphId=exec_id, graphExecId=exec_id)
    labels = write_map(tmp_path / "m.json", graph("decode", [("a", "model/0"), ("b", "model/1")], exec_ids=[2]))
    result = label(path, labels)
    assert (result.paths, result.labelled.replays.names) == ([[("model",)], [()]], ("decode", "(graph id 5)"))
    assert set(warning_counts(graphlabel.summarize(path, labels=labels))) == {"whole_graph"}
