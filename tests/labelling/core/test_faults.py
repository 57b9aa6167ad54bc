"""Failures of our own bookkeeping, and what GRAPHLABEL_DEBUG=1 says of them."""

import pytest
import torch

from graphlabel import capture, label
from graphlabel._hooks import cuda_graph
from tests import null_device
from tests.null_device.gpu import launch

pytestmark = null_device.required()


class Unlistable(dict):
    def items(self):
        raise KeyError("no items")


def two_kinds_of_fault(monkeypatch):
    monkeypatch.setattr(cuda_graph, "build_graph", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning) as caught:
        for _ in range(2):
            with capture(), label("a", meta={"inner": Unlistable(key=1)}):
                launch()
    return [str(warning.message) for warning in caught]


def test_one_kind_of_fault_does_not_hide_another(monkeypatch, capsys):
    meta, graph = two_kinds_of_fault(monkeypatch)
    assert "KeyError" in meta and meta.endswith("GRAPHLABEL_DEBUG=1 [fault] [fault_meta]")
    assert "ZeroDivisionError" in graph and graph.endswith("[fault] [fault_capture_end]")
    assert capsys.readouterr().err == ""


def test_debugging_prints_versions_captures_and_each_traceback_once(monkeypatch, capsys):
    monkeypatch.setenv("GRAPHLABEL_DEBUG", "1")
    with capture(name="fine"):
        launch()
        with label("a"):
            launch()
    two_kinds_of_fault(monkeypatch)
    report = capsys.readouterr().err
    versions, driver, fine = report.splitlines()[:3]
    assert f"torch {torch.__version__.partition('+')[0]}" in versions and "cuda-bindings " in versions
    assert "the driver supports CUDA 1" in driver
    assert "'fine'" in fine and fine.endswith("2 nodes, 1 of them labelled")
    assert (report.count("Traceback"), report.count("in <lambda>"), report.count("in items")) == (2, 1, 1)
