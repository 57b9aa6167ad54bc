"""Inferred blocks in made-up sequences."""

import re

import pytest

from tests.attribute.inferred.models import LAYER, Kernel, blocks, eager, layer_of_each, layers, model, write
from tests.support import graph, rows_by_path, write_map
from trace_tools.api import summarize

POSITIONS = [f"#{number:02} {name}" for number, name in enumerate(LAYER, 1)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def piecewise(kernels):
    launches = [[]]
    for kernel in kernels:
        launches += [[kernel], []] if kernel.name == "flash_fwd" else [[*launches.pop(), kernel]]
    return launches


@pytest.mark.parametrize("marker", ["ProfilerStep#{}", None], ids=["steps", "no steps"])
@pytest.mark.parametrize("launched", [lambda kernels: [kernels], eager, piecewise], ids=["graph", "eager", "piecewise"])
def test_each_layer_is_a_block_with_a_part_per_position(path, launched, marker):
    found = blocks(write(path, [launched(model())] * 4, marker))
    assert list(found) == ["A"]
    assert layer_of_each(found["A"]) == [0, 1, 2, 3, 4, 5]
    assert [(row["events"], row["positions"]) for row in found["A"]] == [(4 * 9, POSITIONS)] * 6


def test_a_block_is_inferred_and_is_no_label(path):
    summary = summarize(write(path, [[model()]]), repeats=True).to_dict()
    assert (summary["sources"]["inferred"], summary["labelled_ns"]) == (54, 0)
    assert summary["labels"][0]["time_ns"] == summarize(path).to_dict()["labels"][0]["time_ns"]


def test_folding_merges_the_blocks_and_keeps_two_calls_of_one_kernel_apart(path):
    names = ["rms_norm", "gemm", "flash_fwd", "gemm", "triton_poi_fused_3"]
    rows = rows_by_path(summarize(write(path, [[model(names)]] * 2), repeats=True, fold=True))
    below = {parts[1]: row["calls"] for parts, row in rows.items() if len(parts) == 2}
    assert below == {f"#0{number} {name}": 12 for number, name in enumerate(names, 1)}
    assert rows["(block A.*)",]["calls"] == 12


def test_a_very_long_series_has_its_positions_only_in_the_table_of_its_kernels(path, monkeypatch):
    write(path, [[model()]] * 2)
    usual = summarize(path, auto=True)
    monkeypatch.setattr("trace_tools.attribute.inferred._MOST_POSITION_PATHS", 6 * 9 - 1)
    long = summarize(path, auto=True)
    assert long.to_dict()["blocks"] == usual.to_dict()["blocks"]
    assert [kernel.events for kernel in long.blocks[0].kernels] == [2 * 6] * 9
    rows = rows_by_path(long)
    assert list(rows) == [(), ("(block A.*)",)]
    assert [rows["(block A.*)",][field] for field in ("instances", "calls", "events")] == [6, 12, 2 * 6 * 9]
    assert len(rows_by_path(summarize(path, repeats=True, fold=True))) == 2 + 9


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda kernels: kernels.__setitem__(1, Kernel("embed_rms_norm")), id="first begins otherwise"),
        pytest.param(lambda kernels: kernels.__setitem__(2, Kernel("other_gemm")), id="first has another kernel"),
        pytest.param(lambda kernels: kernels.insert(3, Kernel("cast")), id="first has one more"),
        pytest.param(lambda kernels: kernels.__setitem__(54, Kernel("last_gemm", 6)), id="last ends otherwise"),
        pytest.param(lambda kernels: kernels.__delitem__(30), id="one is lost"),
        pytest.param(lambda kernels: kernels.__delitem__(slice(21, 26)), id="five are lost"),
    ],
)
def test_a_block_may_differ_a_little(path, edit):
    kernels = model()
    edit(kernels)
    found = blocks(write(path, [[kernels]]))["A"]
    assert layer_of_each(found) == [0, 1, 2, 3, 4, 5]
    assert sum(row["events"] for row in found) == len(kernels) - 4
    assert all(set(row["positions"]) <= set(POSITIONS) for row in found)


def test_dense_layers_and_then_experts_are_two_patterns(path):
    experts = [*LAYER[:6], "router_gemm", "topk_softmax", "moe_align", "moe_up", "moe_act", "moe_down", "moe_sum"]
    found = blocks(write(path, [[[*layers(LAYER, 3), *layers(experts, 8, first=3), Kernel("head_gemm")]]]))
    assert (layer_of_each(found["A"]), layer_of_each(found["B"])) == ([0, 1, 2], list(range(3, 11)))


def test_layers_that_alternate_are_one_block_together(path):
    linear = ["rms_norm", "in_gemm", "causal_conv1d", "l2norm", "delta_rule", "gate", "cast", "mix_gemm", "add", "up"]
    found = blocks(write(path, [[model(linear * 3 + LAYER, 5)]]))
    assert [row["events"] for row in found["A"]] == [39] * 5


def test_a_loop_over_experts_stays_inside_its_layer(path):
    names = [*LAYER[:6], *["gather", "up_gemm", "silu", "down_gemm", "scatter"] * 8]
    found = blocks(write(path, [eager(model(names, 12))]))
    assert {name: layer_of_each(rows) for name, rows in found.items()} == {"A": list(range(12))}


@pytest.mark.parametrize("marker", ["ProfilerStep#{}", None], ids=["steps", "no steps"])
def test_forward_and_backward(path, marker):
    backward = [f"{name}_bwd_{which}" for name in reversed(LAYER) for which in ("a", "b")]
    step = [*model(), Kernel("loss"), *layers(backward, 6), Kernel("fused_adam")]
    found = blocks(write(path, [eager(step)] * 5, marker))
    assert {name: [row["events"] for row in rows] for name, rows in found.items()} == {"A": [45] * 6, "B": [90] * 6}


def test_micro_batches_in_one_step_share_their_blocks(path):
    assert layer_of_each(blocks(write(path, [eager(model(count=8) * 4)]))["A"]) == list(range(8))


def test_two_towers_side_by_side_have_a_pattern_each(path):
    left = [kernel._replace(stream=1) for kernel in layers(LAYER, 8)]
    right = [kernel._replace(stream=2) for kernel in layers(["conv2d", "batch_norm", "relu", "pool", "drop"], 10)]
    pace = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6, 2, 6, 4, 3, 3, 8, 3, 2, 7, 99, 99]
    mixed = []
    for turn, count in enumerate(pace):
        side = (left, right)[turn % 2]
        mixed += side[:count]
        del side[:count]
    found = blocks(write(path, [[mixed]]))
    assert sorted(map(layer_of_each, found.values())) == [list(range(8)), list(range(10))]


def test_launch_shapes_tell_apart_what_names_do_not(path):
    kernels = [Kernel("kernel", layer + 1, grid=grid) for layer in range(7) for grid in (8, 3, 5, 64, 2)]
    assert layer_of_each(blocks(write(path, [[kernels]]))["A"]) == list(range(7))


def test_batch_sizes_share_a_pattern_but_prefill_and_decode_do_not(path):
    small = [name.replace("_gemm", "_gemv") if name[0] in "qo" else name for name in LAYER]
    ranges = [f"execute_context_{n}({n})_generation_{m}({m})" for n, m in ((1, 0), (0, 8), (0, 8), (0, 1))]
    write(path, [[model()], [model()], [model()], [model(small)]], ranges)
    found = blocks(path, engine_steps=True)
    assert {name: rows[0]["events"] for name, rows in found.items()} == {"A": 27, "B": 9}
    assert found["A"][0]["positions"] == POSITIONS


def test_blocks_go_below_a_range_and_never_across_two_entries(path):
    first, second = layers(LAYER, 4)[:-5], layers(LAYER, 4, first=3)[4:]
    found = blocks(write(path, [["half", *eager(first), "half", *eager(second)]]))
    assert list(found) == ["half/A"]
    assert sum(row["events"] for row in found["half/A"]) == 6 * 9


@pytest.mark.parametrize("others", [1, 6])
def test_a_range_in_each_layer_does_not_end_the_search(path, others):
    inside = eager([Kernel("ncclKernel")] * others)
    launches = [each for n in range(6) for each in (*eager(layers(LAYER, 1, n)), "nccl", *inside, "")]
    assert layer_of_each(blocks(write(path, [launches]))["A"]) == [0, 1, 2, 3, 4, 5]
    assert rows_by_path(summarize(path, repeats=True))["nccl",]["self_events"] == 6 * others


def test_proven_labels_stay_as_they_are(path, tmp_path):
    kernels = layers(LAYER, 6)
    labels = write_map(
        tmp_path / "map.json", graph("g", [(k.name, f"layers.{k.us - 1}", {"id": None}) for k in kernels])
    )
    write(path, [[kernels]])
    with_blocks, without = (summarize(path, labels=labels, repeats=choice).to_dict() for choice in (True, False))
    assert with_blocks["labelled_ns"] == with_blocks["labels"][0]["time_ns"]
    assert with_blocks["labels"] == without["labels"]


def test_one_kernel_again_and_again_is_no_block(path):
    assert blocks(write(path, [eager([Kernel("add")] * 100)])) == {}


@pytest.mark.parametrize("names", [LAYER, list("qwertyuiop")], ids=["natural start", "none"])
def test_recordings_that_begin_anywhere_in_a_layer_agree_on_its_positions(path, names):
    found = [
        blocks(write(path, [eager(layers(names, 8)[start : start + 5 * len(names) + 4])], None)) for start in (2, 5)
    ]
    assert found[0]["A"][1]["positions"] == found[1]["A"][1]["positions"]


def test_a_label_that_reads_like_a_block_is_still_a_label(path):
    summary = summarize(write(path, [["(block A.0)", *eager([Kernel("add")])]]), repeats=True)
    assert summary.labelled_ns == 1000


def test_a_blocks_list_has_the_kernels_with_a_label_of_their_own(path):
    def layer(number):
        before, attention, after = (layers(names, 1, number) for names in (LAYER[:3], LAYER[3:4], LAYER[4:]))
        once = ["log", [Kernel("sum")], ""] if number == 2 else []
        return [*eager(before), "attention", attention, "", *eager(after), *once]

    summary = summarize(write(path, [[each for number in range(6) for each in layer(number)]]), repeats=True)
    (pattern,) = summary.blocks
    (kernel,) = pattern.labelled_kernels
    assert (kernel.position, kernel.label, kernel.events, kernel.mean_ns) == (
        "#03+01 flash_fwd",
        ("attention",),
        6,
        3500,
    )
    assert (len(pattern.kernels), pattern.time_ns) == (8, 8 * 21_000)
    assert rows_by_path(summary)["attention",]["time_ns"] == 21_000
    assert re.search(r"#03 rotary.*\n#03\+01 flash_fwd.*\n#04 out_gemm", str(summary))
