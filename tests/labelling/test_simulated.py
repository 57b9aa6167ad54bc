"""Runs the tests that need the simulator in their own process, and those for a GPU, on the simulator."""

import subprocess
import sys

import pytest
import torch

from tests import simulator

COMPILE = "tests/labelling/simulated/test_compile.py"
LLAMA = "tests/gpu/test_llama.py"
GPU = ["tests/gpu/test_driver.py", "tests/gpu/test_labels.py"]


@pytest.mark.parametrize(
    "selection",
    [["tests/labelling/simulated", f"--ignore={COMPILE}"], [COMPILE], GPU, [LLAMA]],
    ids=lambda selection: selection[0],
)
def test_on_the_simulator(selection, tmp_path):
    # As in torch, whose traces have had node ids since 2.12.
    environment = simulator.environment(ids="full" if torch.__version__ >= "2.12" else "none")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"]
    done = subprocess.run(command + selection, cwd=simulator.ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
