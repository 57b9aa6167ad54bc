"""What real jobs leave in a folder: each rank's work counts once, under its own number."""

import gzip
import json
import os
import re
import shutil

import pytest

import graphlabel
from tests.analyse.made_up import paper
from tests.api.jobs import rank
from tests.support import cpu, gpu, launch, rows_by_path, run, shared, warning_counts, write_trace

WORK = [100, 101, 300, 102]


def events_of(pid, work, start=1000, device=0):
    """Two steps of one kernel that takes `work` µs."""
    events = []
    for step in range(2):
        now, correlation = start + 1000 * step, start + step
        events += [cpu(f"ProfilerStep#{correlation}", now, 900, pid=pid), cpu("mlp", now + 1, 20, pid=pid)]
        events += [launch(correlation, now + 5, pid=pid), gpu("gemm", correlation, now + 20, work, device=device)]
    return events


def record(path, number, work=None, start=1000, pid=None, stated=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"distributedInfo": {"rank": number}} if stated else {}
    return write_trace(path, events_of(pid or 500 + number, work or WORK[number], start, number), **header)


def job(folder, name="worker{}.json", **options):
    """In the order of their names, the files are the ranks 3, 2, 1 and 0."""
    return [record(folder / name.format(3 - number), number, **options) for number in range(4)]


def merge(path, files):
    """As SGLang does it: the first file's header, and a prefix on every pid."""
    traces = [json.loads(file.read_text()) for file in files]
    events = [
        event | {"pid": f"[TP{trace['distributedInfo']['rank']:02d}] {event['pid']}"}
        for trace in traces
        for event in trace["traceEvents"]
    ]
    path.write_text(json.dumps(traces[0] | {"traceEvents": events}))
    return path


def counted(given):
    """The number of steps and the work per step of each rank, in µs; and the warnings."""
    summary = graphlabel.summarize(given, jobs=1)
    ranks = {row.rank: (row.steps, row.work_ns // 1000) for row in summary.ranks.files}
    assert summary.labels[0].time_ns == sum(steps * work * 1000 for steps, work in ranks.values())
    return ranks, warning_counts(summary)


def each_with(steps):
    return {number: (steps, work) for number, work in enumerate(WORK)}


def test_the_frontend_of_a_server_is_named_and_left_out():
    summary = graphlabel.summarize(shared("cases/faults/ranks_with_frontend"), jobs=1)
    assert [row.rank for row in summary.ranks.files] == [0, 1, 2, 3] and summary.ranks.straggler.rank == 2
    (warning,) = summary.warnings
    assert warning.code == "cpu_only_file" and "host.async_llm.1.pt.trace.json.gz" in warning.message


def test_one_gpu_and_its_frontend_give_what_the_one_trace_does(tmp_path):
    trace = record(tmp_path / "dp0_pp0_tp0_rank0.17.pt.trace.json", 0)
    write_trace(tmp_path / "a.async_llm.17.pt.trace.json", [cpu("add_request", 1000, 10)])
    summary = graphlabel.summarize(tmp_path, jobs=1)
    assert summary.ranks is None and summary.labels == graphlabel.summarize(trace).labels


def test_a_rank_that_recorded_no_gpu_work_is_named(tmp_path):
    write_trace(job(tmp_path)[1], [cpu("mlp", 1000, 10)], distributedInfo={"rank": 1})
    summary = graphlabel.summarize(tmp_path, jobs=1)
    assert [row.rank for row in summary.ranks.files] == [0, 2, 3] and "(rank 1)" in summary.warnings[0].message


def test_a_merged_trace_counts_only_for_the_ranks_that_have_no_file(tmp_path):
    files = job(tmp_path)
    merged = merge(tmp_path / "merged-1.trace.json", files)
    assert counted(merged) == (each_with(2), {})
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 4})
    files[2].unlink()
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 3})
    graphlabel.annotate(merged, tmp_path / "annotated.pftrace", steps=1001)
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 7})


def test_a_merged_trace_of_both_stages_of_each_rank(tmp_path):
    files = job(tmp_path, "1-{}-EXTEND.json") + job(tmp_path, "1-{}-DECODE.json", start=9000)
    merge(tmp_path / "merged-1.trace.json", files)
    assert counted(tmp_path) == (each_with(4), {"duplicate_trace": 4})


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize("name, options", [("a.json", {}), ("z.pftrace", {}), ("cut.json.gz", {"steps": 1001})])
def test_an_annotated_copy_is_left_out(tmp_path, name, options, stated):
    files = [record(tmp_path / f"worker{number}.json", number, stated=stated) for number in range(4)]
    graphlabel.annotate(files[2], tmp_path / name, **options)
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 1})
    assert f"{name} repeats {files[2]}" in graphlabel.summarize(tmp_path, jobs=1).warnings[0].message


def test_an_annotated_copy_counts_where_its_original_is_gone(tmp_path):
    files = job(tmp_path)
    graphlabel.annotate(files[2], tmp_path / "a.json")
    graphlabel.annotate(files[2], tmp_path / "a.pftrace", steps=1000)
    files[2].unlink()
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 1})


@pytest.mark.parametrize("stated", [True, False])
def test_an_unpacked_or_half_copied_file_is_left_out(tmp_path, stated):
    files = [record(tmp_path / f"worker{number}.json", number, stated=stated) for number in range(4)]
    (tmp_path / "worker1.json.gz").write_bytes(gzip.compress(files[1].read_bytes()))
    (tmp_path / "half.json").write_bytes(files[3].read_bytes()[:-30])
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 2})


@pytest.mark.parametrize(
    "name",
    [
        "host_{number}.17{cycle}.pt.trace.json",  # tensorboard_trace_handler, and so vLLM
        "iteration_{cycle}0/rank{number}_trace.json",  # torchtitan
        "iteration_{cycle}0/replica_0/rank{number}_trace.json",
        "rank{number}/trace.cycle{cycle}.json",  # graphlabel.profile
    ],
)
@pytest.mark.parametrize("stated", [True, False])
def test_the_cycles_of_a_rank_are_one_rank(tmp_path, name, stated):
    for number in range(4):
        for cycle in (1, 2, 3):
            record(tmp_path / name.format(number=number, cycle=cycle), number, start=9000 * cycle, stated=stated)
    assert counted(tmp_path) == (each_with(6), {})
    ranks = graphlabel.summarize(tmp_path, jobs=1).ranks
    assert ranks.straggler.rank == 2 and len(ranks.files[0].more_files) == 2


def edited(original, path, keep=lambda event: True, header=True):
    trace = json.loads(original.read_text())
    path.write_text(json.dumps((trace if header else {}) | {"traceEvents": list(filter(keep, trace["traceEvents"]))}))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "keep",
    [lambda e: True, lambda e: e["ts"] < 2000, lambda e: e["ts"] >= 2000, lambda e: e["cat"] == "kernel"],
    ids=["all", "first step", "last step", "kernels"],
)
def test_a_copy_that_was_cut_down_for_a_viewer_is_left_out(tmp_path, keep, header):
    stated = {"distributedInfo": {"rank": 0}, "baseTimeNanoseconds": 17 * 10**17}
    original = write_trace(tmp_path / "server.json", events_of(500, 100), **stated)
    edited(original, tmp_path / "a.json", keep, header)
    summary = graphlabel.summarize(tmp_path, jobs=1)
    assert summary.labels == graphlabel.summarize(original).labels
    assert warning_counts(summary) == {"duplicate_trace": 1}


def test_a_merged_trace_that_cannot_be_taken_apart_is_still_left_out(tmp_path):
    events = [event for file in job(tmp_path) for event in json.loads(file.read_text())["traceEvents"]]
    write_trace(tmp_path / "all.json", sorted(events, key=lambda event: event["ts"]), distributedInfo={"rank": 0})
    assert counted(tmp_path) == (each_with(2), {"duplicate_trace": 1})


def test_processes_that_were_merged_in_any_order_count_in_the_order_of_their_gpus(tmp_path):
    events = [event for number in (2, 0, 3, 1) for event in events_of(500 + number, WORK[number], device=number)]
    assert counted(write_trace(tmp_path / "all.json", events)) == (each_with(2), {})


def test_what_an_earlier_job_of_another_size_left_is_no_part_of_a_rank(tmp_path):
    def record_job(name, size, ranks, start):
        for number in ranks:
            events = events_of(start + number, WORK[number] * size // 4, start, number)
            write_trace(tmp_path / f"{name}{number}.json", events, distributedInfo={"rank": number, "world_size": size})

    record_job("new", 4, range(4), 9000)
    record_job("alone", 1, [0], 19000)
    record_job("old", 8, range(4), 1000)
    assert counted(tmp_path) == (each_with(2), {"other_job": 5})
    assert "alone0.json has world size 1, not 4" in graphlabel.summarize(tmp_path, jobs=1).warnings[0].message


def test_a_name_does_not_join_a_stray_trace_to_a_stated_rank(tmp_path):
    job(tmp_path)
    record(tmp_path / "nsight_rank0.json", 0, work=700, start=9000, pid=77, stated=False)
    assert counted(tmp_path) == (each_with(2), {"no_rank": 1})


def test_a_rank_whose_only_file_is_cut_off_is_named(tmp_path):
    files = job(tmp_path)
    files[1].write_bytes(files[1].read_bytes()[:-60])
    files[3].write_bytes(files[3].read_bytes().partition(b'"kernel"')[0])
    messages = {warning.code: warning.message for warning in graphlabel.summarize(tmp_path, jobs=1).warnings}
    assert f"{files[1]} (rank 1)" in messages["incomplete_rank"]
    assert f"{files[3]} (rank 3), which was cut off" in messages["cpu_only_file"]


def test_only_an_unreadable_file_that_is_named_like_the_ranks_takes_a_number(tmp_path):
    files = [record(tmp_path / f"worker{number}.json", number, stated=False) for number in range(4)]
    (tmp_path / "args.json").write_text('{"lr": 0.1}')
    files[1].write_text("")
    assert counted(tmp_path)[0] == {0: (2, 100), 2: (2, 300), 3: (2, 102)}


@pytest.mark.parametrize("name", ["lora_rank16_rank{}.json", "rank{}/step_10/trace.json", "node0/rank{}.json"])
def test_where_a_path_says_its_rank(tmp_path, name):
    for number in (3, 7):
        record(tmp_path / name.format(number), number, work=100, stated=False)
    assert counted(tmp_path) == ({3: (2, 100), 7: (2, 100)}, {})


def test_pipes_and_links_that_lie_about(tmp_path):
    files = job(tmp_path)
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "latest.json").symlink_to(files[0])
    (tmp_path / "broken.json").symlink_to("gone.json")
    (tmp_path / "step_1").symlink_to(".")
    assert counted(tmp_path) == (each_with(2), {"unreadable_file": 1})
    assert [row.file for row in graphlabel.summarize(tmp_path, jobs=1).ranks.files] == list(map(str, files))


def test_a_pattern_for_folders(tmp_path):
    for number in range(4):
        record(tmp_path / f"host-{'abcd'[number]}/trace.json", number)
    with pytest.raises(graphlabel.InputError, match=re.escape(f"Pass '{tmp_path}/*' if")):
        graphlabel.summarize(tmp_path)
    assert counted(f"{tmp_path}/*") == (each_with(2), {})


def test_a_job_that_was_run_again_keeps_its_ranks(tmp_path):
    for number in range(4):
        record(tmp_path / f"again{number}.json", number, start=9000, pid=900 + number)
    job(tmp_path)
    assert counted(tmp_path) == (each_with(4), {})


def test_two_replicas_that_each_count_from_0(tmp_path):
    for number, work in enumerate(WORK):
        record(tmp_path / f"dp{number // 2}_rank{number % 2}.json", number % 2, work, pid=500 + number)
    assert counted(tmp_path) == (each_with(2), {"rank_taken": 2})


def test_a_stray_trace_does_not_renumber_the_ranks_or_become_one(tmp_path):
    job(tmp_path)
    record(tmp_path / "experiment.json", 0, work=700, pid=77, stated=False)
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    assert counted(tmp_path) == (each_with(2), {"no_rank": 1, "unreadable_file": 1})


def test_ranks_from_the_names_of_files_that_state_none(tmp_path):
    for number in (2, 10):
        record(tmp_path / f"trace.rank{number}.json", number, work=100, stated=False)
    assert counted(tmp_path) == ({2: (2, 100), 10: (2, 100)}, {})
    # A name is too weak a reason to leave another file out.
    record(tmp_path / "baseline.json", 0, stated=False)
    assert counted(tmp_path) == ({0: (2, 100), 2: (2, 100), 10: (2, 100)}, {})


def test_other_subfolders_are_other_jobs(tmp_path):
    job(tmp_path / "profile_trace/iteration_10")
    with pytest.raises(graphlabel.InputError, match=r"such as .*/profile_trace\.$"):
        graphlabel.summarize(tmp_path)
    shutil.move(tmp_path / "profile_trace/iteration_10", tmp_path / "graph_capture_profile")
    job(tmp_path, start=9000)
    assert counted(tmp_path) == (each_with(2), {})


def test_files_with_the_same_ids_and_correlations_just_add_up(tmp_path):
    trace, labels = paper(tmp_path)
    (tmp_path / "copy.json").write_bytes(trace.read_bytes())
    one, two = (rows_by_path(graphlabel.summarize(given, labels=labels)) for given in (trace, tmp_path))
    for path, row in one.items():
        assert all(two[path][key] == 2 * value for key, value in row.items() if key != "path")


def test_folders_patterns_and_lists(tmp_path):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    files = [str(rank(folder, number, 100, 5)) for number in (2, 10)]
    (folder / "notes.txt").write_text("no trace")
    labels = folder / "labels.json"
    labels.write_text('{"format": "graphlabel.labels", "version": 1, "graphs": []}')
    for given in (folder, f"{tmp_path}/*/*.json", [*files, files[0]], files):
        summary = graphlabel.summarize(given, labels=labels, jobs=1)
        assert [row.file for row in summary.ranks.files] == files and not summary.warnings
    assert graphlabel.summarize(files[0]).ranks is None
    for given, message in [(tmp_path, "holds no trace"), (tmp_path / "*.gz", "matches"), ([], "none was given")]:
        with pytest.raises(graphlabel.InputError, match=message):
            graphlabel.summarize(given)


def test_an_unreadable_file_is_named_and_the_rest_count(tmp_path):
    files = [rank(tmp_path, number, 100 + 50 * (number == 2), 5) for number in range(4)]
    files[1].write_text("not a trace")
    result = run("summarize", tmp_path, "--format", "json")
    assert result.returncode == 0 and "unreadable_file" in result.stderr and "rank1.json" in result.stderr
    ranks = json.loads(result.stdout)["ranks"]
    assert [row["rank"] for row in ranks["files"]] == [0, 2, 3] and ranks["straggler"]["rank"] == 2
    with pytest.raises(graphlabel.InputError, match="rank1.json"):
        graphlabel.summarize([files[1], tmp_path / "missing.json"])


def test_a_nsight_report_is_passed_over_beside_its_export(tmp_path):
    export = shutil.copy(shared("cases/nsight/torch_graph_nodes.sqlite"), tmp_path / "run.sqlite")
    (tmp_path / "run.nsys-rep").write_text("NVIDIA Tegra Profiler Report")
    assert graphlabel.summarize(tmp_path).to_dict() == graphlabel.summarize(export).to_dict()
