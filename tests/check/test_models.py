"""Models that others wrote. `models.py` can also run them compiled, which takes minutes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import null_device
from tests.labelling.support import device_environment
from tests.support import ROOT

pytestmark = null_device.required()

CORRECT = ["llama", "gpt2", "t5", "vit", "resnet"]
WAYS = ["inference_by_hand", "training_by_hand"]


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, Path(__file__).with_name("models.py"), *CORRECT, "mixtral", "opt", *WAYS]
    done = subprocess.run(command, env=device_environment(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "[fault]" not in done.stderr, done.stderr
    return {(row["model"], row["way"]): row for row in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("model", CORRECT)
def test_a_correct_model_gets_no_fault_and_no_hint(results, model, way):
    assert (results[model, way]["faults"], results[model, way]["error"]) == ([], None)


def test_the_loop_over_experts_is_found_as_the_guide_shows_it(results):
    faults = results["mixtral", "inference_by_hand"]["faults"]
    assert {(fault["code"], fault["certain"], fault["path"][-1]) for fault in faults} == {("sync", True, "experts")}
    quoted = re.findall(r"^fault .*\n    (.*)", (ROOT / "docs/guide/check.md").read_text(), re.MULTILINE)
    assert len(quoted) == 2 and [fault["source"] for fault in faults[:2]] == quoted


def test_a_layer_drop_that_is_drawn_on_the_cpu_gets_a_hint(results):
    (hint,) = results["opt", "training_by_hand"]["faults"]
    assert (hint["code"], hint["certain"], hint["source"]) == ("cpu_op", False, "dropout_probability = torch.rand([])")
    assert results["opt", "inference_by_hand"]["faults"] == []
