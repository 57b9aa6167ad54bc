"""What no export without a GPU can show: how Nsight Systems ties a replay's kernels to the capture."""

import subprocess
import sys
from pathlib import Path

import pytest

import graphlabel
from tests.labelling.support import device_environment
from tests.nsight.conftest import nsys  # noqa: F401

pytestmark = pytest.mark.real_gpu

PROGRAM = Path(__file__).parent / "programs" / "nvtx_ranges.py"


def check_paths(nsys_command, folder, *command):
    """The two kernels have one name, so only their times tell whether each got its own range."""
    options = ["-t", "cuda,nvtx", "--cuda-graph-trace=node", "-s", "none", "--export=sqlite", "-o", "run"]
    subprocess.run([nsys_command, "profile", *options, *command], cwd=folder, env=device_environment(), check=True)
    rows = {row.path: row for row in graphlabel.summarize(folder / "run.sqlite").labels if row.path and row.self_events}
    assert {path: row.self_events for path, row in rows.items()} == {("model", "short"): 10, ("model", "long"): 10}
    assert rows["model", "long"].self_ns > 5 * rows["model", "short"].self_ns


def test_ranges_around_a_capture_label_its_replays_and_those_around_its_instantiation_do_not(nsys, tmp_path):  # noqa: F811
    check_paths(nsys, tmp_path, sys.executable, PROGRAM, "whole")


def test_our_map_labels_a_recording_that_begins_after_the_capture(nsys, tmp_path):  # noqa: F811
    run = [sys.executable, "-m", "cli", "run"]
    check_paths(nsys, tmp_path, "--capture-range=cudaProfilerApi", "--capture-range-end=stop", *run, PROGRAM, "late")
