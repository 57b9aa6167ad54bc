"""The programs in samples/, and the two traces that one of them made."""

import gzip
import importlib.metadata
import re
import subprocess
import sys

import pytest
import torch

import graphlabel
from tests import null_device
from tests.labelling.support import graphs_in
from tests.null_device.make_samples import SAMPLES, TRACES
from tests.support import run

pytestmark = null_device.required()

HAS_TRANSFORMERS_5 = int(importlib.metadata.version("transformers").partition(".")[0]) >= 5
with_the_decode_sample = pytest.mark.skipif(not HAS_TRANSFORMERS_5, reason="that sample needs transformers 5")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The folder in which every sample has run, with the oldest driver that works and a profiler that loses records."""
    folder = tmp_path_factory.mktemp("samples")
    code = "import runpy, sys; [runpy.run_path(sample, run_name='__main__') for sample in sys.argv[1:]]"
    too_new = {"graph_memory.py"} if torch.__version__ < "2.8" else set()
    too_new |= set() if HAS_TRANSFORMERS_5 else {"decode_step.py"}
    command = [sys.executable, "-c", code, *sorted(path for path in SAMPLES.glob("*.py") if path.name not in too_new)]
    environment = null_device.environment(ids="none", driver=12030, hide_rng_fills=True, lost=range(3))
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "graphlabel:" not in done.stderr, done.stderr
    return folder


def self_events(trace):
    return {"/".join(row.path): row.self_events for row in graphlabel.summarize(trace).labels}


def test_the_small_samples(recorded):
    # The sum of a large tensor clears its counters with a memset first.
    assert self_events(recorded / "minimal.json.gz") == {"": 0, "project": 10, "activate": 30}
    assert self_events(recorded / "two_streams.json.gz") == {"": 0, "statistics": 30, "product": 10, "combine": 10}
    training = self_events(recorded / "training.json.gz")
    assert set(training) == {"", "encode", "activate", "classify", "loss", "backward", "Optimizer.step#SGD.step"}


@pytest.mark.parametrize("name", TRACES)
@with_the_decode_sample
def test_a_sample_trace_is_that_of_the_decode_sample(recorded, name):
    """Only the paths are compared, because the kernels change with the versions of torch and transformers."""
    assert self_events(SAMPLES / name).keys() == self_events(recorded / name).keys()


@with_the_decode_sample
def test_the_replayed_step_has_the_events_of_the_eager_one(recorded):
    for folder in (SAMPLES, recorded):
        replayed, eager = (self_events(folder / name) for name in TRACES)
        assert replayed == eager
        assert replayed["model/layers.3/mlp/down_proj"] == 10


@pytest.mark.parametrize("name", TRACES)
def test_a_sample_trace_says_that_it_is_simulated_and_names_no_folder_of_ours(name):
    text = gzip.decompress((SAMPLES / name).read_bytes()).decode() + repr(graphs_in(SAMPLES / name))
    assert text.startswith('{"simulated":')
    assert not re.search("""site-packages|["']/[a-z]""", text)


@with_the_decode_sample
def test_from_a_capture_to_the_commands_table(recorded):
    done = run("summarize", recorded / "decode_step.json.gz", "--format", "table", "--no-auto", "--depth", 2)
    assert sorted(re.findall(r"[├└] (layers\.\d) ", done.stdout)) == [f"layers.{number}" for number in range(4)]
    assert "simulator" in done.stdout + done.stderr
