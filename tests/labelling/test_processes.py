"""What can be seen only from outside a process: imports, drivers, NVTX tools, the samples and the command."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import graphlabel
from tests import simulator

SAMPLES = simulator.ROOT / "samples"


def run(code, environment=None, **variables):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = {**(environment or os.environ), **variables}
    done = subprocess.run(command, env=environment, cwd=simulator.ROOT, capture_output=True, text=True)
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
    return log, {"NVTX_INJECTION64_PATH": str(simulator.library("nvtx_injection.c")), "NVTX_LOG": str(log)}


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
    from tests.simulator.gpu import launch
    from tests.simulator.settings import settings

    settings.ids = "none"
    model = torch.nn.Sequential(torch.nn.ReLU())
    x = torch.ones(2)
    for _ in range(2):
        with graphlabel.capture(model=model) as graph, graphlabel.label("a"), nvtx.annotate("theirs"):
            model(x)
    ids = [[graph.exec_ids, [node.id for node in graph.nodes]] for graph in saved_graphs()]
    print(json.dumps([column(profiled(graph.replay)), ids]))
"""


def test_a_12_3_driver_labels_by_structure_and_an_nvtx_tool_sees_each_range_once(nvtx_log):
    log, variables = nvtx_log
    done = run(CAPTURE, simulator.environment(driver=12030), **variables)
    assert json.loads(done.stdout) == [{"a/theirs/0": 1}, [[[], [None]]]]
    assert "graphlabel:" not in done.stderr
    pushes = ["push graphlabel a", "push default theirs", "push graphlabel 0"]
    assert log.read_text().splitlines() == [*pushes, "pop graphlabel", "pop default", "pop graphlabel"] * 2


@pytest.mark.parametrize(("driver", "cause"), [(12020, "supports CUDA 12.2"), (0, "no NVIDIA driver was found")])
def test_an_old_or_absent_driver_says_so_once(driver, cause):
    if not driver and shutil.which("nvidia-smi"):
        pytest.skip("this machine has a driver")
    done = run(CAPTURE, simulator.environment(driver=driver))
    assert json.loads(done.stdout) == [{"": 1}, []]
    (warning,) = [line for line in done.stderr.splitlines() if "RuntimeWarning: graphlabel:" in line]
    assert cause in warning
    assert "CUDA 12.3 or later" in warning


def test_switched_off(nvtx_log):
    log, variables = nvtx_log
    code = """
    graphlabel.install()
    function = torch.compile(graphlabel.label("a")(lambda x: x + 1), backend="eager", fullgraph=True)
    assert function(x).tolist() == [2, 2]
    assert not hasattr(torch.cuda.CUDAGraph.replay, "__wrapped__")
    """
    done = run(CAPTURE + code, simulator.environment(), GRAPHLABEL="0", **variables)
    assert json.loads(done.stdout) == [{"": 1}, []]
    assert "graphlabel" not in log.read_text()
    assert "graphlabel:" not in done.stderr


@pytest.fixture(scope="module")
def sample_traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    code = f"""
        import os, pathlib, runpy
        os.chdir({str(folder)!r})
        for sample in sorted(pathlib.Path({str(SAMPLES)!r}).glob("*.py")):
            runpy.run_path(str(sample), run_name="__main__")
    """
    done = run(code, simulator.environment(ids="none", driver=12030))
    assert "graphlabel:" not in done.stderr
    return folder


def self_events(trace):
    return {"/".join(row["path"]): row["self_events"] for row in graphlabel.summarize(trace).to_dict()["labels"]}


def test_the_samples(sample_traces):
    assert self_events(sample_traces / "minimal.json.gz") == {"": 0, "project": 10, "activate": 20}
    assert self_events(sample_traces / "two_streams.json.gz") == {"": 0, "statistics": 20, "product": 10, "combine": 10}
    training = self_events(sample_traces / "training.json.gz")
    assert set(training) == {"", "encode", "activate", "classify", "loss", "backward", "Optimizer.step#SGD.step"}


def test_the_sample_trace_is_that_of_the_decode_sample(sample_traces):
    assert self_events(SAMPLES / "decode_step.json.gz") == self_events(sample_traces / "decode.json.gz")


def test_from_a_capture_to_the_commands_table(sample_traces):
    command = [Path(sys.executable).with_name("graphlabel"), "summarize", sample_traces / "decode.json.gz"]
    done = subprocess.run([*command, "--format", "table"], capture_output=True, text=True, check=True)
    assert re.findall(r"[├└] (layers\.\d|kv_cache) ", done.stdout) == ["layers.0", "kv_cache", "layers.1", "kv_cache"]
    assert "simulator" in done.stdout + done.stderr
