import random

import pytest

import graphlabel
from tests.analyse.edits import Editable
from tests.analyse.made_up import eager, paper
from tests.support import shared, warning_counts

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
