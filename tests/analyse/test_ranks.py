"""Comparing ranks, and naming the slow one."""

import tracemalloc

import graphlabel
from tests.analyse.made_up import eager
from tests.api.jobs import rank
from tests.support import rows_by_path, shared, warning_counts


def test_on_paper_with_the_fast_ranks_waiting_longest(tmp_path):
    for number, (work, wait, steps) in enumerate([(100, 60, 2), (130, 10, 2), (100, 60, 4)]):
        rank(tmp_path, number, work, wait, steps)
    summary = graphlabel.summarize(tmp_path, per_step=True)
    rows = rows_by_path(summary)
    assert (rows[()]["events"], rows[()]["time_ns"], rows["fwd",]["calls"]) == (24, (6 * 210 + 2 * 190) * 1000, 16)
    spread = {"mean_ns": 110_000, "min_ns": 100_000, "max_ns": 130_000, "straggler": 1, "excess_ns": 30_000}
    assert rows["fwd", "attn"]["ranks"] == spread | {"comm_ns": 0}
    assert (rows["sync",]["ranks"]["comm_ns"], rows["sync",]["ranks"]["straggler"]) == (43_333, None)
    assert rows["fwd", "mlp"]["ranks"]["straggler"] is None
    per_step = rows["fwd", "attn"]["per_step"]
    assert (per_step["count"], per_step["median_ns"], per_step["slowest_rank"]) == (8, 100_000, 1)
    assert summary.to_dict()["ranks"]["straggler"] == {
        "rank": 1,
        "file": str(tmp_path / "rank1.json"),
        "reason": "work",
        "excess_ns": 30_000,
        "path": ["fwd", "attn"],
    }
    assert summary.findings[0].message.startswith("Rank 1 is the straggler")


def test_a_rank_that_is_only_late_is_the_one_that_does_not_wait(tmp_path):
    for number, wait in enumerate([60, 61, 10, 59]):
        rank(tmp_path, number, 100, wait)
    straggler = graphlabel.summarize(tmp_path, jobs=1).ranks.straggler
    assert (straggler.rank, straggler.reason, straggler.excess_ns) == (2, "late", 50_000)
    # One that also does less work is another kind of rank, and proves nothing.
    rank(tmp_path, 2, 30, 10)
    assert graphlabel.summarize(tmp_path, jobs=1).ranks.straggler is None


def test_ordinary_scatter_names_no_rank(tmp_path):
    for number, work in enumerate([100, 104, 98, 102, 96, 106]):
        rank(tmp_path, number, work, 120 - work)
    summary = graphlabel.summarize(tmp_path, jobs=1)
    assert summary.ranks.straggler is None and "No rank stands out." in str(summary)


def test_a_whole_trace_is_not_averaged_with_steps(tmp_path):
    files = [rank(tmp_path, number, 100, 5, profiler_steps=number > 0) for number in range(3)]
    summary = graphlabel.summarize(files, jobs=1, per_step=True)
    assert (summary.ranks.unit, summary.steps.count, summary.labels[0].per_step.max_ns) == ("trace", 4, 155_000)
    assert warning_counts(summary) == {"unlike_steps": 1}


def straggler_of(folder, *work_and_wait):
    for number, (work, wait) in enumerate(work_and_wait):
        rank(folder, number, work, wait)
    found = graphlabel.summarize(folder, jobs=1).ranks.straggler
    return found and (found.rank, found.reason, found.excess_ns // 1000)


def test_the_larger_effect_leads(tmp_path):
    # Rank 0 works 100 longer than the others, but all of them wait 600 for rank 3.
    assert straggler_of(tmp_path, (200, 600), (100, 700), (100, 700), (100, 100)) == (3, "late", 600)
    assert straggler_of(tmp_path, (900, 100), (100, 900), (100, 900), (100, 700)) == (0, "work", 800)


def test_a_trifle_is_no_finding(tmp_path):
    # A fifth more work, but 0.6% of a step.
    assert straggler_of(tmp_path, (130, 4970), (100, 5000), (100, 5000), (100, 5000)) is None
    assert graphlabel.summarize(tmp_path, jobs=1).labels[0].ranks.straggler is None


def test_a_real_rank_that_keeps_the_others_waiting():
    summary = graphlabel.summarize(shared("cases/dlrm_ranks"), jobs=1)
    straggler = summary.ranks.straggler
    assert (straggler.rank, straggler.reason) == (7, "late") and 1_750_000 < straggler.excess_ns < 9_550_000
    assert not any("Rank 4" in finding.message for finding in summary.findings)


def test_memory_grows_in_step_with_ranks_that_have_labels_of_their_own(tmp_path):
    files = [eager(tmp_path / f"rank{n}.json", [[(f"{n}.{k}", 5) for k in range(15)]]) for n in range(120)]

    def peak(count):
        tracemalloc.start()
        try:
            assert len(graphlabel.summarize(files[:count], jobs=1).labels) == 15 * count + 1
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(120) < 5 * peak(30)
