"""Which graph a replay is of, and which node each event is, on cases worked out by hand."""

import itertools
import json

import pytest

import graphlabel
from tests.support import assert_expected, cpu, gpu, graph, launch, shared, write_map, write_trace
from trace_tools.attribute.load import Labelling, load
from trace_tools.attribute.sources.label_map import choose
from trace_tools.attribute.sources.match import LabelEvidence


def replay(names, correlation=1, *, marker=None, launched=True, ids=None, graph_id=2, args=None):
    """One event per name, in order. `C` is a copy."""
    at = 1000 * correlation
    events = [launch(correlation, at, "cudaGraphLaunch")] if launched else []
    if marker:
        events.append(cpu(f"graphlabel.replay:{marker}", at - 1, 5, "cpu_op"))
    for n, name in enumerate(names):
        extra = {"graph id": graph_id, "graph node id": graph_id << 32 | ids[n]} if ids else {}
        category = "gpu_memcpy" if name == "C" else "kernel"
        events.append(gpu(name, correlation, at + 10 + 2 * n, 1, category, args=extra | (args[n] if args else {})))
    return events


@pytest.fixture
def label(tmp_path):
    def run(events, *graphs, **options):
        labelling = Labelling.of(write_map(tmp_path / "m.json", *graphs), **options)
        with load(write_trace(tmp_path / "t.json", events), labelling) as (_, labelled):
            label.last = labelled
            return ["/".join(labelled.paths.parts[path]) for path in labelled.path], dict(labelled.warnings)

    label = run
    return run


def sources(label):
    return {LabelEvidence(source).name.lower() for source in label.last.evidence}


LAYERS = graph(
    "g", [("e", "embed"), ("a", "m/0"), ("b", "m/0"), ("a", "m/1"), ("b", "m/1"), ("h", "head")], exec_ids=[2]
)
COPY = {"kind": "memcpy", "name": None}


@pytest.mark.parametrize(
    ("trace", "case", "source"),
    [
        ("traces/leimao_manual_graph.json.gz", "rtx5080", ("structure", 323)),
        ("cases/b200/with_ids.json.gz", "b200", ("id", 213)),
        ("cases/b200/without_ids.json.gz", "b200", ("structure", 213)),
    ],
)
def test_real_cases_to_the_nanosecond(trace, case, source):
    expected = json.loads(shared(f"cases/{case}/expected.json").read_text())
    summary = graphlabel.summarize(shared(trace), labels=shared(f"cases/{case}/labels.json"))
    assert_expected(summary, expected["with_ids and without_ids"] if case == "b200" else expected)
    assert summary.sources[source[0]] == source[1]


def test_the_map_of_other_code_labels_nothing():
    summary = graphlabel.summarize(shared("cases/b200/with_ids.json.gz"), labels=shared("cases/rtx5080/labels.json"))
    assert summary.sources["id"] == summary.sources["structure"] == 0
    assert [(warning.code, warning.count) for warning in summary.warnings] == [("map_mismatch", 3)]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("ababh", ["m/0", "m/0", "m/1", "m/1", "head"]),
        ("eabab", ["embed", "m/0", "m/0", "m/1", "m/1"]),
        ("eaabh", ["embed", "m/0", "m/1", "m/1", "head"]),
        ("eabh", ["embed", "m", "m", "head"]),
        ("eabbh", ["embed", "m/0", "m/0", "m/1", "head"]),
    ],
)
def test_lost_records(label, shown, expected):
    paths, warnings = label(replay(shown), LAYERS)
    assert paths == expected
    assert (warnings["partial_replay"], warnings.get("ambiguous_label", 0)) == (1, expected.count("m"))


def test_half_a_replay_needs_a_marker(label):
    assert label(replay("abh"), LAYERS) == (["", "", ""], {"map_mismatch": 1})
    assert label(replay("abh", marker="g"), LAYERS)[0] == ["m", "m", "head"]


def test_a_graph_that_is_shown_whole_beats_a_larger_one(label):
    assert label(replay("abab"), LAYERS, graph("small", [(name, "s") for name in "abab"])) == (["s"] * 4, {})


def test_equal_graphs_need_a_marker(label):
    twins = [graph(key, [("a", f"m/{key}"), ("b", "m/same")]) for key in "xy"]
    assert label(replay("ab", marker="y"), *twins) == (["m/y", "m/same"], {})
    assert label(replay("ab"), *twins) == (["m", "m/same"], {"ambiguous_graph": 1, "ambiguous_label": 1})
    assert label.last.replays.names == ("(graph 1: 2 events)",)


def test_a_marker_of_an_unknown_graph_rules_the_others_out(label):
    assert label(replay("eababh", marker="other"), LAYERS)[0] == [""] * 6


def test_launch_shapes_tell_graphs_apart(label):
    def shape(n):
        return {"grid": [n, 1, 1], "block": [32, 1, 1]}

    graphs = [graph(f"b{n}", [("a", f"b{n}", shape(n)), ("b", f"b{n}", shape(1))]) for n in (1, 2)]
    assert label(replay("ab", args=[shape(2), shape(1)]), *graphs) == (["b2", "b2"], {})
    assert label(replay("ab", args=[shape(3), shape(1)]), *graphs) == (["", ""], {"map_mismatch": 1})
    assert label(replay("ab"), graphs[0])[0] == ["b1", "b1"]  # ROCm gives graph kernels no shape


def test_either_spelling_of_a_long_name_matches(label):
    long = graph("g", [("f<int>()", "x", {"raw_name": "_Z1fIiEvv"}), ("b", "y")])
    assert label(replay(["_Z1fIiEvv", "b"]), long)[0] == label(replay(["f<int>()", "b"]), long)[0] == ["x", "y"]


def test_identical_branches_get_their_common_ancestor_until_order_decides(label):
    def branches(*tail):
        nodes = [("s", "m"), ("k", "m/left"), ("k", "m/right", {"deps": [0]})]
        return graph("g", [*nodes, *tail])

    assert label(replay("skk"), branches()) == (["m", "m", "m"], {"ambiguous_label": 2})
    assert label(replay("sktk"), branches(("t", "m/left", {"deps": [1]})))[0] == ["m", "m/left", "m/left", "m/right"]


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("copy", [["C"], ["memcpy32_post"], ["C", "C"], ["memcpy128", "memcpy32_post"]])
def test_a_copy_may_run_as_a_kernel_or_as_two_events(label, copy, ids):
    events = replay(["a", *copy, "b"], ids=ids and [0, *[1] * len(copy), 2])
    copying = graph("g", [("a", "x"), ("", "copy", COPY), ("b", "y")], exec_ids=[2])
    assert label(events, copying) == (["x", *["copy"] * len(copy), "y"], {})
    assert sources(label) == {"id" if ids else "structure"}


def test_a_doubled_copy_does_not_pass_for_its_lost_neighbour(label):
    copies = graph("g", [("a", "x"), ("", "c/1", COPY | {"bytes": 4}), ("", "c/2", COPY | {"bytes": 8})])
    assert label(replay("aCC", args=[{}, {"bytes": 4}, {"bytes": 8}]), copies)[0] == ["x", "c/1", "c/2"]
    assert label(replay("aCC", args=[{}, {"bytes": 4}, {"bytes": 4}]), copies)[0] == ["x", "c", "c"]


def test_ids_settle_what_structure_cannot(label):
    assert label(replay("ab", ids=[3, 4]), LAYERS) == (["m/1", "m/1"], {"partial_replay": 1})
    assert label(replay("e", ids=[0], launched=False), LAYERS)[0] == ["embed"]


def test_ids_of_another_process_are_not_believed(label):
    assert label(replay("eaxabh", ids=range(6)), LAYERS) == ([""] * 6, {"map_mismatch": 1})


def test_another_executable_is_matched_by_structure_unless_the_ids_are_this_run_s(label):
    other = replay("eababh", 2, ids=range(6), graph_id=9)
    assert label(other, LAYERS)[0][0] == "embed"
    assert label(replay("eababh", ids=range(6)) + other, LAYERS)[0][6:] == [""] * 6


@pytest.mark.parametrize("ids", [None, [0, 7, 8, 2]])
def test_events_from_a_conditional_body_get_its_node_s_label(label, ids):
    body = ("", "m/if", {"kind": "other", "name": None, "opaque": True})
    nodes = graph("g", [("a", "m/first"), body, ("b", "m/last")], exec_ids=[2])
    assert label(replay("axyb", ids=ids), nodes)[0] == ["m/first", "m/if", "m/if", "m/last"]
    if not ids:
        assert label(replay("axbb"), nodes)[0] == ["m/first", "m/if", "m", "m"]


def test_a_replay_with_no_launch(label):
    events = replay("eababh", launched=False) + replay("eababh", 2)
    assert label(events, LAYERS)[0][::6] == ["embed", "embed"]
    assert label([*events, cpu("step", 1990, 20)], LAYERS)[0][::6] == ["(launch not recorded)/embed", "step/embed"]


def test_an_outer_scope_appears_once(label):
    outer = graph("g", [("a", "engine/x"), ("b", "engine/y")])
    outer["scopes"][0]["outer"] = True
    assert label(replay("ab"), outer)[0] == ["engine/x", "engine/y"]
    around = [cpu("engine", 990, 30), cpu("step", 995, 20)]
    assert label(replay("ab") + around, outer)[0] == ["engine/step/x", "engine/step/y"]


def test_hiding_comes_before_doubt(label):
    layers = graph("g", [("e", "e"), ("a", "layer0/attn"), ("a", "layer1/attn"), ("h", "h")])
    assert label(replay("eah"), layers, hide="layer*") == (["e", "attn", "h"], {"partial_replay": 1})


def test_backward_nodes_can_go_under_the_call_to_backward(label):
    step = graph("g", [("a", "model"), ("s", "call"), ("b", "grad", {"launch_scope": 1})])
    step["scopes"][2] |= {"name": "model", "phase": "backward"}
    assert label(replay("asb"), step)[0] == ["model", "call", "model"]
    assert label(replay("asb"), step, backward="launch")[0] == ["model", "call", "call"]
    assert label.last.backward.tolist() == [False, False, True]


def test_correlations_of_two_processes_in_one_file_are_not_guessed_at(label):
    events = [cpu("first", 990, 20), *replay("ea"), launch(1, 1001, "cudaGraphLaunch", pid=200)]
    assert label(events, LAYERS) == (["", ""], {"shared_correlation": 2})


@pytest.mark.parametrize("ids", [None, [0, 1, 2]])
@pytest.mark.parametrize(("name", "written"), [("kernel", "Kernel"), ("größe", "unknown"), ("a\\b\nc", "a/bc")])
def test_names_that_the_profiler_rewrites(label, name, written, ids):
    nodes = graph("g", [(name, "x"), ("b", "y"), (name, "z")], exec_ids=[2])
    assert label(replay([written, "b", written], ids=ids), nodes, LAYERS) == (["x", "y", "z"], {})


def test_a_child_graph_beside_a_conditional_node(label):
    blank = {"kind": "other", "name": None}
    nodes = [("k", "pre"), ("c", "child", {"id": None}), ("k", "child", {"id": None}), ("", "child", blank | {"id": 1})]
    nodes += [("", "if", blank | {"id": 2, "opaque": True}), ("z", "post", {"id": 3})]
    both = graph("g", nodes, exec_ids=[2])
    assert label(replay("kckdez", ids=[0, 4, 5, 6, 7, 3]), both) == (["pre", "child", "child", "if", "if", "post"], {})
    # The body holds a `k` too. Only the one whose id is in the map is sure.
    assert label(replay("kckkez", ids=[0, 4, 5, 6, 7, 3]), both)[0] == ["pre", "child", "", "", "if", "post"]


def test_torch_s_own_ranges_in_an_older_map_are_no_labels(label):
    assert label(replay("a"), graph("g", [("a", "m/## Call CompiledFxGraph f7zr ##/mlp")]))[0] == ["m/mlp"]


@pytest.mark.parametrize("differ_in", ["name", "grid", "order"])
def test_a_replay_with_no_marker_is_tried_against_few_graphs(label, monkeypatch, differ_in):
    tried, match = [], choose.match_by_structure
    monkeypatch.setattr(choose, "match_by_structure", lambda *args, **kw: tried.append(1) or match(*args, **kw))
    graphs, events = [], []
    for number, order in enumerate(itertools.permutations("abcd")):
        names = {"name": ["a", f"u{number}"], "grid": "ab", "order": order}[differ_in]
        shape = {"grid": [number + 1 if differ_in == "grid" else 1, 1, 1], "block": [32, 1, 1]}
        graphs.append(graph(f"g{number}", [(name, f"g{number}", shape) for name in names]))
        events += replay(names, number + 1, args=[shape] * len(names))
    assert label(events, *graphs) == ([g["key"] for g in graphs for _ in g["nodes"]], {})
    assert len(tried) == len(graphs)
