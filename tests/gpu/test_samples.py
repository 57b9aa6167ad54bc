"""The programs in samples/, as a user runs them. Their traces are worth keeping."""

import subprocess
import sys

import pytest

import graphlabel
from tests.labelling.support import device_environment, graphs_in
from tests.support import ROOT

REPLAYS = 10


@pytest.mark.parametrize(
    ("sample", "trace", "labels"),
    [
        ("minimal", "minimal", {"project", "activate"}),
        ("two_streams", "two_streams", {"statistics", "product", "combine"}),
        ("training_step", "training", {"encode", "activate", "classify", "loss", "Optimizer.step#SGD.step"}),
        ("decode_step", "decode_step", {"model/layers.3/mlp/down_proj", "lm_head", "sample"}),
    ],
)
def test_every_node_of_a_sample_is_in_every_replay_with_a_label(sample, trace, labels, recordings):
    if sample == "decode_step":
        pytest.importorskip("transformers", "5")
    command = [sys.executable, ROOT / "samples" / f"{sample}.py"]
    done = subprocess.run(command, cwd=recordings, env=device_environment(), capture_output=True, text=True)
    assert done.returncode == 0 and "graphlabel:" not in done.stderr, done.stderr
    summary = graphlabel.summarize(recordings / f"{trace}.json.gz")
    counts = {"/".join(row.path): row.self_events for row in summary.labels if row.path and row.self_events}
    (graph,) = graphs_in(recordings / f"{trace}.json.gz")
    assert labels <= counts.keys()
    assert all(count % REPLAYS == 0 for count in counts.values())
    # A copy may show twice.
    assert sum(counts.values()) >= REPLAYS * sum(node.kind != "other" for node in graph.nodes if node.scope is not None)
    assert [warning.code for warning in summary.warnings if warning.code != "simulated"] == []
