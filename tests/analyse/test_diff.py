import random

import pytest

import graphlabel
from tests.analyse.edits import Editable
from tests.analyse.made_up import eager, engine, paper
from tests.analyse.test_ranks import job
from tests.support import cpu, gpu, launch, shared, warning_counts, write_trace

LABELLED = [
    ("traces/leimao_manual_graph.json.gz", "cases/rtx5080/labels.json"),
    ("cases/b200/with_ids.json.gz", "cases/b200/labels.json"),
]


def verdicts(diff):
    return {"/".join(row.path): row.verdict for row in diff.labels}


@pytest.fixture
def between(tmp_path):
    """Compares two traces of one label from its time in each step."""

    def compare(before, after, **options):
        traces = (eager(tmp_path / str(n), [[("x", us)] for us in side]) for n, side in enumerate((before, after)))
        return graphlabel.diff(*traces, **options)

    return compare


def test_on_paper_with_traces_of_different_lengths(tmp_path):
    old = [("m/slow", 100, "gemm"), ("m/fast", 50), ("m/still", 200), ("gone", 10)]
    new = [("m/slow", 100, "gemm_v2"), ("m/slow", 20, "cast"), ("m/fast", 40), ("m/still", 202)]
    result = graphlabel.diff(eager(tmp_path / "a", [old] * 2), eager(tmp_path / "b", [new] * 3 + [[*new, ("new", 8)]]))
    rows = [(row.path, row.before_ns, row.after_ns, row.verdict) for row in result.labels]
    assert rows == [
        ((), 360_000, 364_000, "same"),
        (("m",), 350_000, 362_000, "slower"),
        (("m", "slow"), 100_000, 120_000, "slower"),
        (("m", "fast"), 50_000, 40_000, "faster"),
        (("m", "still"), 200_000, 202_000, "same"),
        (("gone",), 10_000, None, "removed"),
        (("new",), None, 2_000, "added"),
    ]
    assert (result.labels[2].kernels_added, result.labels[2].kernels_removed) == (("gemm_v2", "cast"), ("gemm",))
    assert (result.before.steps, result.after.steps, result.failed, result.warnings) == (2, 4, (), ())
    assert result.to_pandas()["after_ns"].isna().tolist() == [row[2] is None for row in rows]


@pytest.mark.parametrize(
    "before, after, verdict",
    [
        pytest.param([100], [103], "unclear", id="one step each"),
        pytest.param([100], [200], "slower", id="one step each, twice as slow"),
        pytest.param([100], [101], "same", id="under the threshold"),
        pytest.param([100], [90, 130, 110], "unclear", id="one step against noisy ones"),
        pytest.param([100] * 6 + [400], [120] * 8 + [500], "slower", id="preempted steps hide nothing"),
        pytest.param([100] * 4 + [400], [120] * 5, "slower", id="nor does one that turns the mean round"),
        pytest.param([100] * 7, [100] * 6 + [400], "unclear", id="one preempted step proves nothing"),
        pytest.param([100] * 12, [100, 100, 100, 400] * 3, "slower", id="slow steps that come again and again"),
        pytest.param([100, 100, 400] * 4, [100, 100, 100, 400] * 3, "unclear", id="as they did before"),
        pytest.param([100, 300, 200, 150], [90, 270, 181, 135], "faster", id="the same data in both runs"),
        pytest.param([100, 300, 200], [270, 181, 90], "unclear", id="other data"),
    ],
)
def test_verdicts(between, before, after, verdict):
    assert between(before, after).labels[1].verdict == verdict


def test_noise_alone_is_rarely_a_change(tmp_path):
    rng = random.Random(0)
    steps = [[(f"x{n}", round(rng.gauss(100, 10))) for n in range(200)] for _ in range(20)]
    found = verdicts(graphlabel.diff(eager(tmp_path / "a", steps[:10]), eager(tmp_path / "b", steps[10:])))
    assert sum(verdict != "same" for verdict in found.values()) > 50 and not {"slower", "faster"} & {*found.values()}


def test_fail_above_and_threshold(between):
    assert between([100] * 2, [106] * 2, fail_above="5%").failed == ((), ("x",))
    assert between([100] * 2, [105] * 2, fail_above="5%").failed == ()
    assert between([100] * 2, [80] * 2, fail_above="5%").failed == ()
    assert between([100] * 2, [101] * 2, fail_above="0.5%", match="x").failed == (("x",),)
    assert between([100] * 2, [106] * 2, fail_above="5%", depth=0).failed == ((),)
    assert between([100] * 2, [106] * 2, threshold="10%").labels[0].verdict == "same"
    with pytest.raises(graphlabel.InputError, match="would check nothing"):
        between([100], [106], fail_above="5%", match="typo")


@pytest.mark.parametrize("text", ["5", 0.05, "%", "-1%", "nan%", "inf%"])
def test_a_percentage_needs_its_sign(between, text):
    with pytest.raises(graphlabel.InputError, match="no percentage"):
        between([1], [1], fail_above=text)


def test_what_cannot_be_compared_is_said(tmp_path):
    trace, labels = paper(tmp_path)
    result = graphlabel.diff(trace, eager(tmp_path / "b", [[("x", 5)]], profiler_steps=False), labels=labels)
    assert warning_counts(result) == {"unlike_steps": 1, "partial_replay": 1}
    assert result.labels[0].before_ns == 77_500
    with pytest.raises(graphlabel.InputError, match="no whole step"):
        graphlabel.diff(trace, trace, labels=labels, steps=3)
    with pytest.raises(graphlabel.InputError, match="no GPU events"):
        graphlabel.diff(trace, eager(tmp_path / "c", [[]]))


@pytest.mark.parametrize("trace, labels", LABELLED)
def test_a_slowed_label_is_the_only_slower_leaf(trace, labels, tmp_path):
    trace, labels = shared(trace), shared(labels)
    editable = Editable(trace, labels)
    paths = [row.path for row in graphlabel.diff(trace, trace, labels=labels).labels]
    # A label that runs in one step only gives one time a side, which proves nothing.
    leaves = {path for path in paths[1:] if "copy_to_static" not in path[0]} - {path[:-1] for path in paths}
    assert len(leaves) >= 4
    for leaf in leaves:
        # Shortened and not lengthened, so that no kernel runs into the next.
        faster = editable.write(tmp_path / "fast", lambda path, name, leaf=leaf: 0.8 if path == leaf else 1)
        rows = graphlabel.diff(faster, trace, labels=labels).labels
        assert {row.path: row.verdict for row in rows if row.path in leaves and row.verdict != "same"} == {
            leaf: "slower"
        }


@pytest.mark.parametrize(
    "trace, labels",
    [
        LABELLED[0],
        *((f"traces/{name}.json.gz", None) for name in ("leimao_manual_eager", "hta_diff_test", "hta_graph_rank0")),
    ],
)
def test_two_halves_of_a_trace_are_neither_slower_nor_faster(trace, labels, tmp_path):
    trace, labels = shared(trace), labels and shared(labels)
    editable = Editable(trace, labels)
    steps = sorted(set(editable.step.values()) - {-1})
    first = steps[: len(steps) // 2]
    halves = (editable.write(tmp_path / str(n), keep=lambda step, n=n: (step in first) == n) for n in (True, False))
    rows = graphlabel.diff(*halves, labels=labels).labels
    large = [row for row in rows if max(row.before_ns or 0, row.after_ns or 0) > 0.01 * rows[0].before_ns]
    assert len(large) > 2 and {row.verdict for row in large} <= {"same", "unclear"}


def test_eager_against_graph():
    eager_run, graph_run = (shared(f"traces/leimao_manual_{kind}.json.gz") for kind in ("eager", "graph"))
    found = verdicts(graphlabel.diff(eager_run, graph_run, labels=eager_run, hide="## graph.replay ##"))
    # Only the graph's run copies its input into the static tensors.
    assert {path for path in found if found[path] in ("added", "removed")} == {"## copy_input_data ##"}
    assert found["## forward_pass ##/MLPModel_0/MLPBlock_1/Linear_1"] == "same"


def said(diff):
    return " ".join(str(diff).split())


def test_a_graph_removes_the_wait_for_launches():
    result = graphlabel.diff(*(shared(f"traces/leimao_manual_{kind}.json.gz") for kind in ("eager", "graph")))
    assert result.elapsed.verdict == "faster" and result.labels[0].verdict != "slower"
    assert "A step fell from 2.60 ms to 0.93 ms (-64.1%), because the wait for the CPU (launching" in said(result)


def test_each_gate_judges_its_own_figure(tmp_path):
    # `eager` leaves 10 µs before each kernel, so the same work in ten kernels takes longer.
    one, ten = eager(tmp_path / "a", [[("x", 100)]] * 3), eager(tmp_path / "b", [[("x", 10)] * 10] * 3)
    assert graphlabel.diff(one, ten).to_dict()["elapsed"].items() >= {"before_ns": 110_000, "after_ns": 200_000}.items()
    assert graphlabel.diff(one, ten, fail_above="5%").failed == ()
    assert graphlabel.diff(one, ten, fail_above="5%", gate="elapsed").failed == ((),)
    assert graphlabel.diff(ten, one, fail_above="5%", gate="elapsed").failed == ()
    with pytest.raises(graphlabel.InputError, match="Add --fail-above"):
        graphlabel.diff(one, ten, gate="elapsed")


@pytest.mark.parametrize(
    "by, slower",
    [("kernel", "sgemm"), ("category", "gemm"), ("graph", "(outside graphs)"), ("op", "(op not recorded)")],
)
def test_other_trees(tmp_path, by, slower):
    traces = (eager(tmp_path / str(us), [[("x", us, "sgemm"), ("x", 10, "k")]] * 2) for us in (100, 150))
    rows = graphlabel.diff(*traces, by=by, depth=1).labels
    assert [(row.path, row.change_ns) for row in rows[1:] if row.verdict != "same"] == [((slower,), 50_000)]


PREFILL, DECODE, SMALL_DECODE = (2, 0, [1000]), (0, 4, [100]), (0, 1, [40])


def test_another_mix_of_the_same_steps_is_no_change(tmp_path):
    before = engine(tmp_path / "a", [PREFILL, *[DECODE] * 8, *[SMALL_DECODE] * 2])
    after = engine(tmp_path / "b", [*[PREFILL] * 5, *[SMALL_DECODE] * 6, *[DECODE] * 3])
    result = graphlabel.diff(before, after, by="step")
    assert {change.verdict for change in (result.elapsed, *result.kinds, *result.labels)} == {"same"}
    assert (result.before.steps, result.after.steps, warning_counts(result)) == (11, 14, {})
    means = {row.path[0]: (row.before_ns, row.after_ns) for row in result.labels[1:]}
    assert means == {"prefill bs=2": (10**6,) * 2, "decode bs=4": (100_000,) * 2, "decode bs=1": (40_000,) * 2}


def test_a_slower_prefill_is_not_lost_among_decodes(tmp_path):
    before, after = (engine(tmp_path / str(us), [(2, 0, [us])] * 2 + [DECODE] * 200) for us in (1000, 1200))
    result = graphlabel.diff(before, after, engine_steps=True, fail_above="10%", gate="elapsed")
    assert [(change.kind, change.verdict) for change in result.kinds] == [("decode", "same"), ("prefill", "slower")]
    assert result.failed == ((),)
    (row,) = graphlabel.diff(before, after, fail_above="10%").check.rows
    assert (row.kind, row.verdict, row.after_ns) == ("prefill", "failed", 1_200_000)


def test_steps_that_are_not_alike_get_no_verdict(tmp_path):
    before, after = engine(tmp_path / "a", [DECODE] * 3), engine(tmp_path / "b", [SMALL_DECODE] * 3)
    result = graphlabel.diff(before, after, fail_above="5%")
    assert (result.exit_status, result.elapsed, result.kinds, result.labels[0].verdict) == (3, None, (), "unclear")
    assert warning_counts(result) == {"unlike_batches": 2} and "%" not in said(result).partition("warning")[0]
    assert [side.left_out[0].ns_per_token for side in (result.before, result.after)] == [110_000 / 4, 50_000]


def test_a_prefill_of_other_requests_is_left_out_and_the_kernels_are_still_listed(tmp_path):
    before = engine(tmp_path / "a", [PREFILL, *[DECODE] * 5])
    after = engine(tmp_path / "b", [(1, 0, [460]), *[(0, 4, [100, 30])] * 5])
    result = graphlabel.diff(before, after)
    assert [change.kind for change in result.kinds] == ["decode"] and warning_counts(result) == {"unmatched_steps": 2}
    assert [(kernel.name, kernel.before_ns, kernel.after_ns) for kernel in result.kernels] == [("k1", None, 30_000)]
    assert "Left out before: 1 prefill step of 200 tokens in 1.01 ms (5.05 µs per token)" in said(result)


def test_a_warning_about_both_traces_is_printed_once(tmp_path):
    trace, _ = paper(tmp_path)
    result = graphlabel.diff(trace, trace)
    assert [warning.code for warning in result.warnings].count("unlabelled_graph") == 2
    assert str(result).count("[unlabelled_graph]") == 1 and "each trace: 3 replays" in " ".join(str(result).split())


def test_a_change_of_shapes(tmp_path):
    def product(rows):
        args = {"Input Dims": [[rows, 64], [64, 32]], "Input type": ["float", "float"]}
        events = [cpu("aten::mm", 100, 10, "cpu_op", args=args), launch(1, 102), gpu("sgemm", 1, 110, 10)]
        return write_trace(tmp_path / str(rows), events)

    result = graphlabel.diff(product(8), product(16), roofline=True)
    before, after = result.roofline.before, result.roofline.after
    assert (before.flops, after.flops) == (2 * 8 * 64 * 32, 2 * 16 * 64 * 32)
    assert "8×64" in before.own_shapes[0].shape and "16×64" in after.own_shapes[0].shape
    assert after.own_shapes[0].shape in str(result)
    assert "No shape came or went" in str(graphlabel.diff(product(8), product(8), roofline=True))


def test_a_lone_gap_is_set_apart(tmp_path):
    def trace(name, gap):
        kernels = [gpu("a", 1, 110, 500), gpu("b", 2, 610 + gap, 500)]
        return write_trace(tmp_path / name, [launch(1, 100), launch(2, 104), *kernels])

    result = graphlabel.diff(trace("before", 0), trace("after", 50_000))
    assert "after, it is 1.00 ms without one gap of 50.0 ms." in " ".join(repr(result).split())
    elapsed = result.to_dict()["elapsed"]
    assert "before_lone_gap" not in elapsed
    assert elapsed["after_lone_gap"] == {"gap_ns": 50_000_000, "without_ns": 1_000_000}


def misleading(before, after, **options):
    sides = (shared(f"cases/misleading/{name}.json.gz") for name in (before, after))
    return graphlabel.diff(*sides, fail_above="5%", **options)


@pytest.mark.parametrize(
    "before, after, options, status, text",
    [
        ("accum_base", "accum_slow_optimizer", {}, 1, "A cycle of 4 steps rose from 70.0 ms to 100 ms (+42.9%)"),
        ("accum_base", "accum_slow_optimizer", {"gate": "elapsed"}, 1, "AdamW.step rose from 30.0 ms to 60.0 ms"),
        ("spikes_base", "spikes", {}, 1, "(+75.0%)"),
        ("pdl_off", "pdl_on", {"by": "kernel"}, 0, "(-14.8%)"),
        ("renamed_base", "renamed", {"match": "attn*"}, 1, "attn is now attn_v2"),
        ("renamed_base", "renamed", {"match": "attn"}, 1, "--match attn matches a label only before"),
        ("renamed", "renamed_base", {"match": "attn"}, 3, "Could not tell: --match attn matches a label only after"),
        ("spec_off", "spec_on", {}, 3, "32 tokens in 12.9 ms on average (403 µs per token)"),
    ],
)
def test_pairs_that_once_misled(before, after, options, status, text):
    result = misleading(before, after, **options)
    assert result.exit_status == status and text in said(result)
    assert ("Passed" in said(result)) == (status == 0)


def test_an_early_launch_adds_to_the_summed_time_and_not_to_the_judged():
    (norm,) = (row for row in misleading("pdl_off", "pdl_on", by="kernel").labels if row.path == ("rms_norm_kernel",))
    assert (norm.after_ns, norm.judged_after_ns, norm.verdict) == (6 * norm.before_ns, norm.before_ns, "same")


def test_a_real_engine_against_a_part_of_itself(tmp_path):
    trace = shared("traces/vllm_nv_a.json.gz")
    editable = Editable(trace)
    cut = editable.write(tmp_path / "cut", keep=lambda step: step < 10)
    assert graphlabel.diff(cut, trace, fail_above="5%").exit_status == 0
    faster = editable.write(tmp_path / "faster", lambda path, name: 0.8)
    assert graphlabel.diff(faster, cut, fail_above="5%").exit_status == 1


def test_two_recordings_of_one_run_do_not_fail():
    sides = [shared(f"traces/{name}.json.gz") for name in ("kineto_2021_06", "loader_workers4")]
    assert graphlabel.diff(*sides, fail_above="5%").exit_status == 0


def test_the_owners_of_a_change_add_up_to_it_and_name_the_loader():
    result = graphlabel.diff(*(shared(f"traces/loader_workers{count}.json.gz") for count in (0, 4)))
    loader, *_, rest = result.elapsed.reasons
    assert (loader.name, loader.before_ns, loader.after_ns) == ("the DataLoader", pytest.approx(33e6, rel=0.02), 0)
    assert sum(reason.change_ns for reason in result.elapsed.reasons) == result.elapsed.change_ns
    assert abs(rest.change_ns) < 0.15 * abs(result.elapsed.change_ns)
    assert "because the wait for the DataLoader fell from 32.8 ms to nothing" in said(result)


@pytest.mark.parametrize(
    "after, owners",
    [
        pytest.param([("m/a", 150, "x"), ("m/b", 100, "y"), ("c", 100, "z")], [(("m", "a"), "")], id="one label"),
        pytest.param(
            [("m/a", 150, "x"), ("m/b", 100, "y"), ("c", 70, "z")], [(("m", "a"), ""), (("c",), "")], id="two"
        ),
        pytest.param(
            [("all", 150, "x"), ("all", 100, "y"), ("all", 100, "z"), ("all", 1, "w")], [((), "x")], id="moved"
        ),
    ],
)
def test_the_deepest_owner_is_named(tmp_path, after, owners):
    before = [("m/a", 100, "x"), ("m/b", 100, "y"), ("c", 100, "z")]
    reasons = graphlabel.diff(eager(tmp_path / "a", [before] * 4), eager(tmp_path / "b", [after] * 4)).elapsed.reasons
    assert [(reason.path, reason.name) for reason in reasons if reason.owner == "gpu"] == owners


def test_a_large_row_within_its_noise_is_unclear_and_a_tiny_one_is_not_in_the_way(tmp_path):
    def between(steady, before, after):
        sides = ([[("steady", steady, "a"), ("noisy", us, "b")] for us in side] for side in (before, after))
        return graphlabel.diff(*(eager(tmp_path / str(n), side) for n, side in enumerate(sides)), fail_above="5%")

    noisy = [80, 120, 95, 110, 90], [125, 90, 135, 100, 105]
    result = between(500, *noisy)
    assert (result.exit_status, result.failed, verdicts(result)["noisy"]) == (3, (), "unclear")
    assert "Passed" not in said(result) and f"About {result.check.steps_needed} steps on each side" in said(result)
    assert between(50_000, *noisy).exit_status == 0
    # As many steps as it asks for do settle it.
    times = -(-result.check.steps_needed // 5)
    assert between(500, noisy[0] * times, noisy[1] * times).exit_status == 1


def test_renamed_layers_are_paired_in_order(tmp_path):
    def run(name, slow):
        step = [(f"{name}.{n}/{part}", 100 + 50 * (n == slow), part) for n in range(12) for part in ("attn", "mlp")]
        return eager(tmp_path / name, [step] * 3)

    result = graphlabel.diff(run("layers", None), run("blocks", 10))
    renamed = {row.path: row.renamed_from for row in result.labels if row.renamed_from}
    assert renamed == {(f"blocks.{n}",): (f"layers.{n}",) for n in range(12)}
    changed = {path for path, verdict in verdicts(result).items() if verdict != "same"}
    assert changed == {"", "blocks.10", "blocks.10/attn", "blocks.10/mlp"}


def test_a_watched_label_that_became_other_work_does_not_pass(tmp_path):
    before, after = (eager(tmp_path / name, [[(name, 100, name), ("mlp", 100)]] * 3) for name in ("attn", "attn_v2"))
    assert graphlabel.diff(before, after, fail_above="5%", match="attn*").exit_status == 3


def test_blocks_are_compared_where_they_are_the_same(tmp_path):
    def bare(name, layers, softmax):
        layer = [([], 40, "gemm_a"), ([], softmax, "softmax"), ([], 30, "gemm_b"), ([], 5, "rms_norm")]
        return eager(tmp_path / name, [[([], 9, "embed"), *layer * layers, ([], 20, "head")]] * 3)

    same = graphlabel.diff(bare("a", 8, 10), bare("b", 8, 20), auto=True)
    (slower,) = (row for row in same.labels if len(row.path) == 2 and row.verdict != "same")
    assert "softmax" in slower.path[1] and (slower.before_ns, slower.after_ns) == (80_000, 160_000)
    assert len(graphlabel.diff(bare("a", 8, 10), bare("b", 9, 10), auto=True).labels) == 1


def test_another_gpu_or_version_is_said(tmp_path):
    def run(gpu, version):
        header = {"deviceProperties": [{"id": 0, "name": gpu}], "cuda_runtime_version": version}
        return eager(tmp_path / gpu, [[("x", 10)]] * 2, **header)

    shown = said(graphlabel.diff(run("A100", 12040), run("H100", 12080)))
    assert (
        "The GPU differs: A100 before, and H100 after. The CUDA runtime version differs: 12.4 before, and 12.8" in shown
    )


@pytest.mark.parametrize(
    "work, transfer, slower_ranks, wait, text",
    [
        ([500, 500, 600, 500], 40, [2], "slower", "Only rank 2 is slower, of 4: its work rose from 500 µs to 600 µs"),
        ([600] * 4, 40, [0, 1, 2, 3], "same", "The whole job is slower: all 4 ranks"),
        ([500] * 4, 140, [], "same", "The time of their transfers rose from 40.0 µs to 140 µs"),
    ],
)
def test_whole_jobs(tmp_path, work, transfer, slower_ranks, wait, text):
    before = job(tmp_path / "a", [[([500] * 4, [40])]] * 5)
    after = job(tmp_path / "b", [[(work, [transfer])]] * 7)
    result = graphlabel.diff(before, after / "rank*.json", fail_above="5%", jobs=1)
    assert [rank.rank for rank in result.job.ranks if rank.verdict == "slower"] == slower_ranks
    assert (result.exit_status, result.job.wait.verdict, result.elapsed.change_ns) == (1, wait, 100_000)
    assert (result.before.steps, result.after.steps, result.after.ranks) == (5, 7, 4) and text in said(result)


def test_jobs_of_other_sizes_are_compared_per_rank(tmp_path):
    before, after = (job(tmp_path / str(count), [[([500] * count, [40])]] * 3) for count in (2, 4))
    result = graphlabel.diff(before, after, fail_above="5%", jobs=2)
    assert result.exit_status == 0 and said(result).count("differs") == 1
    assert "The number of ranks differs: 2 before, and 4 after." in said(result)


def test_warm_up_is_named_and_left_out(tmp_path):
    def run(name, loading):
        events, now = [], 1000
        for step in range(6):
            pause = loading * (step == 0)
            events += [cpu(f"ProfilerStep#{step}", now, 299 + pause)]
            events += [launch(step + 1, now + 5), gpu("a", step + 1, now + 10, 100)]
            events += [launch(step + 100, now + 50, "cuModuleLoadData", pause)] if pause else []
            events += [launch(step + 11, now + 115 + pause), gpu("b", step + 11, now + 120 + pause, 100)]
            now += 300 + pause
        return write_trace(tmp_path / name, events)

    result = graphlabel.diff(run("a", 0), run("b", 50_000), fail_above="5%", gate="elapsed")
    assert (result.exit_status, result.elapsed.change_ns, result.before.warm_up) == (0, 0, None)
    assert result.after.warm_up.count == 1 and "Left out after: 1 step of warm-up (50.3 ms" in said(result)
