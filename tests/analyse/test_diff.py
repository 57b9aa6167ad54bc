import os
import random
import statistics

import numpy as np
import pytest

import graphlabel
from tests.analyse.edits import Editable
from tests.analyse.made_up import eager, engine, paper
from tests.support import cpu, gpu, launch, shared, warning_counts, write_trace
from trace_tools.analyse.compare.noise import Series, judge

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


def test_noise_is_three_standard_errors(between):
    # Each side has a variance of 200 over two steps, so the difference has a standard error of sqrt(200).
    row = between([90, 110], [130, 150]).labels[0]
    assert (row.noise_ns, row.verdict) == (round(3 * 200**0.5 * 1000), "same")
    assert between([90, 110], [133, 153]).labels[0].verdict == "slower"


@pytest.mark.parametrize(
    "before, after, verdict",
    [
        pytest.param([100], [103], "slower", id="one step each"),
        pytest.param([100], [101], "same", id="under the threshold"),
        pytest.param([100], [90, 130, 110], "same", id="one step against noisy ones"),
        pytest.param([100] * 6 + [400], [120] * 8 + [500], "slower", id="preempted steps hide nothing"),
        pytest.param([100] * 7, [100] * 6 + [400], "same", id="one preempted step is no change"),
        pytest.param([100, 300, 200], [90, 270, 181], "faster", id="the same data in both runs"),
        pytest.param([100, 300, 200], [270, 181, 90], "same", id="other data"),
    ],
)
def test_verdicts(between, before, after, verdict):
    assert between(before, after).labels[1].verdict == verdict


def test_noise_alone_is_rarely_a_change(tmp_path):
    rng = random.Random(0)
    steps = [[(f"x{n}", round(rng.gauss(100, 10))) for n in range(200)] for _ in range(20)]
    found = verdicts(graphlabel.diff(eager(tmp_path / "a", steps[:10]), eager(tmp_path / "b", steps[10:])))
    assert sum(verdict != "same" for verdict in found.values()) <= 0.05 * 200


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
    assert warning_counts(result) == {"unlike_steps": 1, "partial_replay": 1, "outside_steps": 4}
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
    leaves = set(paths) - {path[:-1] for path in paths}
    assert len(leaves) >= 4
    for leaf in leaves:
        slowed = editable.write(tmp_path / "slow", lambda path, name, leaf=leaf: 1.2 if path == leaf else 1)
        rows = graphlabel.diff(trace, slowed, labels=labels).labels
        assert {row.path: row.verdict for row in rows if row.path in leaves and row.verdict != "same"} == {
            leaf: "slower"
        }


@pytest.mark.parametrize(
    "trace, labels",
    [
        *LABELLED,
        *((f"traces/{name}.json.gz", None) for name in ("leimao_manual_eager", "hta_diff_test", "hta_graph_rank0")),
    ],
)
def test_two_halves_of_a_trace_are_the_same(trace, labels, tmp_path):
    trace, labels = shared(trace), labels and shared(labels)
    editable = Editable(trace, labels)
    steps = sorted(set(editable.step.values()) - {-1})
    first = steps[: len(steps) // 2]
    halves = (editable.write(tmp_path / str(n), keep=lambda step, n=n: (step in first) == n) for n in (True, False))
    rows = graphlabel.diff(*halves, labels=labels).labels
    large = [row for row in rows if max(row.before_ns or 0, row.after_ns or 0) > 0.01 * rows[0].before_ns]
    assert len(large) > 2 and {row.verdict for row in large} == {"same"}


def test_eager_against_graph():
    eager_run, graph_run = (shared(f"traces/leimao_manual_{kind}.json.gz") for kind in ("eager", "graph"))
    found = verdicts(graphlabel.diff(eager_run, graph_run, labels=eager_run, hide="## graph.replay ##"))
    # Only the graph's run copies its input into the static tensors.
    assert {path for path in found if found[path] in ("added", "removed")} == {"## copy_input_data ##"}
    assert found["## forward_pass ##/MLPModel_0/MLPBlock_0/Linear_0"] == "same"


def test_a_graph_removes_idle_time_and_no_kernel_time():
    result = graphlabel.diff(*(shared(f"traces/leimao_manual_{kind}.json.gz") for kind in ("eager", "graph")))
    assert (result.elapsed.verdict, result.labels[0].verdict) == ("faster", "same")
    assert "A step fell from 2.60 ms to 0.93 ms (-64.1%). Idle time is why" in " ".join(str(result).split())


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
    assert (result.before.steps, result.after.steps, warning_counts(result)) == (6, 6, {"unmatched_steps": 13})
    means = {row.path[0]: (row.before_ns, row.after_ns) for row in result.labels[1:]}
    assert means == {"prefill bs=2": (10**6,) * 2, "decode bs=4": (100_000,) * 2, "decode bs=1": (40_000,) * 2}


def test_a_slower_prefill_is_not_lost_among_decodes(tmp_path):
    before, after = (engine(tmp_path / str(us), [(2, 0, [us])] * 2 + [DECODE] * 200) for us in (1000, 1200))
    result = graphlabel.diff(before, after, engine_steps=True, fail_above="10%", gate="elapsed")
    assert [(change.kind, change.verdict) for change in result.kinds] == [("decode", "same"), ("prefill", "slower")]
    assert result.failed == ((),)


def test_steps_of_other_batch_sizes_are_compared_with_a_warning(tmp_path):
    before, after = engine(tmp_path / "a", [DECODE] * 3), engine(tmp_path / "b", [SMALL_DECODE] * 3)
    assert warning_counts(graphlabel.diff(before, after, engine_steps=True)) == {"unlike_batches": 2}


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


def test_a_label_of_few_steps_has_the_noise_of_its_zeros_written_out():
    rng = random.Random(0)
    for _ in range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 100))):
        sides = [[rng.randint(1, 99) * (rng.random() < 0.7) for _ in range(rng.randint(0, 12))] + [50] for _ in "ab"]
        dense = [Series.whole(np.array(times)) for times in sides]
        sparse = [Series(each.step[each.time > 0], each.time[each.time > 0], each.steps) for each in dense]
        (verdict, noise), (sparse_verdict, sparse_noise) = judge(*dense, 0.02), judge(*sparse, 0.02)
        assert sparse_verdict == verdict and abs((sparse_noise or 0) - (noise or 0)) <= 1
        if verdict == "same" and min(map(len, sides)) > 1:
            assert noise == pytest.approx(3 * sum(statistics.variance(s) / len(s) for s in sides) ** 0.5, abs=1)


def test_a_lone_gap_is_set_apart(tmp_path):
    def trace(name, gap):
        kernels = [gpu("a", 1, 110, 500), gpu("b", 2, 610 + gap, 500)]
        return write_trace(tmp_path / name, [launch(1, 100), launch(2, 104), *kernels])

    result = graphlabel.diff(trace("before", 0), trace("after", 50_000))
    assert "after, it is 1.00 ms without one gap of 50.0 ms." in " ".join(repr(result).split())
    elapsed = result.to_dict()["elapsed"]
    assert "before_lone_gap" not in elapsed
    assert elapsed["after_lone_gap"] == {"gap_ns": 50_000_000, "without_ns": 1_000_000}
