"""What can be seen only from outside a process: imports, drivers and NVTX tools."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import graphlabel
from tests import null_device
from tests.support import ROOT

pytestmark = null_device.required()


def run(code, environment=None, **variables):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = {**(environment or os.environ), **variables}
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_importing_loads_nothing_heavy_and_labelling_needs_no_torch():
    done = run("""
        import sys
        sys.modules.pop("cuda", None)  # cuda-bindings 12.9 imports it as Python starts.
        import graphlabel
        heavy = {"torch", "numpy", "msgspec", "cuda", "nvtx", "trace_tools"}
        print(sorted(heavy & set(sys.modules)))
        sys.modules["nvtx"] = None  # As on a platform that has no wheel.
        with graphlabel.label("a"):
            print(graphlabel.label("b")(len)("xy"), "torch" in sys.modules)
    """)
    assert (done.stdout, done.stderr) == ("[]\n2 False\n", "")


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(graphlabel, "no_such_name")
    assert issubclass(graphlabel.InputError, Exception)


@pytest.fixture
def nvtx_log(tmp_path):
    log = tmp_path / "nvtx.log"
    return log, {"NVTX_INJECTION64_PATH": str(null_device.nvtx_tool()), "NVTX_LOG": str(log)}


def test_an_nvtx_tool_sees_labels_with_no_torch(nvtx_log):
    log, variables = nvtx_log
    code = """
        import contextlib, graphlabel
        with contextlib.suppress(KeyError), graphlabel.label("outer"), graphlabel.label("注意"):
            raise KeyError
        first, second = graphlabel.label("first"), graphlabel.label("second")
        first.__enter__(), second.__enter__(), first.__exit__(), second.__exit__()
    """
    run(code, **variables)
    events = [line.replace(" graphlabel", "") for line in log.read_text().splitlines() if " graphlabel" in line]
    nested = ["push outer", "push 注意", "pop", "pop"]
    assert events == [*nested, "push first", "push second", "pop", "pop", "push second", "pop"]


CAPTURE = """
    import json, nvtx, torch, graphlabel
    from tests.labelling.support import column, profiled, saved_graphs
    from tests.null_device import settings

    settings.ids = "none"
    model = torch.nn.Sequential(torch.nn.ReLU())
    x = torch.ones(2, device="cuda")
    for _ in range(2):
        with graphlabel.capture(model=model) as graph, graphlabel.label("a"), nvtx.annotate("theirs"):
            model(x)
    ids = [[graph.exec_ids, [node.id for node in graph.nodes]] for graph in saved_graphs()]
    print(json.dumps([column(profiled(graph.replay)), ids]))
"""


def test_a_12_3_driver_labels_by_structure_and_an_nvtx_tool_sees_each_range_once(nvtx_log):
    log, variables = nvtx_log
    done = run(CAPTURE, null_device.environment(driver=12030), **variables)
    assert json.loads(done.stdout) == [{"a/theirs/0": 1}, [[[], [None]]]]
    assert "graphlabel:" not in done.stderr
    pushes = ["push graphlabel a", "push default theirs", "push graphlabel 0"]
    *captures, replay, end = log.read_text().splitlines()
    assert captures == [*pushes, "pop graphlabel", "pop default", "pop graphlabel"] * 2
    assert replay.startswith("push graphlabel graphlabel replay:") and end == "pop graphlabel"


@pytest.mark.parametrize(("driver", "cause"), [(12020, "supports CUDA 12.2"), (0, "no NVIDIA driver was found")])
def test_an_old_or_absent_driver_says_so_once(driver, cause):
    done = run(CAPTURE, null_device.environment(driver=driver))
    assert json.loads(done.stdout) == [{"": 1}, []]
    (warning,) = [line for line in done.stderr.splitlines() if "RuntimeWarning: graphlabel:" in line]
    assert cause in warning
    assert "CUDA 12.3 or later" in warning


def test_switched_off(nvtx_log):
    log, variables = nvtx_log
    code = """
    graphlabel.install()
    function = torch.compile(graphlabel.label("a")(lambda x: x + 1), backend="eager", fullgraph=True)
    assert function(torch.ones(2)).tolist() == [2, 2]
    assert not hasattr(torch.cuda.CUDAGraph.replay, "__wrapped__")
    """
    done = run(CAPTURE + code, null_device.environment(), GRAPHLABEL="0", **variables)
    assert json.loads(done.stdout) == [{"": 1}, []]
    assert "graphlabel" not in log.read_text()
    assert "graphlabel:" not in done.stderr
