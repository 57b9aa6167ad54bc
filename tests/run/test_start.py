"""Labelling starts in every process that imports torch, however it does so, and in no other."""

import os
import subprocess
import sys

import pytest

from tests import null_device
from tests.run.support import CAPTURE, codes, events, run_in, script, simulated, traces_in

pytestmark = null_device.required()

OWN_PROFILE = """
graph = capture()
with torch.profiler.profile() as profiler:
    replay(graph, 2)
profiler.export_chrome_trace("own.json")
"""


@pytest.mark.parametrize(
    "first",
    [
        "import importlib.util, sys; assert importlib.util.find_spec('torch').origin and 'torch' not in sys.modules",
        "from graphlabel import save_labels",
        "import threading; t = threading.Thread(target=__import__, args=['torch.nn.functional']); t.start(); t.join()",
    ],
    ids=["looked up", "through graphlabel", "on a thread"],
)
def test_however_torch_is_imported(tmp_path, first):
    left_alone = """
    assert type(torch.__loader__).__name__ == type(torch.__spec__.loader).__name__ == "SourceFileLoader"
    assert not [finder for finder in sys.meta_path if type(finder).__module__ == "sitecustomize"]
    """
    done = run_in(tmp_path, script(tmp_path, first, CAPTURE, OWN_PROFILE, left_alone), env=null_device.environment())
    assert (done.returncode, done.stdout) == (0, "") and "graphlabel" not in done.stderr, done.stderr
    assert events(tmp_path / "own.json") == {"0": 2, "1": 2}


def test_torch_imported_by_their_sitecustomize(tmp_path):
    script(tmp_path, "import torch", name="site/sitecustomize.py")
    path = os.pathsep.join([str(null_device.SITE), str(tmp_path / "site")])
    simulated(tmp_path, OWN_PROFILE, PYTHONPATH=path)
    assert events(tmp_path / "own.json") == {"0": 2, "1": 2}


def test_a_child_that_needs_no_torch_gets_none(tmp_path):
    check = "import sys; print([name for name in sys.modules if name.split('.')[0] in ('torch', 'graphlabel')])"
    program = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {check!r}])"
    assert run_in(tmp_path, "-o", "t.json", script(tmp_path, program, check)).stdout == "[]\n[]\n"


def test_a_child_in_an_environment_without_graphlabel_runs_on(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    script(tmp_path, name="torch.py")
    done = run_in(tmp_path, "other/bin/python", script(tmp_path, "import torch; print('ran')"))
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert done.stderr.count("\n") == 1 and "no labels in this process" in done.stderr


def test_every_kind_of_child_writes_a_trace_of_its_own(tmp_path):
    """The children end inside their windows, each in its own way. Each is known by its number of replays."""
    program = """
    import multiprocessing, subprocess
    def work(times):
        os.chdir("/")
        replay(capture(), times)
    if __name__ == "__main__" and sys.argv[1:]:
        work(4)
    elif __name__ == "__main__":
        children = [multiprocessing.get_context(kind).Process(target=work, args=[times])
                    for times, kind in enumerate(["fork", "spawn", "forkserver"], 1)]
        for child in children:
            child.start()
        subprocess.run([sys.executable, __file__, "child"], check=True)
        for child in children:
            child.join()
        work(9)
    """
    done = simulated(tmp_path, program, "-o", "t.json", "--replays", 5)
    found = sorted((events(tmp_path / name) for name in traces_in(tmp_path)), key=lambda counts: counts["0"])
    assert found == [{"0": times, "1": times} for times in range(1, 6)]
    assert "t.json" in traces_in(tmp_path)
    # Whether the summary takes the children for different runs depends on whether they happened to overlap in time.
    assert [code for code in codes(done) if code != "other_run"] == ["window_short"] and "4 traces" in done.stderr


def test_no_modules_and_ops(tmp_path):
    save = "import graphlabel; graph = capture(); graphlabel.save_labels('labels.json'); replay(graph, 1)"
    simulated(tmp_path, save, "--no-modules", "--ops", "-o", "t.json")
    assert events(tmp_path / "t.json") == {"": 2}
    assert "addmm" in (tmp_path / "labels.json").read_text()


def test_turned_off_it_still_profiles(tmp_path):
    done = simulated(tmp_path, "replay(capture(), 2)", "-o", "t.json", "--replays", 2, GRAPHLABEL="0")
    assert events(tmp_path / "t.json") == {"": 4}
    assert codes(done) == ["unlabelled_graph"]


def test_options_that_the_environment_overrules_are_not_ignored_silently(tmp_path):
    done = run_in(tmp_path, "--ops", script(tmp_path, "pass"), env=os.environ | {"GRAPHLABEL": "0"})
    assert (done.returncode, codes(done)) == (0, ["turned_off"])
