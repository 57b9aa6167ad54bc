"""Each finding, from a made-up trace that has just that to find. Times are in microseconds."""

import pytest

import graphlabel
from tests.analyse.made_up import eager, paper, replay
from tests.support import cpu, gpu, launch, shared, write_trace


def found(trace, **options):
    return {finding.code: finding for finding in graphlabel.summarize(trace, **options).findings}


def back_to_back(path, kernels, label=lambda number: None):
    """`(name, duration)` or `(name, duration, category)` with no gaps, all launched well ahead."""
    events, now = [], 100 + 10 * len(kernels)
    for number, (name, duration, *kind) in enumerate(kernels):
        events += [launch(number + 1, 100 + 10 * number), gpu(name, number + 1, now, duration, *kind)]
        events += [cpu(text, 99 + 10 * number, 5) for text in [label(number)] if text]
        now += duration
    return write_trace(path, events)


def test_they_are_the_three_with_most_elapsed_time_at_stake(tmp_path):
    trace, labels = paper(tmp_path)
    findings = graphlabel.summarize(trace, labels=labels).findings
    assert [(finding.code, finding.path, finding.time_ns) for finding in findings] == [
        ("idle_between_replays", (), (490 + 384) * 1000),
        ("outside_graphs", ("opt",), (61 + 42) * 1000),
        ("largest_kernel", (), 102_000 * 138 // 178),
    ]
    assert "437 µs per step (79%)" in findings[0].message


def test_an_eager_trace_says_what_a_graph_could_save_and_where(tmp_path):
    step = [("model/attn", 1)] * 8 + [("loss", 1)] * 2
    finding = found(eager(tmp_path / "t", [step] * 3))["eager_launches"]
    assert finding.path == ("model", "attn")
    assert "could save at most 100 µs per step (91%), 80% of it in model/attn" in finding.message


def test_a_long_pause_of_the_cpu_is_not_put_down_to_launches(tmp_path):
    events = [launch(1, 100), gpu("k", 1, 103, 500), cpu("next", 9000, 10), launch(2, 9001), gpu("k", 2, 9004, 500)]
    findings = found(write_trace(tmp_path / "t", events))
    assert "eager_launches" not in findings and findings["cpu_pauses"].path == ("next",)


@pytest.mark.parametrize(
    "gaps, code, other",
    [([2] * 40, "gaps_in_replays", "stalls_in_replays"), ([0, 80], "stalls_in_replays", "gaps_in_replays")],
)
def test_one_stall_is_not_gaps_inside_replays(tmp_path, gaps, code, other):
    kernels, now = [], 100
    for node, gap in enumerate([0, *gaps]):
        kernels.append((node, f"k{node}", now + gap, 10))
        now += gap + 10
    findings = found(write_trace(tmp_path / "t", replay(1, 90, kernels)))
    assert findings[code].time_ns == 80_000 and other not in findings


def test_a_kernel_that_dominates_counts_all_its_variants(tmp_path):
    kernels = [(f"void marlin_moe_wna16::Marlin<{n}>(int)", 25) for n in (1, 2)] + [(f"k{n}", 10) for n in range(5)]
    assert found(back_to_back(tmp_path / "t", kernels))["largest_kernel"].message.startswith("Marlin (moe) is 50%")


def test_a_larger_category_outweighs_a_large_kernel(tmp_path):
    kernels = [("sgemm", 30), *((f"add_{n}", 10) for n in range(7))]
    message = found(back_to_back(tmp_path / "t", kernels))["largest_category"].message
    assert message.startswith("elementwise kernels are 70%")


@pytest.mark.parametrize(("us", "waits"), [(6, True), (60, False)])
def test_a_faster_kernel_helps_only_once_the_gpu_no_longer_waits(tmp_path, us, waits):
    message = found(eager(tmp_path / "t", [[("x", us, "sgemm")] * 3] * 3))["largest_kernel"].message
    assert ("once the GPU no longer waits" in message) == waits


def test_a_range_around_nearly_everything_is_no_place_to_look(tmp_path):
    trace = back_to_back(tmp_path / "t", [(f"k{n}", 2) for n in range(20)], lambda n: "step" if n else "copy")
    assert found(trace)["tiny_kernels"].message.endswith("of the summed kernel time: fuse them.")


def test_calls_that_the_start_of_the_trace_cut_short_do_not_stand_out():
    graph, lender = (shared(f"traces/leimao_manual_{name}.json.gz") for name in ("graph", "eager"))
    findings = graphlabel.summarize(graph, labels=lender, auto=True).findings
    assert [finding.path for finding in findings if "(launch not recorded)" in finding.path] == []


def test_the_wait_for_a_straggler_is_not_found_again_as_communication():
    findings = found(shared("cases/faults/ranks_fused_allreduce"), jobs=1)
    assert findings["straggler"].message.startswith("Rank 2")
    assert not findings.keys() & {"exposed_communication", "waiting_for_ranks"}


@pytest.mark.parametrize("label", [lambda n: None, lambda n: "all", lambda n: f"module{n}"])
def test_tiny_kernels_are_found_however_finely_they_are_labelled(tmp_path, label):
    trace = back_to_back(tmp_path / "t", [(f"k{n}", 2 if n % 2 else 18) for n in range(20)], label)
    assert found(trace)["tiny_kernels"].time_ns == 20_000


def test_copies_and_communication_that_nothing_hides(tmp_path):
    kernels = [("Memcpy HtoD", 40, "gpu_memcpy"), ("ncclKernel", 60), *((f"k{n}", 10) for n in range(10))]
    findings = found(back_to_back(tmp_path / "t", kernels, lambda n: "sync" if n == 1 else None))
    assert [(code, finding.time_ns) for code, finding in findings.items()] == [
        ("exposed_communication", 60_000),
        ("exposed_copies", 40_000),
    ]
    assert findings["exposed_communication"].path == ("sync",)


def test_a_trifle_is_no_finding(tmp_path):
    kernels = [("ncclKernel", 6), *[("tiny", 1)] * 5, *((f"k{n}", 100) for n in range(10))]
    assert found(back_to_back(tmp_path / "t", kernels)) == {}


def test_a_trifle_of_a_mostly_idle_step_is_no_finding(tmp_path):
    trace = eager(tmp_path / "t", [[("x", 0.5)] * 20 + [("x", 2, "ncclKernel")]] * 3)
    assert "exposed_communication" not in found(trace)


def test_the_largest_gain_of_a_real_decode_step():
    trace, capture = (shared(f"traces/tl_sglang_decode_{part}.json.gz") for part in ("replay", "capture"))
    options = {"labels": capture, "auto": True}
    assert "tiny_kernels" in found(trace, auto=True) and "tiny_kernels" in found(trace, **options)
    gain = found(trace, peak_flops=1307e12, peak_bandwidth=5.3e12, **options)["roofline_gain"]
    # 36 calls of 67.2 µs, each of which moves 203 MB: 38.3 µs at 5.3 TB/s.
    assert gain.path[-1] == "MergedColumnParallelLinear_*" and "57% of the memory limit" in gain.message
    assert gain.time_ns == pytest.approx(36 * (67_200 - 38_300), rel=0.02)


@pytest.mark.parametrize(
    "kernel, could_be_lower",
    [
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n", True),
        ("void gemm_kernel<__half>(int4 const*, uint8_t*)", True),
        ("Cijk_Alik_Bljk_BBS_BH_MT128x128x64_MI16x16x1", True),
        ("sm90_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n", False),
        ("void marlin::Marlin<__half, 256>(int4 const*)", False),
        ("void deep_gemm::sm90_fp8_gemm_1d2d_impl<128u>(float*)", False),
        ("Cijk_Alik_Bljk_F8BS_BH_MT128x128x64_MI16x16x1", False),
    ],
)
def test_lower_precision_is_no_advice_for_a_quantised_kernel(tmp_path, kernel, could_be_lower):
    message = found(back_to_back(tmp_path / "t", [(kernel, 500)]))["largest_kernel"].message
    assert ("lower precision" in message, "8 bits or fewer" in message) == (could_be_lower, not could_be_lower)
