"""Reading many files in a pool and on Dask, where workers may die."""

import sys
from functools import partial

import pytest

import graphlabel
from tests.analyse.edits import Editable
from tests.api import jobs
from tests.api.jobs import rank
from tests.support import shared
from trace_tools.api.jobs import for_each_process
from trace_tools.attribute.load import Labelling

SLOW = 11


def measure_with_a_death(folder, how_often, **where):
    for number in range(3):
        rank(folder, number, 100 + number, 5)
    (folder / f"rank1.json.{how_often}").touch()
    found = for_each_process(folder, Labelling(), jobs.time_or_death, **where)
    times = {each.rank: each.result for each in found.counted}
    if how_often == "once":
        assert (folder / "rank1.json.happened").exists() and times == {0: 310_000, 1: 312_000, 2: 314_000}
    else:
        assert times == {0: 310_000, 2: 314_000}
        assert found.warnings[0].code == "unreadable_file" and "rank1.json: the process" in found.warnings[0].message


def test_a_fault_of_ours_in_a_worker_is_raised_with_its_traceback(tmp_path):
    files = [rank(tmp_path, number, 100, 5) for number in range(2)]
    with pytest.raises(TypeError) as raised:
        for_each_process(files, Labelling(), partial(jobs.time_or_death, "one argument too many"), jobs=2)
    assert "file_job.py" in str(raised.value.__cause__)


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
    # A local cluster retires a worker for good if it happens to be down again some seconds after it died.
    patient = {"distributed.deploy.lost-worker-timeout": "1h"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1, **patient}),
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


def test_two_jobs_are_compared_on_dask_as_in_one_process(cluster, tmp_path):
    sides = [tmp_path / "before", tmp_path / "after"]
    for folder, work in zip(sides, (100, 150), strict=True):
        folder.mkdir()
        rank(folder, 0, 100, work - 95)
        rank(folder, 1, work, 5)
    on_dask = graphlabel.diff(*sides, scheduler=cluster.scheduler_address)
    assert on_dask.to_dict() == graphlabel.diff(*sides, jobs=1).to_dict()
    assert [(each.verdict, each.path) for each in on_dask.job.ranks] == [("same", ()), ("slower", ("fwd", "attn"))]


def test_dask_reads_a_changed_file_again_and_names_a_bad_one(cluster, tmp_path):
    (tmp_path / "bad.json").write_text("")
    for work in (100, 200):
        rank(tmp_path, 0, work, 5)
        summary = graphlabel.summarize(tmp_path, scheduler=cluster.scheduler_address)
        assert summary.labels[0].time_ns == 2 * (work + 55) * 1000 and "bad.json" in summary.warnings[0].message


@pytest.mark.parametrize("how_often", ["once", "always"])
def test_a_dask_worker_dies(cluster, tmp_path, how_often):
    import cloudpickle

    # The workers cannot import the tests, so the job travels as code.
    cloudpickle.register_pickle_by_value(jobs)
    measure_with_a_death(tmp_path, how_often, scheduler=cluster.scheduler_address)


def test_a_scheduler_address_that_is_none_and_a_missing_dask(tmp_path, monkeypatch):
    trace = rank(tmp_path, 0, 100, 5)
    with pytest.raises(graphlabel.InputError, match="no Dask scheduler answers"):
        graphlabel.summarize(trace, scheduler="nonsense://127.0.0.1")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(graphlabel.InputError, match=r"graphlabel\[dask\]"):
        graphlabel.summarize(trace, scheduler="nonsense://127.0.0.1")
