"""Several files: finding them, reading them in a pool and on Dask, and naming the slow rank."""

import json
import os
import sys
from dataclasses import dataclass

import pytest

import graphlabel
from tests.analyse.edits import Editable
from tests.analyse.made_up import eager, paper
from tests.support import rows_by_path, run, shared, warning_counts
from trace_tools.analyse.options import MeasureOptions
from trace_tools.api.jobs import measure_all
from trace_tools.api.jobs.job import Job
from trace_tools.attribute.load import Labelling

SLOW = 11


def rank(folder, number, work, wait, steps=2, **header):
    step = [("fwd/attn", work), ("fwd/mlp", 50), ("sync", wait, "ncclDevKernel_AllReduce")]
    return eager(folder / f"rank{number}.json", [step] * steps, **header)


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


def test_ranks_are_those_that_the_traces_state_unless_they_repeat(tmp_path):
    files = [rank(tmp_path, n, 100, 5, distributedInfo={"rank": stated}) for n, stated in enumerate([9, 4, 4])]
    numbered = lambda given: [(r.rank, r.file) for r in graphlabel.summarize(given, jobs=1).ranks.files]  # noqa: E731
    assert numbered(files[:2]) == [(4, str(files[1])), (9, str(files[0]))]
    assert numbered(files) == list(enumerate(map(str, files)))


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


def test_a_whole_trace_is_not_averaged_with_steps(tmp_path):
    files = [rank(tmp_path, number, 100, 5, profiler_steps=number > 0) for number in range(3)]
    summary = graphlabel.summarize(files, jobs=1, per_step=True)
    assert (summary.ranks.unit, summary.steps.count, summary.labels[0].per_step.max_ns) == ("trace", 4, 155_000)
    assert warning_counts(summary) == {"unlike_steps": 1}


@dataclass(frozen=True)
class Deadly(Job):
    """Ends the process that reads a file beside which lies a `.always` or a `.once`."""

    def __call__(self, file, progress=None):
        if os.path.exists(file + ".once"):
            os.rename(file + ".once", file + ".happened")
            os._exit(1)
        if os.path.exists(file + ".always"):
            os._exit(1)
        return super().__call__(file, progress)


def measure_with_a_death(folder, how_often, **where):
    for number in range(3):
        rank(folder, number, 100 + number, 5)
    (folder / f"rank1.json.{how_often}").touch()
    results = measure_all(folder, Deadly(Labelling(), MeasureOptions()), **where)
    assert [result.columns["time_ns"][0] for result in results[::2]] == [310_000, 314_000]
    if how_often == "once":
        assert (folder / "rank1.json.happened").exists() and results[1].columns["time_ns"][0] == 312_000
    else:
        assert results[1].code == "unreadable_file" and "rank1.json: the process" in results[1].message


@pytest.mark.parametrize("how_often", ["once", "always"])
def test_a_process_of_the_pool_dies(tmp_path, how_often):
    measure_with_a_death(tmp_path, how_often, jobs=2)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed", reason="needs the extra `dask`")
    import dask

    # With no dashboard, the scheduler and each worker still serve a health page.
    private = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, scheduler_kwargs=scheduler, **private
        ) as cluster,
    ):
        yield cluster


def test_of_16_ranks_the_slowed_one_is_named_by_the_pool_and_by_dask(cluster, tmp_path, monkeypatch):
    editable = Editable(shared("traces/hta_sampled_rank0.json.gz"))
    label = ("## forward ##", "DistributedDataParallel.forward")
    for number in range(16):
        # Every rank is a little different, and all but the slow one wait longer in their collectives.
        def factor(path, name, number=number):
            if name.startswith("nccl"):
                return 1 if number == SLOW else 1.5
            return (1.2 if number == SLOW and path[:2] == label else 1) + number * 7 % 16 / 2000

        editable.write(tmp_path / f"trace_{15 - number}.json", factor, distributedInfo={"rank": number})
    monkeypatch.chdir(tmp_path)
    places = ({"jobs": 1}, {"jobs": 2}, {"scheduler": cluster.scheduler_address})
    alone, pooled, on_dask = (graphlabel.summarize("*.json", per_step=True, kernels=True, **where) for where in places)
    assert alone.to_dict() == pooled.to_dict() == on_dask.to_dict()
    straggler = alone.ranks.straggler
    assert (straggler.rank, straggler.file, straggler.path) == (SLOW, f"trace_{15 - SLOW}.json", label)
    assert {row.ranks.straggler for row in alone.labels} == {SLOW, None}


def test_dask_reads_a_changed_file_again_and_names_a_bad_one(cluster, tmp_path):
    (tmp_path / "bad.json").write_text("")
    for work in (100, 200):
        rank(tmp_path, 0, work, 5)
        summary = graphlabel.summarize(tmp_path, scheduler=cluster.scheduler_address)
        assert summary.labels[0].time_ns == 2 * (work + 55) * 1000 and "bad.json" in summary.warnings[0].message


@pytest.mark.parametrize("how_often", ["once", "always"])
def test_a_dask_worker_dies(cluster, tmp_path, how_often):
    import cloudpickle

    # The workers cannot import this file, so the job travels as code.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    measure_with_a_death(tmp_path, how_often, scheduler=cluster.scheduler_address)


def test_a_scheduler_address_that_is_none_and_a_missing_dask(tmp_path, monkeypatch):
    trace = rank(tmp_path, 0, 100, 5)
    with pytest.raises(graphlabel.InputError, match="no Dask scheduler answers"):
        graphlabel.summarize(trace, scheduler="nonsense://127.0.0.1")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(graphlabel.InputError, match=r"graphlabel\[dask\]"):
        graphlabel.summarize(trace, scheduler="nonsense://127.0.0.1")
