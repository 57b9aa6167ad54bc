"""How calls add up per label, and which peaks they are held against."""

import json

import pytest

from tests.analyse.roofline.calls import H100, T, kernel, op, summary, total
from tests.support import cpu, graph, rows_by_path, shared, warning_counts, write_map
from trace_tools.api import summarize
from trace_tools.model import markers

#: 2e12 FLOPs, and 6e8 bytes.
BIG = ("mm", T(10_000, 10_000), T(10_000, 10_000))
BIG_FP32 = ("mm", *[T(10_000, 10_000, dtype="float")] * 2)


def test_a_call_counts_once_however_its_ops_nest_and_however_many_kernels_it_runs(tmp_path):
    q = T(1, 2, 8, 4)
    events = [
        op("scaled_dot_product_attention", q, q, q, at=1000, lasts=90),
        op("_scaled_dot_product_flash_attention", q, q, q, 0.0, False, at=1001, lasts=80),
        op("copy_", q, q, at=1002, lasts=10),
        op("_flash_attention_forward", *[T(1, 8, 2, 4)] * 3, None, None, 8, 8, 0.0, False, at=1020),
        *kernel(1005, 1),
        *kernel(1030, 3, "main"),
        *kernel(1040, 3),
    ]
    row = total(tmp_path, events)
    assert (row["flops"], row["bytes"], row["modelled_ns"]) == (2 * 2 * 2 * 8 * 8 * 4, 4 * 128, 7000)
    assert rows_by_path(summary(tmp_path, events, by="kernel"))["main",]["flops"] == round(2048 * 3 / 7)


def test_the_ideal_time_is_summed_over_calls_and_rates_leave_out_what_has_no_formula(tmp_path):
    events = [
        op(*BIG),
        *kernel(us=4000),
        op("fill_", T(335, 10**6), 0, at=2000),
        *kernel(2020, 400),
        *kernel(3000, 600),
    ]
    found = summary(tmp_path, events)
    row = rows_by_path(found)[()]
    assert (row["modelled_ns"], row["compute_bound_ns"]) == (4_400_000, 4_000_000)
    assert row["ideal_ns"] == round(2e12 / 989e3 + 200_000)
    text = " ".join(str(found).split())
    assert all(part in text for part in ("88.0%", " 455 ", " 51% ", "989 TFLOP/s in bf16", H100))


@pytest.mark.parametrize(
    ("card", "call", "name", "teraflops"),
    [
        ("NVIDIA A10", BIG, "k", 125),
        ("NVIDIA A100-SXM4-40GB", BIG, "k", 312),
        ("A100-SXM4-40GB", BIG_FP32, "ampere_sgemm_128x64_nn", 19.5),
        ("A100-SXM4-40GB", BIG_FP32, "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64>(Params)", 156),
        (H100, BIG_FP32, "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", 494.5),
        (H100, BIG_FP32, "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma", 67),
        (H100, ("_scaled_mm", *[T(10_000, 10_000, dtype="c10::Float8_e4m3fn")] * 2), "k", 1979),
    ],
)
def test_the_card_the_dtype_and_the_kernel_pick_the_peak(tmp_path, card, call, name, teraflops):
    assert total(tmp_path, [op(*call), *kernel(name=name)], card=card)["ideal_ns"] == round(2e12 / teraflops / 1e3)


@pytest.mark.parametrize("card", ["", "NVIDIA A10M", "NVIDIA GeForce RTX 4090 Laptop GPU", "AMD Radeon Graphics"])
def test_an_unknown_card_gets_rates_and_is_told_the_flags(tmp_path, card):
    events = [op(*BIG), *kernel(us=4000)]
    found = summary(tmp_path, events, card)
    assert (rows_by_path(found)[()]["flops"], rows_by_path(found)[()]["ideal_ns"]) == (2 * 10**12, None)
    assert "--peak-flops" in found.warnings[0].message
    assert total(tmp_path, events, card=card, peak_flops=1e15, peak_bandwidth=1e12)["ideal_ns"] == 2_000_000
    assert total(tmp_path, events, card=card, peak_flops=1e15, peak_bandwidth=1e11)["ideal_ns"] == 6_000_000


def test_a_dtype_without_a_peak_is_left_out_of_the_share(tmp_path):
    doubles = op("mm", *[T(100, 100, dtype="double")] * 2, at=2000)
    found = summary(tmp_path, [op(*BIG), *kernel(us=4000), doubles, *kernel(2020, 50)])
    row = rows_by_path(found)[()]
    assert (row["modelled_ns"], row["rated_ns"], warning_counts(found)) == (4_050_000, 4_000_000, {"unknown_peak": 1})


def test_over_the_limit_is_shown_and_explained(tmp_path):
    text = " ".join(str(summary(tmp_path, [op("fill_", T(335, 10**6), 0), *kernel(us=100)])).split())
    assert " 200% " in text and "cache" in text


def test_without_shapes_the_user_learns_how_to_get_them(tmp_path):
    found = summary(tmp_path, [cpu("aten::mm", 1000, 50, "cpu_op"), *kernel()])
    assert warning_counts(found) == {"no_shapes": 1}
    assert "record_shapes=True" in found.warnings[0].message and "ops=True" in found.warnings[0].message


@pytest.mark.parametrize(
    ("name", "moved"), [("Memcpy HtoD (Pinned -> Device)", 0), ("Memcpy DtoD (Device -> Device)", 32)]
)
def test_a_copy_from_the_host_is_not_bound_by_the_gpus_memory(tmp_path, name, moved):
    assert total(tmp_path, [op("copy_", T(8), T(8)), *kernel(name=name, cat="gpu_memcpy")])["bytes"] == moved


@pytest.mark.parametrize(
    ("collective", "sent", "received", "on_bus"),
    [
        ("allreduce", 800, 800, 2400),
        ("_allgather_base", 200, 800, 1200),
        ("reduce_scatter", 800, 200, 1200),
        ("broadcast", 800, 800, 1600),
    ],
)
def test_collectives_get_their_size_and_bus_bytes(tmp_path, collective, sent, received, on_bus):
    args = {"Collective name": collective, "In msg nelems": sent, "Out msg nelems": received, "Group size": 4}
    row = total(tmp_path, kernel(name="ncclDevKernel", args=args | {"dtype": "BFloat16"}))
    assert (row["comm_bytes"], row["bus_bytes"], row["bus_ns"], row["modelled_ns"]) == (1600, on_bus, 10_000, 0)


def declaring(name, at, lasts, **work):
    return cpu(markers.label_marker(name, {markers.WORK_KEY: [work.get("flops"), work.get("bytes")]}), at, lasts)


@pytest.mark.parametrize(("inner", "expected"), [(100, 100), (5000, 750)], ids=["fits", "does not fit"])
def test_declared_work_replaces_the_formulas_below_it(tmp_path, inner, expected):
    events = [declaring("outer", 990, 2000, flops=1000, bytes=64), op(*BIG), *kernel(us=10)]
    rows = rows_by_path(summary(tmp_path, [*events, declaring("inner", 2000, 50, flops=inner), *kernel(2020, 30)]))
    assert [rows["outer",][field] for field in ("flops", "bytes", "modelled_ns")] == [1000, 64, 40_000]
    assert rows["outer", "inner"]["flops"] == expected


def test_a_captured_call_counts_once_per_replay(tmp_path):
    call = {"op": "aten::mm", "inputs": [{"shape": shape, "dtype": "float16"} for shape in ([3, 5], [5, 7])]}
    nodes = [(name, "proj", {"id": None, "call": 0}) for name in ("gemm", "splitk")]
    labels = write_map(tmp_path / "map.json", graph("g", nodes, calls=[call]))
    events = []
    for at in (1000, 2000, 3000):
        first, second = kernel(at, name="gemm"), kernel(at, name="splitk")[1]
        events += [first[0] | {"name": "cudaGraphLaunch"}, first[1], second | {"ts": second["ts"] + 20}]
    assert rows_by_path(summary(tmp_path, events, labels=labels))["proj",]["flops"] == 3 * 210
    assert rows_by_path(summary(tmp_path, events, labels=labels, replays="1"))["proj",]["flops"] == 210
    assert rows_by_path(summary(tmp_path, events, labels=labels, by="shape"))["mm 3×5 @ 5×7 fp16",]["calls"] == 3


@pytest.mark.parametrize(
    "name",
    [
        *(
            "traces/tl_h100_qwen",
            "traces/leimao_manual_eager",
            "cases/flops/tl_h100_vit",
            "cases/flops/tl_mi300_compiled",
        ),
        *("traces/tl_sglang_decode_capture", "traces/tl_vllm_piecewise_capture"),
    ],
)
def test_real_traces_give_what_an_independent_script_does(name):
    """A capture runs no kernels, so it is judged through its replay."""
    expected = json.loads(shared("cases/flops/expected.json").read_text())[f"{name.rpartition('/')[2]}.json.gz"]
    labels = shared(f"{name}.json.gz") if "capture" in name else None
    found = summarize(shared(f"{name.replace('capture', 'replay')}.json.gz"), labels=labels, by="shape", depth=1)
    for op_name, figures in expected.items():
        rows = [row for path, row in rows_by_path(found).items() if path and f"aten::{path[0].split()[0]}" == op_name]
        assert [sum(row[field] for row in rows) for field in ("flops", "calls")] == [figures["flops"], figures["calls"]]
        assert sum(row["bytes"] for row in rows) == pytest.approx(figures["tracelens"]["bytes"], rel=0.001)


def test_sglangs_gate_and_up_projection_runs_at_the_share_that_tracelens_gives():
    replay, capture = (shared(f"traces/tl_sglang_decode_{which}.json.gz") for which in ("replay", "capture"))
    rows = rows_by_path(summarize(replay, labels=capture, roofline=True, fold=True))
    (row,) = (row for path, row in rows.items() if path[-1:] == ("MergedColumnParallelLinear_*",))
    assert row["ideal_ns"] / row["modelled_ns"] == pytest.approx(0.58, abs=0.015)
