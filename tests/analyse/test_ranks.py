"""Comparing ranks, and naming the slow one."""

import json
import os
import random
import tracemalloc

import pytest

import graphlabel
from tests.analyse.made_up import eager
from tests.api.jobs import rank as made_up_rank
from tests.support import cpu, gpu, launch, rows_by_path, shared, warning_counts, write_trace


def test_on_paper_with_the_fast_ranks_waiting_longest(tmp_path):
    for number, (work, wait, steps) in enumerate([(100, 60, 2), (130, 10, 2), (100, 60, 4)]):
        made_up_rank(tmp_path, number, work, wait, steps)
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
        made_up_rank(tmp_path, number, 100, wait)
    straggler = graphlabel.summarize(tmp_path, jobs=1).ranks.straggler
    assert (straggler.rank, straggler.reason, straggler.excess_ns) == (2, "late", 50_000)
    # One that also does less work is another kind of rank, and proves nothing.
    made_up_rank(tmp_path, 2, 30, 10)
    assert graphlabel.summarize(tmp_path, jobs=1).ranks.straggler is None


def test_ordinary_scatter_names_no_rank(tmp_path):
    for number, work in enumerate([100, 104, 98, 102, 96, 106]):
        made_up_rank(tmp_path, number, work, 120 - work)
    summary = graphlabel.summarize(tmp_path, jobs=1)
    assert summary.ranks.straggler is None and "No rank stands out." in str(summary)


def test_a_whole_trace_is_not_averaged_with_steps(tmp_path):
    files = [
        made_up_rank(tmp_path, number, 100, 5, steps=2 if number else 1, profiler_steps=number > 0)
        for number in range(3)
    ]
    summary = graphlabel.summarize(files, jobs=1, per_step=True)
    assert (summary.ranks.unit, summary.steps.count, summary.labels[0].per_step.max_ns) == ("trace", 4, 155_000)
    assert warning_counts(summary) == {"unlike_steps": 1}


def straggler_of(folder, *work_and_wait):
    for number, (work, wait) in enumerate(work_and_wait):
        made_up_rank(folder, number, work, wait)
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


ALL_REDUCE, SEND_RECV = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", "ncclDevKernel_SendRecv"


def job(folder, steps, groups=None, clocks=None, kernel=ALL_REDUCE, world_size=None, first_steps=None):
    """Ranks that wait for each other. A step is a list of `(each rank's work, each group's transfer)`."""
    count = len(steps[0][0][0])
    groups, now, events = groups or [range(count)], [1000] * count, [[] for _ in range(count)]

    def run(rank, number, name, duration):
        if number >= (first_steps or {}).get(rank, 0):
            at, own = (clocks or [0] * count)[rank] + now[rank], events[rank]
            own += [launch(len(own) + 1, at - 2, dur=1), gpu(name, len(own) + 1, at, duration)]
        now[rank] += duration

    for number, step in enumerate(steps):
        began = list(now)
        for work, transfers in step:
            for group, transfer in zip(groups, transfers, strict=True):
                end = max(now[rank] + work[rank] for rank in group) + transfer
                for rank in group:
                    run(rank, number, "gemm", work[rank])
                    run(rank, number, kernel, end - now[rank])
        for rank in range(count):
            at = (clocks or [0] * count)[rank] + began[rank] - 3
            events[rank].append(cpu(f"ProfilerStep#{number}", at, now[rank] - began[rank] - 0.5))
    folder.mkdir(exist_ok=True)
    for rank, own in enumerate(events):
        write_trace(folder / f"rank{rank}.json", own, distributedInfo={"rank": rank, "world_size": world_size or count})
    return folder


def said(summary):
    return " ".join(str(summary).split())


BY_CHANCE = pytest.mark.xfail(strict=True, reason="two groups end together, and the other steps do not part them")
SEEDS = [seed for seed in range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 17))) if seed != 88]


@pytest.mark.parametrize("seed", [*SEEDS, pytest.param(88, marks=BY_CHANCE)])
def test_each_group_has_its_own_transfers_whatever_the_clocks_say(tmp_path, seed):
    rng = random.Random(seed)
    groups = rng.choice([[range(4)], [(0, 1), (2, 3)]])
    steps = [
        [([rng.randint(100, 2000) for _ in range(4)], [rng.randint(8, 400) for _ in groups]) for _ in range(5)]
        for _ in range(4)
    ]
    clocks = [rng.choice([0, rng.randint(100, 10**7)]) for _ in range(4)]
    ranks = graphlabel.summarize(job(tmp_path, steps, groups, clocks), jobs=1).ranks
    for number, group in enumerate(groups):
        for rank in group:
            calls = [call for step in steps for call in step]
            transfer = sum(transfers[number] for _, transfers in calls)
            wait = sum(max(work[other] for other in group) - work[rank] for work, _ in calls)
            assert (ranks.files[rank].transfer_ns, ranks.files[rank].wait_ns) == (250 * transfer, 250 * wait)
            assert ranks.files[rank].waited_for in {*group} - {rank}


def test_groups_that_keep_pace_are_not_taken_for_one_group_on_two_clocks(tmp_path):
    steps = [[([500, 700, 300, 500], [100, 300])]] * 6
    folder = job(tmp_path, steps, groups=[(0, 1), (2, 3)], clocks=[0, 0, 150, 150])
    for file in folder.iterdir():
        trace = json.loads(file.read_text())
        for event in trace["traceEvents"]:
            if event["name"] == ALL_REDUCE:
                event["args"] |= {"Collective name": "allreduce", "Group size": 2}
        file.write_text(json.dumps(trace))
    rows = graphlabel.summarize(folder, jobs=1).ranks.files
    assert [(row.transfer_ns // 1000, row.waited_for) for row in rows] == [(100, 1), (100, None), (300, 3), (300, None)]


def test_ranks_recorded_over_different_steps_are_paired_where_they_overlap(tmp_path):
    steps = [[([500, 500 + 100 * n], [40])] for n in range(8)]
    ranks = graphlabel.summarize(job(tmp_path, steps, first_steps={1: 2}), jobs=1).ranks
    assert [(row.transfer_ns, row.wait_ns) for row in ranks.files] == [(40_000, 450_000), (40_000, 0)]


def test_a_rank_that_was_slow_once_is_no_straggler(tmp_path):
    even, uneven = [([500, 500, 500], [40])], [([500, 5000, 500], [40])]
    once = graphlabel.summarize(job(tmp_path / "once", [even] * 3 + [uneven] + [even] * 3), jobs=1)
    assert once.ranks.straggler is None and "Most of it is for rank 1" in said(once)
    always = graphlabel.summarize(job(tmp_path / "always", [uneven] * 7), jobs=1)
    assert (always.ranks.straggler.rank, always.ranks.wait_ns) == (1, 3_000_000)


def test_a_late_rank_that_alternates():
    summary = graphlabel.summarize(shared("cases/misleading/skew_rotating"), jobs=1)
    assert (summary.ranks.straggler, summary.ranks.transfer_ns, summary.ranks.wait_ns) == (None, 200_000, 1_000_000)
    assert "no fixed straggler" in said(summary)


def test_passes_that_no_range_marks_make_no_straggler():
    summary = graphlabel.summarize(shared("cases/misleading/dp_dummy"), jobs=1)
    assert summary.ranks.straggler is None and summary.labels[0].ranks.straggler is None
    assert [(row.steps, row.work_ns, row.transfer_ns) for row in summary.ranks.files] == [(25, 3_200_000, 800_000)] * 2
    assert summary.steps.elapsed.max_ns == 4_000_000


@pytest.mark.parametrize(
    ("marked", "step_of_rank_1", "steps"),
    [
        (True, ["a", "b", "c"] * 2, 8),  # Two of rank 0's steps in each range.
        (True, ["a", "b", "c", "d", "e", "f"], 4),
        (False, ["a", "b", "c", "d", "e", "f"], 4),
    ],
)
def test_as_many_events_in_fewer_steps_are_unmarked_steps_only_if_they_are_the_same(
    tmp_path, marked, step_of_rank_1, steps
):
    for number, (labels, count) in enumerate([(["a", "b", "c"], 8), (step_of_rank_1, 4)]):
        step = [(label, 50, f"kernel_{label}") for label in labels]
        eager(tmp_path / f"rank{number}.json", [step] * count, marked, distributedInfo={"rank": number})
    ranks = graphlabel.summarize(tmp_path, jobs=1).ranks
    assert [row.steps for row in ranks.files] == [8, steps]
    assert ranks.unmarked == ((1,) if steps == 8 else ())


def test_a_pipeline_has_a_bubble_and_an_all_to_all_has_none(tmp_path):
    summary = graphlabel.summarize(shared("cases/misleading/pipeline"), jobs=1)
    assert summary.ranks.straggler is None and summary.ranks.wait_ns == pytest.approx(18e6, rel=0.002)
    assert "bubble takes 18.0 ms per step" in said(summary) and "overlap" not in said(summary).lower()
    steps = [[([500, 2000], [40]), ([2000, 500], [40])]] * 4
    assert not graphlabel.summarize(job(tmp_path, steps, kernel=SEND_RECV), jobs=1).ranks.pipeline
    assert not graphlabel.summarize(shared("cases/dlrm_ranks"), jobs=1).ranks.pipeline


@pytest.mark.parametrize(
    "step, is_advised",
    [
        pytest.param([([5000, 5000], [3000])], True, id="one sum after all the work"),
        pytest.param([([500, 500], [300])] * 10, False, id="a sum after each layer"),
        pytest.param([([500, 500], [3000])], False, id="too little compute"),
    ],
)
def test_overlap_is_advised_only_where_compute_can_hide_the_transfers(tmp_path, step, is_advised):
    shown = said(graphlabel.summarize(job(tmp_path, [step] * 4), jobs=1))
    assert "Transfers that no compute hides take 3.00 ms" in shown and ("overlap them" in shown) == is_advised


def test_two_ranks_of_many_are_called_that():
    summary = graphlabel.summarize([shared(f"traces/hta_sampled_rank{n}.json.gz") for n in (0, 1)], jobs=1)
    # Their events are a sample, so half of the calls have no partner.
    assert summary.ranks.wait_ns is None and "2 of the job's 128 ranks" in said(summary)


def test_two_experiments_in_one_file_are_no_job(tmp_path):
    events = []
    for pid, (start, duration) in enumerate([(1000, 100), (50_000, 300)], start=1):
        for step in range(4):
            at, correlation = start + 1000 * step, 10 * pid + step
            events += [cpu(f"ProfilerStep#{step}", at, 900), launch(correlation, at + 5)]
            events[-2:] = [event | {"pid": 100 + pid} for event in events[-2:]]
            kernel = gpu("gemm", correlation, at + 20, duration)
            events.append(kernel | {"pid": pid, "args": kernel["args"] | {"device": pid}})
    summary = graphlabel.summarize(write_trace(tmp_path / "both.json", events))
    assert [row.work_ns for row in summary.ranks.files] == [100_000, 300_000]
    assert summary.ranks.straggler is None and summary.labels[0].ranks.straggler is None
    assert "if they are separate runs" in said(summary) and "No rank stands out" not in said(summary)


def test_the_first_screens_table_of_ranks_is_in_the_headlines_unit():
    shown = said(graphlabel.summarize(shared("cases/misleading/dp_dummy"), jobs=1, auto=True))
    assert shown.count("100% 3.20 ms 3.20 ms 3.20 ms 800 µs") == 2 and "Straggler" not in shown
    shown = said(graphlabel.summarize(shared("cases/dlrm_ranks"), jobs=1, auto=True))
    assert "(all) 100% 1.08 ms" in shown and "Rank 7 is the straggler in the only step" in shown
