"""Borrowing from an eager run."""

import pytest

import graphlabel
from tests.attribute.made_up import Recording, Work, assert_never_wrong, borrow, label, model, paths_of
from tests.support import cpu, rows_by_path, run, warning_counts, write_map
from tests.support import graph as map_graph
from trace_tools.attribute.sources.borrowed import alignment, lend
from trace_tools.model import labelmap

STEP = model()


def test_a_replay_gets_the_eager_paths(tmp_path):
    result = borrow(tmp_path, Recording().replay(STEP), Recording().eager(STEP))
    assert result.paths == [paths_of(STEP)]
    assert set(result.sources[0]) == {"borrowed"}
    assert result.warnings == {}


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("step", [STEP, model(4, ["k"])[1:-1], model(4, ["k"])[1:]], ids=["model", "same", "same+head"])
@pytest.mark.parametrize("outside", [[], [Work("Memcpy HtoD", "load"), Work("adam", "optimizer")]])
def test_several_steps_and_work_outside_the_graph(tmp_path, marked, step, outside):
    eager = Recording()
    for _ in range(3):
        works = outside[:1] + step + outside[1:]
        eager.step(lambda r, works=works: r.eager(works)) if marked else eager.eager(works)
    assert borrow(tmp_path, Recording().replay(step), eager).paths == [paths_of(step)]


def test_a_first_step_that_does_more_changes_nothing(tmp_path):
    eager = Recording().eager([Work("fill", "init"), *STEP[:5], Work("tune", "init"), *STEP[5:]]).eager(STEP)
    assert borrow(tmp_path, Recording().replay(STEP), eager).paths == [paths_of(STEP)]


@pytest.mark.parametrize(
    ("eager", "graph"),
    [
        ([*STEP[:5], Work("cast", "model/layer1"), Work("cast", "model/layer1"), *STEP[5:]], STEP),
        (STEP, [*STEP[:5], STEP[5]._replace(grid=9), *STEP[6:]]),
        (STEP, [work._replace(grid=9) for work in STEP]),
        ([Work("Memcpy DtoD", "copy"), *STEP], [Work("memcpy32_post", "copy"), *STEP]),
    ],
    ids=["more in eager", "another grid", "another batch size", "a copy became a kernel"],
)
def test_small_differences_cost_nothing(tmp_path, eager, graph):
    result = borrow(tmp_path, Recording().replay(graph), Recording().eager(eager))
    assert (result.paths, result.warnings) == ([paths_of(graph)], {})


@pytest.mark.parametrize("replaces", [0, 1])
def test_a_kernel_that_the_eager_run_lacks_gets_what_its_neighbours_share(tmp_path, replaces):
    graph = [*STEP[:5], Work("other", "model/layer1"), *STEP[5 + replaces :]]
    result = borrow(tmp_path, Recording().replay(graph), Recording().eager(STEP))
    assert result.paths == [paths_of(graph)]
    assert result.warnings == {"ambiguous_label": 1}


@pytest.mark.parametrize("lost", range(4))
@pytest.mark.parametrize("ends", [slice(None), slice(1, None), slice(-1)])
@pytest.mark.parametrize("kernels", [["k"], ["a", "b", "c"]])
def test_a_missing_layer_never_shifts_the_others(tmp_path, lost, ends, kernels):
    step = model(4, kernels)[ends]
    shown = [work for work in step if f"layer{lost}" not in work.label]
    result = borrow(tmp_path, Recording().replay(shown), Recording().eager(step).eager(step))
    assert result.paths == [[("model",) if "layer" in work.label else work.path for work in shown]]
    assert result.warnings == {"ambiguous_label": 3 * len(kernels)}


def test_grids_tell_equal_names_apart_but_not_by_chance(tmp_path):
    step = [Work("embed", "embed"), *(Work("k", f"layer{n}", grid=2**n) for n in range(8)), Work("head", "head")]
    shown = step[:3] + step[4:]
    assert borrow(tmp_path, Recording().replay(shown), Recording().eager(step)).paths == [paths_of(shown)]
    doubled = [work._replace(grid=2 * work.grid) for work in step]
    assert borrow(tmp_path, Recording().replay(doubled), Recording().eager(step)).paths == [paths_of(step)]


@pytest.mark.parametrize(
    "other",
    [model(3, ["conv", "bn", "relu"]), STEP[::-1], model(3, ["gelu", "x", "norm", "y", "gemm"]), []],
    ids=["other kernels", "another order", "the same kernels among others", "no GPU events"],
)
def test_other_code_lends_nothing_and_says_so(tmp_path, other):
    result = borrow(tmp_path, Recording().replay(STEP).replay(STEP), Recording().eager(other))
    assert result.paths == [[()] * len(STEP)] * 2
    assert result.warnings == {"borrow_mismatch": 2}


def test_a_tiny_graph_that_fits_other_code_by_chance_borrows_nothing(tmp_path):
    graph = Recording().replay(model(3, ["conv", "bn"])).replay([Work("embed"), Work("norm")])
    assert borrow(tmp_path, graph, Recording().eager(STEP)).warnings == {"borrow_mismatch": 2}


def test_ranges_that_also_surround_the_replay_appear_once(tmp_path):
    eager = Recording().eager([work._replace(label=f"eager/step/{work.label}") for work in STEP])
    result = borrow(tmp_path, Recording().replay(STEP, around=("serve", "step", "replay")), eager)
    assert result.paths == [paths_of(STEP, "serve", "step", "replay")]


def test_one_of_equal_layers_is_known_only_by_the_ranges_around_it(tmp_path):
    layer = STEP[4:7]
    result = borrow(tmp_path, Recording().replay(layer).replay(layer, ("model", "layer1")), Recording().eager(STEP))
    assert result.paths == [[("model",)] * 3, paths_of(layer)]


def test_graphs_of_equal_layers_are_told_apart_by_their_order_in_a_step(tmp_path):
    layers = [STEP[1:4], STEP[4:7], STEP[7:10]]
    actions = [lambda r, layer=layer: r.replay(layer) for layer in layers]
    eager = Recording().eager(STEP)
    assert borrow(tmp_path, Recording().step(*actions).step(*actions), eager).paths == [*map(paths_of, layers)] * 2
    unmarked = Recording().replay(layers[0]).replay(layers[0]).replay(layers[0])
    assert borrow(tmp_path, unmarked, eager).paths == [[("model",)] * 3] * 3
    assert borrow(tmp_path, Recording().step(*actions[:2]), eager).paths == [[("model",)] * 3] * 2


def test_piecewise_graphs_around_eager_attention(tmp_path):
    step = model(6, ["norm", "qkv", "attention", "out", "up", "down"])
    cuts = [-1, *(index for index, work in enumerate(step) if work.name == "attention"), len(step)]
    pieces = [step[start + 1 : stop] for start, stop in zip(cuts, cuts[1:], strict=False)]
    graph = Recording()
    for piece in pieces * 2:
        graph.replay(piece).eager([Work("attention")])
    assert borrow(tmp_path, graph, Recording().eager(step)).paths == [*map(paths_of, pieces)] * 2


@pytest.mark.parametrize("launched", [True, False])
def test_a_replay_that_lost_many_records_borrows_through_a_whole_one(tmp_path, launched):
    step = [Work(f"k{n}", f"part{n}") for n in range(12)]
    shown = step[::2] + step[-1:]
    result = borrow(tmp_path, Recording().replay(shown, launched=launched).replay(step), Recording().eager(step))
    assert result.paths == [paths_of(shown), paths_of(step)]
    assert result.warnings["partial_replay"] == 1


def test_node_ids_place_a_replay_that_lost_a_layer(tmp_path):
    nodes = [0, 1, 2, 3, 7, 8, 9, 10]
    shown = [STEP[node] for node in nodes]
    graph = Recording().replay(shown, graph_id=2, nodes=nodes).replay(STEP, graph_id=2)
    result = borrow(tmp_path, graph, Recording().eager(STEP))
    assert (result.paths, result.warnings) == ([paths_of(shown), paths_of(STEP)], {"partial_replay": 1})


BRANCHES = [
    Work("embed", "embed"),
    *(Work(name, f"experts/left/{name}") for name in ("gather", "gemm", "relu")),
    *(Work(name, f"experts/right/{name}", stream=8) for name in ("scatter", "gemm", "tanh")),
    Work("sum", "sum"),
]


@pytest.mark.parametrize("order", [range(8), [0, 4, 5, 6, 1, 2, 3, 7], [0, 4, 1, 5, 2, 6, 3, 7]])
def test_parallel_branches_are_not_matched_by_start_order(tmp_path, order):
    shown = [BRANCHES[node] for node in order]
    graph = Recording().replay(shown).replay(shown, graph_id=2, nodes=list(order))
    result = borrow(tmp_path, graph, Recording().eager([Work("load", "load"), *BRANCHES]))
    assert result.paths == [[("experts",) if w.name == "gemm" else w.path for w in shown], paths_of(shown)]


def test_hiding_the_names_that_steps_differ_in_leaves_no_doubt(tmp_path):
    eager = Recording()
    for number in range(2):
        eager.eager([work._replace(label=f"step {number}/{work.label}") for work in STEP])
    assert_never_wrong(borrow(tmp_path, Recording().replay(STEP), eager), 0, [Work("")] * len(STEP))
    result = borrow(tmp_path, Recording().replay(STEP), eager, hide="step *")
    assert (result.paths, result.warnings) == ([paths_of(STEP)], {})


def with_modules(recording):
    for event in recording.events:
        if event["cat"] == "user_annotation":
            event.update(cat="python_function", name="nn.Module: " + event["name"])
    return recording


def test_both_sides_of_a_comparison_get_the_same_paths(tmp_path):
    eager = with_modules(Recording().eager(STEP)).write(tmp_path / "eager.json")
    graph = Recording().replay(STEP, ("replay",)).write(tmp_path / "graph.json")
    before, after = (graphlabel.summarize(trace, labels=eager, hide="replay") for trace in (eager, graph))
    assert set(rows_by_path(before)) == set(rows_by_path(after)) >= set(paths_of(STEP))
    assert warning_counts(before) == warning_counts(after) == {}
    assert set(rows_by_path(graphlabel.summarize(eager))) == {()}
    assert label(graph, eager, modules=False).warnings == {"nothing_to_borrow": 1}


def with_ops(recording):
    for event in list(recording.events):
        if event["cat"] == "user_annotation":
            event.update(cat="cpu_op", args={"Input Dims": [[2, 3], []], "Input type": ["float", "Scalar"]})
    return recording


def test_a_lender_without_ranges_lends_its_outermost_ops(tmp_path):
    step = [Work("gemm", "aten::linear/aten::addmm"), Work("relu", "aten::relu")]
    eager = with_ops(Recording().eager(step))
    result = borrow(tmp_path, Recording().replay(step), eager)
    assert result.paths == [[("aten::linear",), ("aten::relu",)]]
    own = graphlabel.summarize(tmp_path / "lender.json", labels=tmp_path / "lender.json")
    assert set(rows_by_path(own)) == {(), ("aten::linear",), ("aten::relu",)}


def test_ops_shapes_and_source_lines_are_borrowed(tmp_path):
    step = [Work("gemm", "aten::linear/aten::addmm"), Work("relu", "aten::relu")]
    eager = with_ops(Recording().eager(step))
    frames = [
        "train.py(7): main",
        "net/model.py(12): forward",
        "torch/nn/modules/linear.py(124): forward",
        "<built-in>",
    ]
    eager.events += [cpu(name, 900 + depth, 900 - 2 * depth, "python_function") for depth, name in enumerate(frames)]
    node = borrow(tmp_path, Recording().replay(step), eager).labelled.replays.match[0].scopes.graph.nodes[0]
    assert (node.op, node.shapes, node.dtypes) == ("aten::addmm", ((2, 3),), ("float32",))
    assert node.source == "net/model.py:12"


@pytest.mark.parametrize("ending", ["json", "pftrace"])
@pytest.mark.parametrize("dialect", [with_modules, with_ops])
@pytest.mark.parametrize("flags", [[], ["--no-modules"]])
def test_an_annotated_copy_needs_no_lender(tmp_path, ending, dialect, flags):
    eager = dialect(Recording().eager(STEP)).write(tmp_path / "eager.json")
    graph = dialect(Recording().replay([*STEP[:5], Work("more"), *STEP[5:]]).eager([Work("adam", "Optimizer")]))
    for trace in (eager, graph.write(tmp_path / "graph.json")):
        copy, options = tmp_path / f"copy_of_{trace.stem}.{ending}", {"modules": False} if flags else {}
        graphlabel.annotate(trace, copy, labels=eager, **options)
        got, wanted = (
            graphlabel.summarize(copy).to_dict(),
            graphlabel.summarize(trace, labels=eager, **options).to_dict(),
        )
        assert (got["labels"], got["sources"]) == (wanted["labels"], wanted["sources"])


def test_a_cut_off_lender_is_reported(tmp_path):
    eager = Recording().eager(STEP).eager(STEP).write(tmp_path / "eager.json")
    eager.write_bytes(eager.read_bytes()[:-20])
    result = run("summarize", Recording().replay(STEP).write(tmp_path / "graph.json"), "--labels", eager)
    assert result.returncode == 0
    assert "cut off" in result.stderr


def test_equal_replays_are_aligned_once(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(lend, "align_in_order", lambda *args: calls.append(1) or alignment.align_in_order(*args))
    graph, eager = Recording(), Recording()
    for _ in range(20):
        graph.replay(STEP)
        eager.step(lambda r: r.eager(STEP))
    assert borrow(tmp_path, graph, eager).paths == [paths_of(STEP)] * 20
    assert len(calls) == 1


def test_a_long_replay_needs_only_a_narrow_table(tmp_path, monkeypatch):
    step = model(600)
    shown = step[:500] + step[501:]
    monkeypatch.setattr(alignment, "MAX_CELLS", 10 * len(step))
    assert borrow(tmp_path, Recording().replay(shown), Recording().eager(step)).paths == [paths_of(shown)]
    monkeypatch.setattr(alignment, "MAX_CELLS", len(step))
    result = borrow(tmp_path, Recording().replay(shown), Recording().eager(step))
    assert (set(result.paths[0]), result.warnings) == ({()}, {"borrow_limit": 1})


def test_a_kernel_more_at_the_end_is_not_taken_for_far_off_work_outside_the_graph(tmp_path):
    step, after = model(8), [Work(f"k{n}", "optimizer") for n in range(15)]
    eager = Recording().eager([*step, *after, Work("fill", "optimizer")])
    result = borrow(tmp_path, Recording().replay([*step, Work("fill")]), eager)
    assert result.paths == [[*paths_of(step), ()]]


def test_records_lost_near_an_end_do_not_pull_its_events_inwards(tmp_path):
    step = model(3, ["a", "c", "b", "a", "b"])[1:]
    shown = [step[n] for n in (0, 2, 5, 6, 7, 8, 9, 13, 14, 15)]
    result = borrow(tmp_path, Recording().replay(shown), Recording().eager(step))
    assert_never_wrong(result, 0, shown)
    assert result.paths[0][-1] == ("model", "head")


def test_with_branches_a_stream_in_another_order_is_not_matched_by_counting(tmp_path):
    step = [*model(4), Work("nccl", "comm", stream=8)]
    shown = [step[0], step[-3], *step[1:-3], *step[-2:]]
    result = borrow(tmp_path, Recording().replay(shown), Recording().eager(step))
    assert_never_wrong(result, 0, shown)
    assert result.paths[0][-1] == ("comm",)


def test_branches_in_another_order_may_also_lack_a_record(tmp_path):
    main, side = model(6), [Work(f"nccl{n}", f"comm/{n}", stream=8) for n in range(6)]
    shown = [*main[:4], *side, *main[5:]]
    result = borrow(tmp_path, Recording().replay(shown), Recording().eager(main + side))
    assert_never_wrong(result, 0, shown)
    assert result.paths[0][4:10] == paths_of(side)


def test_a_slight_replay_is_trusted_once_a_second_one_agrees(tmp_path):
    step = model(2, "bcb")
    shown, eager = [step[0], step[1], step[5]], Recording().eager(step)
    assert borrow(tmp_path, Recording().replay(shown), eager).warnings == {"borrow_unconfirmed": 1}
    twice = borrow(tmp_path, Recording().replay(step[:3]).replay(step[:3]), eager)
    assert (twice.paths, twice.warnings) == ([paths_of(step[:3])] * 2, {})
    cut_off = borrow(tmp_path, Recording().replay(shown, launched=False), eager)
    assert cut_off.paths == [[("model", "embed"), ("model",), ("model",)]]


def test_a_varied_replay_that_stops_among_equal_layers_is_unconfirmed(tmp_path):
    step = model(2, "abcdefgh")
    shown, eager = [*step[:7], step[15]], Recording().eager(step)
    assert borrow(tmp_path, Recording().replay(shown), eager).warnings == {"borrow_unconfirmed": 1}
    assert_never_wrong(borrow(tmp_path, Recording().replay(shown, launched=False), eager), 0, shown)
    assert borrow(tmp_path, Recording().replay(shown).replay(shown), eager).warnings == {}


@pytest.mark.xfail(strict=True, reason="it looks just like a graph of the forward, whose last kernel comes again later")
def test_lost_records_that_leave_exactly_another_stretch_of_the_step(tmp_path):
    step = [Work(name, f"part {index}") for index, name in enumerate("abcdefghxyh")]
    shown = [*step[:7], step[-1]]
    result = borrow(tmp_path, Recording().replay(shown), Recording().eager(step))
    if not result.warnings:
        assert_never_wrong(result, 0, shown)


def test_ops_stand_in_below_torch_s_own_ranges(tmp_path):
    region = "Torch-Compiled Region: 0/0/## Call CompiledFxGraph f7zr ##"
    eager = with_ops(Recording().eager([Work("gemm", f"{region}/aten::mm"), Work("relu", f"{region}/triton_relu")]))
    for event in eager.events:
        if event["name"] in ("Torch-Compiled Region: 0", "0"):
            event["name"] = "Torch-Compiled Region: 0/0"
        elif event["name"].startswith("## Call"):
            event["cat"] = "user_annotation"
    result = borrow(tmp_path, Recording().replay([Work("gemm"), Work("relu")]), eager)
    assert result.paths == [[("aten::mm",), ("triton_relu",)]]


def test_the_example_in_the_docs(tmp_path):
    layers = [Work(name, f"net/{layer}") for layer in range(3) for name in ("norm", "gemm")]
    net = [Work("embed", "net/embed"), *layers, Work("head", "net/head")]
    eager = Recording()
    for _ in range(2):
        eager.step(lambda r: r.eager([Work("load", "data"), *net, Work("adam", "optimizer")]))
    result = borrow(tmp_path, Recording().replay(net).replay(net).replay(net[:3] + net[5:]), eager)
    assert result.paths == [paths_of(net)] * 2 + [[("net", "embed"), *[("net",)] * 4, ("net", "head")]]
    assert result.warnings == {"partial_replay": 1, "ambiguous_label": 4}


def test_a_copy_that_the_first_release_annotated_gets_today_s_dtypes_and_no_modules_by_that(tmp_path):
    stored = map_graph("g", [("gemm", "mlp", {"id": None, "dtypes": ["c10::BFloat16", "float"]})])
    stored["pinned"] = {"source": "borrowed", "correlations": [1]}
    packed = labelmap.pack(labelmap.loads(write_map(tmp_path / "m.json", stored).read_bytes(), "m"))
    recording = with_modules(Recording().replay([Work("gemm")], ("Net_0",)))
    result = label(recording.write(tmp_path / "copy.json", graphlabel_annotation_labels=packed))
    assert result.labelled.replays.match[0].scopes.graph.nodes[0].dtypes == ("bfloat16", "float32")
    assert result.paths == [[("mlp",)]]
