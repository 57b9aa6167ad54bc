"""The engines' entry points, loaded as the engines load them. tests/engines has the real engines."""

import subprocess
import sys

import pytest

from tests import null_device
from tests.run.support import CAPTURE, events, script, simulated

pytestmark = null_device.required()

GROUPS = ["vllm.general_plugins", "sglang.srt.plugins"]
LOAD = """
import importlib.metadata, sys
for _ in range(2):
    (plugin,) = importlib.metadata.entry_points(group={group!r}, name="graphlabel")
    plugin.load()()
"""


def worker(folder, program, switch):
    environment = {name: value for name, value in null_device.environment().items() if name != "GRAPHLABEL"} | switch
    subprocess.run([sys.executable, script(folder, *program)], cwd=folder, env=environment, check=True)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("switch", [{}, {"GRAPHLABEL": "0"}, {"GRAPHLABEL": ""}], ids=str)
def test_unless_asked_it_does_not_even_import_torch(tmp_path, group, switch):
    check = "assert 'torch' not in sys.modules and 'graphlabel._api.install' not in sys.modules"
    worker(tmp_path, [LOAD.format(group=group), check], switch)


@pytest.mark.parametrize("group", GROUPS)
def test_the_engines_own_trace_has_labels(tmp_path, group):
    engine = """
    graph = capture()
    handler = torch.profiler.tensorboard_trace_handler("traces", worker_name="rank0", use_gzip=True)
    profiler = torch.profiler.profile(with_stack=True, on_trace_ready=handler)
    profiler.start()
    replay(graph, 2)
    profiler.stop()
    """
    worker(tmp_path, [LOAD.format(group=group), CAPTURE, engine], {"GRAPHLABEL": "1"})
    (trace,) = (tmp_path / "traces").iterdir()
    assert events(trace) == {"0": 2, "1": 2}


def test_it_keeps_the_options_of_graphlabel_run(tmp_path):
    program = LOAD.format(group=GROUPS[0]) + "replay(capture(), 1)"
    simulated(tmp_path, program, "--no-modules", "-o", "t.json", GRAPHLABEL="1")
    assert events(tmp_path / "t.json") == {"": 2}


def test_a_second_variable_turns_shapes_on(tmp_path):
    check = "from graphlabel._capture.registry import registry; assert registry.default.ops"
    worker(tmp_path, [LOAD.format(group=GROUPS[0]), check], {"GRAPHLABEL": "1", "GRAPHLABEL_OPS": "1"})
