"""Elapsed time and the reasons for idle time, on traces that can be worked out by hand. Times are in microseconds."""

import pytest

import graphlabel
from tests.analyse.made_up import eager, engine, paper, replay
from tests.support import cpu, gpu, launch, rows_by_path, shared, write_trace


def micros(record):
    return {name.removesuffix("_ns"): ns / 1000 for name, ns in record.items() if ns}


def steps_of(trace, **options):
    return graphlabel.summarize(trace, **options).to_dict()["steps"]


def test_a_step_lasts_until_the_next_begins(tmp_path):
    trace, labels = paper(tmp_path)
    steps = steps_of(trace, labels=labels)
    # 1010 to 1620, and 1620 to 2110. Only in the first does the collective run alone: 1021-1022 and 1042-1051.
    assert (steps["elapsed"]["count"], steps["elapsed"]["max_ns"], steps["elapsed"]["min_ns"]) == (2, 610_000, 490_000)
    assert micros(steps["breakdown"]) == {"compute": (44 + 61) / 2, "communication": 5, "idle": (556 + 429) / 2}
    assert micros(steps["idle"]) == {"launch": (551 + 426) / 2, "replay": (5 + 3) / 2}
    assert steps["graph_saving_ns"] == (61_000 + 42_000) / 2


def test_the_last_step_has_none_unless_it_is_the_only_one(tmp_path):
    trace = eager(tmp_path / "t", [[("a", 10), ("b", 20)], [("a", 100), ("b", 200)]])
    assert (steps_of(trace)["count"], steps_of(trace)["elapsed"]["max_ns"]) == (2, 50_000)
    assert steps_of(trace, steps=0)["elapsed"]["mean_ns"] == 50_000
    assert steps_of(trace, steps=1)["elapsed"]["mean_ns"] == 310_000


def test_no_whole_step_has_no_elapsed_time(tmp_path):
    trace, labels = paper(tmp_path)
    summary = graphlabel.summarize(trace, labels=labels, steps=3)
    assert summary.to_dict()["steps"].items() >= {"elapsed": None, "breakdown": None, "idle": None}.items()
    assert "No step is whole" in str(summary)


def test_devices_and_files_give_their_mean(tmp_path):
    events = [cpu("ProfilerStep#1", 100, 50), launch(1, 101), launch(2, 105)]
    events += [gpu("k", 1, 110, 10, device=0), gpu("Memcpy", 2, 110, 30, "gpu_memcpy", device=1)]
    steps = steps_of(write_trace(tmp_path / "two.json", events))
    assert (steps["devices"], steps["elapsed"]["mean_ns"]) == (2, 50_000)
    assert micros(steps["breakdown"]) == {"compute": 5, "copy": 15, "idle": 30}
    files = [eager(tmp_path / f"{us}.json", [[("x", us)]] * 3) for us in (10, 30)]
    assert steps_of(files, jobs=1)["elapsed"].items() >= {"mean_ns": 30_000, "slowest_rank": 1}.items()


def test_each_gap_has_its_reason_and_is_charged_to_the_label_that_came_late(tmp_path):
    def labelled(name, correlation, called, start, duration=10, **kernel):
        return cpu(name, called - 1, 4), launch(correlation, called), gpu("k", correlation, start, duration, **kernel)

    events = [
        *labelled("first", 1, 100, 110),
        *labelled("queued", 2, 106, 122),
        *labelled("late", 3, 160, 163),
        cpu("cudaStreamSynchronize", 165, 10, "cuda_runtime", args={"correlation": 99}),
        *labelled("after_sync", 4, 200, 203),
        *labelled("blocked", 5, 206, 2213),
        gpu("k", 6, 2230, 10),
        cpu("graph", 2241, 10),
        *replay(7, 2243, [(0, "a", 2250, 10), (1, "b", 2261, 10), (2, "c", 2371, 10)]),
        cpu("ProfilerStep#1", 98, 2200),
    ]
    summary = graphlabel.summarize(write_trace(tmp_path / "t", events))
    reasons = {
        "queued": 2,
        "launch": 12 + 31 + 10,
        "sync": 30,
        "blocked": 2000,
        "unknown": 7,
        "replay": 1,
        "stall": 100,
    }
    assert micros(summary.to_dict()["steps"]["idle"]) == reasons
    assert (summary.steps.graph_saving_ns, summary.steps.longest_gap_ns) == (45_000, 2_000_000)
    fields = ("idle_ns", "idle_launch_ns", "idle_sync_ns", "stall_ns")
    assert {row.path[0]: tuple(getattr(row, name) // 1000 for name in fields) for row in summary.labels[1:]} == {
        "first": (12, 12, 0, 0),
        "queued": (2, 0, 0, 0),
        "late": (31, 31, 0, 0),
        "after_sync": (30, 0, 30, 0),
        "blocked": (2000, 0, 0, 0),
        "graph": (111, 10, 0, 100),
    }


@pytest.mark.parametrize("thread, reason", [(1, "sync"), (2, "launch")])
def test_a_blocking_copy_is_a_synchronisation_of_its_own_thread(tmp_path, thread, reason):
    events = [launch(1, 100, "cudaMemcpyAsync", 25, tid=thread), gpu("Memcpy DtoH", 1, 110, 10, "gpu_memcpy")]
    trace = write_trace(tmp_path / "t", [*events, launch(2, 150), gpu("k", 2, 153, 10)])
    assert micros(steps_of(trace)["idle"]) == {reason: 33}


def test_prefill_and_decode_are_kept_apart(tmp_path):
    trace = engine(tmp_path / "t", [(2, 0, [150, 150]), (0, 2, [200]), (0, 4, [220]), (1, 4, [90]), (0, 4, [5])])
    summary = graphlabel.summarize(trace, by="step")
    kinds = [(k.kind, k.count, k.elapsed.mean_ns // 1000, k.min_batch, k.max_batch) for k in summary.steps.kinds]
    assert kinds == [("decode", 3, 220, 2, 4), ("prefill", 1, 310, 2, 2), ("mixed", 1, 100, 5, 5)]
    assert {path: (row["time_ns"] // 1000, row["calls"]) for path, row in rows_by_path(summary).items() if path} == {
        ("prefill bs=2",): (300, 1),
        ("decode bs=4",): (225, 2),
        ("decode bs=2",): (200, 1),
        ("mixed bs=5",): (90, 1),
    }
    assert not graphlabel.summarize(trace, engine_steps=False).steps.from_engine


def test_a_half_idle_training_step():
    steps = graphlabel.summarize(shared("traces/hta_sampled_rank0.json.gz")).steps
    assert round(steps.elapsed.mean_ns / 1e6) == 607 and 0.5 < steps.breakdown.idle_ns / steps.elapsed.mean_ns < 0.55
