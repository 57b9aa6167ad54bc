"""The less usual ways to capture a graph, and the label file that GRAPHLABEL_SAVE asks for."""

import pytest
import torch

import graphlabel
from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import column, paths, profiled
from tests.null_device.gpu import launch
from trace_tools.model import labelmap

pytestmark = null_device.required()
needs_accelerator_graph = pytest.mark.skipif(torch.__version__ < (2, 13), reason="needs torch 2.13")


def step():
    with label("first"):
        launch("same")
    with label("second"):
        launch("same")


class CudaAcceleratorGraph(torch._C._CUDAGraph):
    """The methods of `torch.accelerator.Graph` over CUDA's graph. The real class refuses CUDA, also in torch 2.16."""

    def capture_begin(self):
        super().capture_begin(pool=None, capture_error_mode="global")

    def capture_end(self):
        super().capture_end()

    def replay(self):
        super().replay()

    def reset(self):
        super().reset()


@needs_accelerator_graph
def test_the_methods_of_an_accelerator_graph_are_followed_until_uninstall():
    before = dict(vars(torch.accelerator.Graph))
    graphlabel.install()
    changed = {name for name, method in vars(torch.accelerator.Graph).items() if method is not before[name]}
    assert changed == {"capture_begin", "capture_end", "replay", "reset"}
    graphlabel.uninstall()
    assert dict(vars(torch.accelerator.Graph)) == before


@needs_accelerator_graph
def test_an_accelerator_graph(monkeypatch):
    try:
        torch.accelerator.Graph()
    except RuntimeError:
        monkeypatch.setattr(torch.accelerator, "Graph", CudaAcceleratorGraph)
    graphlabel.install()
    graph = torch.accelerator.Graph()
    with torch.cuda.Stream():
        graph.capture_begin()
        step()
        graph.capture_end()
    assert column(profiled(graph.replay, 2)) == {"first": 2, "second": 2}


@pytest.mark.skipif(torch.__version__ < (2, 14), reason="needs torch 2.14")
@pytest.mark.parametrize("keep_graph", [False, True])
def test_a_capture_that_is_ended_in_two_halves(keep_graph):
    graphlabel.install()
    graph = torch.cuda.CUDAGraph(keep_graph=keep_graph)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        step()
        graph.capture_end_pre()
        graph.instantiate()
        graph.capture_end_post()
    assert column(profiled(graph.replay, 2)) == {"first": 2, "second": 2}


def test_the_label_file_follows_the_replays_and_keeps_freed_graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLABEL_SAVE", str(tmp_path / "labels.json"))
    monkeypatch.setenv("RANK", "3")
    file = tmp_path / "labels.rank3.json"
    for name in ("old", "new"):
        with capture(name=name) as graph:
            step()
        graph.replay()
        written = file.stat().st_ino
        graph.replay()
        assert file.stat().st_ino == written
        del graph
    graphs = labelmap.loads(file.read_bytes(), file)
    assert {each.name: paths(each) for each in graphs} == {"old": ["first", "second"], "new": ["first", "second"]}


def test_a_label_file_that_cannot_be_written_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLABEL_SAVE", str(tmp_path / "missing" / "labels.json"))
    with capture() as graph:
        step()
    with pytest.warns(RuntimeWarning, match=r"labels.json.*cannot be written.*\[labels_not_saved\]"):
        graph.replay()
