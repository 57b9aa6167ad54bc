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


def test_markers_are_cpu_ops_that_cover_the_launch(tmp_path):
    graph = captured("g")
    with label("open before"), graphlabel.profile(tmp_path / "t.json"), label("a", meta={"n": 1}):
        graph.replay()
    events = [event for event in read_trace(tmp_path / "t.json")["traceEvents"] if event["ph"] == "X"]
    ours = {event["name"]: event for event in events if event["name"].startswith("graphlabel.")}
    key = graphs_in(tmp_path / "t.json")[0].key
    assert set(ours) == {"graphlabel.label:open before", "graphlabel.label:a?{%22n%22:1}", f"graphlabel.replay:{key}"}
    (call,) = [event for event in events if event["name"] == "cudaGraphLaunch"]
    for event in ours.values():
        assert event["cat"] == "cpu_op"
        assert event["ts"] <= call["ts"] <= event["ts"] + event["dur"]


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
    assert "graphlabel.replay" not in (tmp_path / "t.json").read_text()
    assert column(graphlabel.summarize(tmp_path / "t.json").to_dict(), "self_ns") == about(THREE_REPLAYS_NS)


@pytest.mark.parametrize("ids", ["full", "none"])
def test_lost_doubled_and_extra_events(ids):
    """A graph that draws random numbers has two fill kernels launched before each replay."""
    settings.ids, settings.copies, settings.lost = ids, "two events", (2, -1)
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
