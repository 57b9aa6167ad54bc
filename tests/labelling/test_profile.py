"""How labels reach a trace."""

import gc
import json
import os

import pytest
import torch
import zstandard

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import about, column, graphs_in, profiled, read_trace, saved_graphs
from tests.null_device import gpu, settings
from tests.null_device.gpu import launch

pytestmark = null_device.required()


def captured(name):
    with capture(name=name) as graph, label(name):
        launch(f"kernel {name}")
    return graph


def names_in(path):
    return sorted(graph.name for graph in graphs_in(path))


def test_each_cycle_of_the_users_profiler_holds_what_it_replayed(tmp_path):
    made = {name: captured(name) for name in "abcdef"}
    written = []

    def ready(profiler):
        written.append(tmp_path / f"{len(written)}.json")
        profiler.export_chrome_trace(str(written[-1]))

    schedule = torch.profiler.schedule(wait=0, warmup=0, active=2, repeat=3, skip_first=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=ready) as profiler:
        for name in ["a", "b", "c", None, None, "e", "e"]:
            with label("step"):  # It is open when the profiler stops and starts.
                if name:
                    made[name].replay()
                profiler.step()
    assert [names_in(path) for path in written] == [["b", "c"], [], ["e"]]
    assert column(graphlabel.summarize(written[2]).to_dict()) == {"step/e": 2}


@pytest.mark.parametrize(
    "profiler",
    [torch.profiler.profile, lambda: torch.autograd.profiler.profile(use_device="cuda", use_kineto=True)],
    ids=["profiler", "autograd"],
)
def test_a_profiler_that_started_before_we_were_there(profiler, tmp_path):
    gc.collect()
    graphlabel.uninstall()
    with profiler() as running:
        captured("late").replay()  # Freed at once, too.
    running.export_chrome_trace(str(tmp_path / "t.json"))
    assert column(graphlabel.summarize(tmp_path / "t.json").to_dict()) == {"late": 1}


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="torch has no Python exporter yet")
def test_the_python_exporter(tmp_path):
    graph = captured("g")
    with torch.profiler.profile() as profiler:
        graph.replay()
    profiler.export_chrome_trace(str(tmp_path / "t.json"), use_python_export=True)
    assert names_in(tmp_path / "t.json") == ["g"]


def test_markers_read_as_labels_and_a_replays_adds_no_time(tmp_path):
    def profile(graph):
        with graphlabel.profile(tmp_path / "t.json") as profiler:
            graph.replay()
            with label("mlp", meta={"class": "Linear", "n": 1}):
                x.add_(1)
        return {row.key: row.self_device_time_total for row in profiler.key_averages()}

    x, plain = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(plain):
        launch("kernel g")
    without_us = profile(plain)
    with label("open before"):
        with_us = profile(captured("g"))
    replay = f"graphlabel replay: g #{graphs_in(tmp_path / 't.json')[0].key}"
    ours = {key: time for key, time in with_us.items() if key.startswith("graphlabel")}
    assert ours.keys() == {"graphlabel: open before", "graphlabel: mlp {'class': 'Linear', 'n': 1}", replay}
    assert ours[replay] == 0
    assert column(graphlabel.summarize(tmp_path / "t.json").to_dict()) == {"open before/g": 1, "open before/mlp": 1}
    assert sum(profile(captured("g")).values()) == about(sum(without_us.values()))


def test_a_launch_that_has_no_marker_does_not_take_that_of_the_replay_before_it():
    ours, other = captured("g"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(other):
        launch("kernel g")
        launch("another")
    settings.ids = "none"
    summary = profiled(lambda: (ours.replay(), torch._C._CUDAGraph.replay(other), ours.replay()))
    assert column(summary) == {"g": 2, "": 2}


@pytest.mark.skipif(torch.__version__ < (2, 12) or not gpu.bindings_have_ids(), reason="no ids in traces or bindings")
def test_a_copy_under_a_second_node_id_does_not_cost_a_replay_its_ids():
    """Only ids tell the two branches apart."""
    settings.copies, side = "two nodes", torch.cuda.Stream()
    with capture() as graph:
        for name in ("copy", "next copy"):
            with label(name):
                launch(type=gpu.MEMCPY, bytes=8, ns=500)
        side.wait_stream(torch.cuda.current_stream())
        with label("short"):
            launch(ns=1000)
        with label("long"), torch.cuda.stream(side):
            launch(ns=5000)
        torch.cuda.current_stream().wait_stream(side)
    summary = profiled(graph.replay)
    assert column(summary, "self_ns") == about({"copy": 1000, "next copy": 1000, "short": 1000, "long": 5000})
    assert (summary["sources"]["id"], summary["sources"]["structure"], summary["warnings"]) == (4, 2, [])


def test_a_graph_that_we_did_not_capture_gets_no_labels_from_its_twin():
    ours, twin = captured("g"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(twin):
        launch("kernel g")
    summary = profiled(lambda: [graph.replay() for graph in (ours, twin, twin)])
    assert column(summary)["g"] == 1
    assert [(warning["code"], warning["count"]) for warning in summary["warnings"]] == [("unlabelled_graph", 2)]


def test_save_labels_keeps_freed_graphs_for_one_profile():
    live = captured("live")
    profiled(captured("freed").replay)
    gc.collect()
    assert sorted(graph.name for graph in saved_graphs()) == ["freed", "live"]
    profiled(live.replay)
    assert [graph.name for graph in saved_graphs()] == ["live"]


THREE_REPLAYS_NS = {"kernel": 3000, "copy": 6000, "fill": 9000}


def one_node_of_each_kind():
    with capture() as graph:
        for name, node_type in [("kernel", gpu.KERNEL), ("copy", gpu.MEMCPY), ("fill", gpu.MEMSET)]:
            with label(name):
                launch(type=node_type, bytes=64, ns=THREE_REPLAYS_NS[name] // 3)
    return graph


@pytest.mark.parametrize(
    "quirks",
    [
        {},
        {"ids": "low"},
        {"ids": "none"},
        {"copies": "kernel", "memsets": "kernel"},
        {"copies": "kernel", "memsets": "kernel", "ids": "none"},
        {"lost_launches": 1},
    ],
    ids=str,
)
def test_the_forms_that_a_replay_takes(quirks):
    for name, value in quirks.items():
        setattr(settings, name, value)
    assert column(profiled(one_node_of_each_kind().replay, 3), "self_ns") == about(THREE_REPLAYS_NS)


def test_a_profile_with_no_cpu_activity_has_no_markers(tmp_path):
    settings.ids = "none"
    graph = one_node_of_each_kind()
    with graphlabel.profile(tmp_path / "t.json", activities=[torch.profiler.ProfilerActivity.CUDA]):
        for _ in range(3):
            graph.replay()
    assert "graphlabel replay" not in (tmp_path / "t.json").read_text()
    assert column(graphlabel.summarize(tmp_path / "t.json").to_dict(), "self_ns") == about(THREE_REPLAYS_NS)


@pytest.mark.parametrize("ids", ["full", "none"])
def test_lost_doubled_and_extra_events(ids):
    """A graph that draws random numbers has two fill kernels launched before each replay."""
    settings.ids, settings.copies, settings.lost = ids, "two events", (-19, -1)
    settings.hide_rng_fills = False
    x = torch.ones(8, device="cuda")
    with capture() as graph:
        for name in ("first", "copy", "middle", "last"):
            with label(name):
                if name == "middle":
                    x.uniform_()
                else:
                    launch(name, type=gpu.MEMCPY if name == "copy" else gpu.KERNEL, bytes=8)
    assert column(profiled(graph.replay, 3)) == {"": 6, "first": 2, "copy": 6, "middle": 3, "last": 2}


def test_the_first_records_that_are_lost_are_not_the_programs(tmp_path):
    def events(path):
        return [event["name"] for event in read_trace(path)["traceEvents"] if event.get("cat") == "kernel"]

    def profile_with_torch(path, lost):
        settings.lost = lost
        with torch.profiler.profile() as profiler:
            for number in range(5):
                launch(f"kernel {number}")
        profiler.export_chrome_trace(str(path))
        return sorted(row.key for row in profiler.key_averages())

    torch.ones(1, device="cuda")
    every = [f"kernel {number}" for number in range(5)]
    rows_without_us = profile_with_torch(tmp_path / "whole.json", ())
    profile_with_torch(tmp_path / "without.json", (0, 1, 2))
    assert events(tmp_path / "without.json") == every[3:]
    graphlabel.install()
    assert profile_with_torch(tmp_path / "with.json", (0, 1, 2)) == rows_without_us
    assert events(tmp_path / "with.json") == every


def test_no_cycle_of_a_schedule_loses_its_first_records(tmp_path):
    settings.lost, graph = range(100), captured("g")
    schedule = torch.profiler.schedule(wait=0, warmup=0, active=2, repeat=2)
    with graphlabel.profile(tmp_path / "{cycle}.json", schedule=schedule) as profiler:
        for _ in range(4):
            graph.replay()
            profiler.step()
    for cycle in "01":
        assert column(graphlabel.summarize(tmp_path / f"{cycle}.json").to_dict()) == {"g": 2}


def test_a_profile_that_starts_inside_a_capture_adds_no_node():
    with capture(name="g") as _graph:
        launch()
        profiler = torch.profiler.profile()
        profiler.start()
    profiler.stop()
    assert [len(graph.nodes) for graph in saved_graphs()] == [1]


@pytest.mark.parametrize("name", ["folder", "folder/", "new/", "file/t.json", "x" * 300 + ".json", "nul\0.json"])
def test_a_path_that_cannot_work_is_refused_before_the_body_runs(name, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(graphlabel.InputError, match=name[:3]), graphlabel.profile(f"{tmp_path}/{name}"):
        pytest.fail("the body ran")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "folder"]


def test_a_trace_that_cannot_be_written_does_not_hide_the_programs_error(tmp_path):
    path = tmp_path / "t.json"
    with pytest.warns(RuntimeWarning, match="folder"), pytest.raises(KeyError), graphlabel.profile(path):
        path.mkdir()
        raise KeyError
    path.rmdir()
    with pytest.raises(graphlabel.InputError, match="folder"), graphlabel.profile(path):
        path.mkdir()


def test_no_cycle_or_rank_overwrites_another(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    graph = captured("g")
    for template in ("t.json.gz", "{pid}/{rank}-{cycle}-{other}.json.zst"):
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=2)
        with graphlabel.profile(tmp_path / template, schedule=schedule) as profiler:
            for _ in range(4):
                graph.replay()
                profiler.step()
    packed = [f"{os.getpid()}/1-{cycle}-{{other}}.json.zst" for cycle in (0, 1)]
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"t.rank1.json.gz", "t.rank1.cycle1.json.gz", *packed}
    assert names_in(tmp_path / "t.rank1.cycle1.json.gz") == ["g"]
    with zstandard.open(tmp_path / packed[1]) as file:
        assert "graphlabel" in json.load(file)


def test_the_users_own_handler_may_export_too(tmp_path):
    graph = captured("g")
    with graphlabel.profile(
        tmp_path / "t.json", on_trace_ready=torch.profiler.tensorboard_trace_handler(str(tmp_path))
    ):
        graph.replay()
    assert [names_in(path) for path in tmp_path.iterdir()] == [["g"], ["g"]]


def test_a_schedule_that_never_records_says_so(tmp_path):
    schedule = torch.profiler.schedule(wait=5, warmup=1, active=1)
    with pytest.warns(RuntimeWarning, match="not written"), graphlabel.profile(tmp_path / "t.json", schedule=schedule):
        pass
