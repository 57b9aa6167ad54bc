"""Real `nsys --capture-range` over the null device. It records our NVTX events; the GPU's rows are added here."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import graphlabel
from tests import null_device
from tests.nsight.recipes import environment_with_nsys
from tests.read.nsight_exports import Rows
from tests.support import ROOT

pytestmark = null_device.required()

PROGRAM = Path(__file__).with_name("late_recording.py")


def record(nsys, folder, how, depth, **variables):
    launcher = [sys.executable, "-m", "graphlabel_cli", "run"] if how == "run" else [sys.executable]
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "late"]
    window = ["--capture-range=nvtx", "--nvtx-capture=record@test", "--capture-range-end=stop"]
    command = [nsys, "profile", *options, *window, *launcher, PROGRAM, how, str(depth)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "graphlabel:" not in done.stdout + done.stderr, done.stdout + done.stderr
    return folder / "late.sqlite"


def nvtx_events(export):
    """The text, start, end and thread of each range and mark."""
    with sqlite3.connect(export) as database:
        return database.execute(
            "select coalesce(text, value), start, end, globalTid from NVTX_EVENTS left join StringIds on id = textId "
            "where eventType in (34, 59) order by start"
        ).fetchall()


def add_gpu_rows(export, nodes, eager=("attention", "mlp")):
    """A launch inside each replay's range, and inside each range with one of the `eager` names."""
    exec_id = json.loads(export.with_name("facts.json").read_text())["exec_id"]
    events = nvtx_events(export)
    thread = events[0][3]
    with Rows(export, thread >> 24 & 0xFFFFFF, thread & 0xFFFFFF) as rows:
        for correlation, (text, start, end, _) in enumerate(events, 1):
            if text.startswith("graphlabel replay:"):
                rows.call(correlation, (start + end) // 2, "cudaGraphLaunch_v10000")
                for node in range(nodes):
                    rows.kernel("same_kernel", correlation, end + node * 2, 1, node=(exec_id, node))
            elif text in eager:
                rows.launched("eager_kernel", correlation, (start + end) // 2, 1)


def events_by_path(export, **options):
    summary = graphlabel.summarize(export, **options)
    assert [warning.code for warning in summary.warnings] == []
    return {"/".join(row.path): row.self_events for row in summary.labels if row.self_events}


def replayed(depth):
    return {f"record/layers.{layer}/{part}": 3 for layer in range(depth) for part in ("attention", "mlp")}


EAGER = {"record/attention": 1, "record/mlp": 1}


@pytest.mark.parametrize("how", ["capture", "run", "plugin"])
def test_a_graph_that_was_captured_before_the_recording_has_its_module_paths(nsys, tmp_path, how):
    export = record(nsys, tmp_path, how, 2, **({"GRAPHLABEL": "1"} if how == "plugin" else {}))
    assert not [text for text, *_ in nvtx_events(export) if text.startswith("layers")]  # The capture is not in it.
    add_gpu_rows(export, 4)
    assert events_by_path(export) == replayed(2) | ({} if how == "capture" else EAGER)


def test_a_map_of_several_marks_and_the_file_in_its_place(nsys, tmp_path):
    export = record(nsys, tmp_path, "capture", 3000, GRAPHLABEL_SAVE="labels.json")
    assert len({text for text, *_ in nvtx_events(export) if text.startswith("graphlabel.map:")}) > 1
    add_gpu_rows(export, 6000)
    assert events_by_path(export) == replayed(3000)
    with sqlite3.connect(export) as database:
        database.execute("delete from NVTX_EVENTS where eventType = 34")
    assert events_by_path(export, labels=tmp_path / "labels.json") == replayed(3000)


BUILD_AND_CAPTURE = """
model, graph = Model(depth=2), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph), torch.cuda.nvtx.range("capture"):
    model()
graph.replay()
write_facts(graph)
"""


@pytest.mark.parametrize("late", [False, True], ids=["from the start", "after the capture"])
def test_the_guides_recipes_for_a_script(nsys, tmp_path, late):
    section = (ROOT / "docs/guide/nsight.md").read_text().partition("## Record a script")[2].partition("\n## ")[0]
    record_all, program, record_late = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    imports = "import graphlabel, torch\nfrom tests.nsight.late_recording import Model, write_facts\n"
    (tmp_path / "train.py").write_text(imports + re.sub(r"\.\.\..*", BUILD_AND_CAPTURE, program))
    environment = environment_with_nsys(nsys, tmp_path)
    environment["PYTHONPATH"] += f"{os.pathsep}{ROOT}"
    commands = (record_late if late else record_all) + "nsys export --type sqlite run.nsys-rep"
    subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=environment, check=True, timeout=300)

    export = tmp_path / "run.sqlite"
    assert ("capture" in [text for text, *_ in nvtx_events(export)]) == (not late)
    add_gpu_rows(export, 4, eager=())
    paths = [f"capture/layers.{layer}/{part}" for layer in range(2) for part in ("attention", "mlp")]
    assert events_by_path(export) == dict.fromkeys(paths, 20 if late else 21)
