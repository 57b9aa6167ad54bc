"""Helpers for tests that run with a GPU, real or simulated. They use only graphlabel's public names."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

import graphlabel
from tests import null_device
from tests.support import ROOT
from trace_tools.model import labelmap


def saved_graphs():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "labels.json"
        graphlabel.save_labels(path)
        return labelmap.loads(path.read_bytes(), path)


def saved(name):
    """The one graph of this name in the label map."""
    (graph,) = [graph for graph in saved_graphs() if graph.name == name]
    return graph


def scope_path(graph, scope):
    parts = []
    while scope is not None:
        parts.append(graph.scopes[scope].name)
        scope = graph.scopes[scope].parent
    return "/".join(reversed(parts))


def paths(graph):
    return [scope_path(graph, node.scope) for node in graph.nodes]


def by_kernel(graph):
    """The path of each node, by its name."""
    return dict(zip((node.name for node in graph.nodes), paths(graph), strict=True))


def phase(graph, node):
    return node.phase or ("forward" if node.scope is None else graph.scopes[node.scope].phase)


def read_trace(path):
    data = Path(path).read_bytes()
    return json.loads(gzip.decompress(data) if str(path).endswith(".gz") else data)


def graphs_in(path):
    packed = [value for key, value in read_trace(path).items() if key.startswith("graphlabel")]
    return [graph for value in packed for graph in labelmap.unpack(value, path)]


def profiled(function, times=1):
    """The summary, as JSON, of a profile of some calls."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        with graphlabel.profile(path):
            for _ in range(times):
                function()
        return graphlabel.summarize(path).to_dict()


def column(summary, field="self_events"):
    """A field of the summary by path, without the zeros."""
    return {"/".join(row["path"]): row[field] for row in summary["labels"] if row[field]}


def about(times):
    """For comparing a column of times. Kineto converts each from a clock of its own, and rounds it."""
    return pytest.approx(times, rel=0.002)


def warm_up(function, times=2):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(times):
            function()
    torch.cuda.current_stream().wait_stream(side)


def eager_and_replayed(step, **capture_options):
    """The summaries of one eager call of `step` and of one replay of it, and the graph."""
    warm_up(step)
    eager = profiled(step)
    with graphlabel.capture(**capture_options) as graph:
        step()
    return eager, profiled(graph.replay), graph


def device_environment():
    """For a new process that uses the same device as this one, and that can import the checkout."""
    environment = null_device.environment() if null_device.is_active() else dict(os.environ)
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(ROOT)]))}


def in_fresh_process(function, *args, **variables):
    """The result of a test module's function, which must suit JSON, from a process of its own."""
    call = f"module.{function.__name__}(*{args!r})"
    command = [sys.executable, "-c", f"import json, {function.__module__} as module; print(json.dumps({call}))"]
    done = subprocess.run(command, env=device_environment() | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)
