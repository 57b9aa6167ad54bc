"""What real jobs leave in a folder: each rank's work counts once, under its own number."""

import gzip
import json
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
