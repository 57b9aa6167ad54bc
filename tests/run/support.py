"""Runs small programs under the installed command."""

import os
import subprocess
import sys
import textwrap

import graphlabel
from tests import null_device
from tests.support import COMMAND as INSTALLED

#: Where the package is not installed, the second form works if the checkout is on PYTHONPATH.
COMMAND = [INSTALLED] if INSTALLED.exists() else [sys.executable, "-m", "cli"]

#: The start of a program that knows nothing of graphlabel. Its graph has two kernels, under `0` and `1`.
CAPTURE = """
import os, sys, torch
def capture():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).cuda()
    x = torch.ones(2, 4).cuda()
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    return graph
def replay(graph, times):
    for _ in range(times):
        graph.replay()
"""


def script(folder, *parts, name="program.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(map(textwrap.dedent, parts)))
    return name


def run_in(folder, *arguments, env=None, **kwargs):
    command = [*COMMAND, "run", *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=env or os.environ, capture_output=True, text=True, timeout=300, **kwargs
    )


def simulated(folder, program, *options, status=0, **variables):
    """Runs CAPTURE and then `program` on the null device."""
    done = run_in(folder, *options, script(folder, CAPTURE, program), env=null_device.environment() | variables)
    assert done.returncode == status, done.stderr
    assert "RuntimeWarning: graphlabel" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr
    return done


def events(trace):
    """The number of GPU events at exactly each path."""
    return {"/".join(row.path): row.self_events for row in graphlabel.summarize(trace).labels if row.self_events}


def traces_in(folder):
    """With whatever was left half written."""
    return sorted(path.name for path in folder.iterdir() if ".json" in path.name or path.name.startswith("."))


def codes(done):
    return [line.split("[")[1].split("]")[0] for line in done.stderr.splitlines() if line.startswith("warning [")]
