"""Compiled code outlives its process: it is loaded with other versions of graphlabel, and with none."""

import json
import subprocess
import sys

import pytest
import torch

import graphlabel
from graphlabel._hooks.compile import added_lines, stamps
from tests import null_device
from tests.labelling.compile.models import Profile, activations, in_order, linear
from tests.support import ROOT

pytestmark = null_device.required()

RELEASE = "e453841"
PATHS = ["up", "down"]

# Leaves the model in Inductor's cache, and in a file that is loaded with no key at all, as an engine might.
COMPILE_AND_SAVE = """
import collections, torch, graphlabel
graphlabel.install()
layers = {name: torch.nn.Linear(64, 64, bias=False) for name in ("up", "down")}
model, x = torch.nn.Sequential(collections.OrderedDict(layers)).cuda(), torch.zeros(8, 64, device="cuda")

def saving(graph, inputs):
    compiled = torch._inductor.standalone_compile(graph, inputs)
    compiled.save(path="saved.bin")
    return compiled

with torch.no_grad():
    torch.compile(model)(x)
    torch.compiler.reset()
    torch.compile(model, backend=saving)(x)
"""


def loading(path):
    return lambda graph, inputs: torch._inductor.CompiledArtifact.load(path=str(path))


def paths_of(**options):
    torch.compiler.reset()
    model, x = torch.compile(in_order(up=linear(), down=linear()), **options), activations()
    with torch.no_grad():
        model(x)
        return Profile(lambda: model(x)).paths


def test_what_the_first_release_compiled_still_runs(tmp_path, monkeypatch):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history holds {RELEASE}")
    subprocess.run(["tar", "-x", "graphlabel", "trace_tools"], input=archive.stdout, cwd=tmp_path, check=True)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    command = [sys.executable, "-c", COMPILE_AND_SAVE]
    subprocess.run(command, cwd=tmp_path, env=null_device.environment(), check=True)
    assert any("'enter_kernel', len" in code.read_text() for code in tmp_path.glob("cache/*/*.py"))

    assert paths_of() == PATHS
    assert paths_of(backend=loading(tmp_path / "saved.bin")) == ["", ""]  # It has no key to change.


def test_a_cache_serves_runs_with_and_without_labels():
    def run():
        torch._dynamo.utils.counters.clear()
        return paths_of(), torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]

    seen = []
    with torch._inductor.utils.fresh_cache():
        for switch in (graphlabel.uninstall, graphlabel.install) * 2:
            torch.compiler.reset()
            switch()
            seen.append(run())
    assert [hits for _, hits in seen] == [0, 0, 1, 1]
    assert seen[1][0] == seen[3][0] == PATHS


def test_dynamos_own_cache_has_other_keys_with_labels():
    from torch._dynamo.package import CompilePackage

    labelled = CompilePackage.source_id_from_fn(paths_of)
    graphlabel.uninstall()
    assert CompilePackage.source_id_from_fn(paths_of) != labelled


def square(x):
    with graphlabel.label("square"):
        return x @ x.T


def unlabelled_square(x):
    return x @ x.T


def test_a_saved_function_keeps_its_labels_or_says_that_it_has_none(tmp_path):
    x = activations()

    def saved_and_loaded(function):
        compiled = torch.compile(function, fullgraph=True).aot_compile(((x,), {}))
        compiled.save_compiled_function(tmp_path / "saved")
        graphlabel.install()
        with open(tmp_path / "saved", "rb") as file:
            return torch.compiler.load_compiled_function(file)

    with torch._dynamo.config.patch(enable_aot_compile=True):
        loaded = saved_and_loaded(square)
        assert Profile(lambda: loaded(x)).paths == ["square"]
        graphlabel.uninstall()
        with pytest.warns(RuntimeWarning, match="saved without graphlabel"):
            saved_and_loaded(unlabelled_square)


def test_labelled_code_runs_in_a_process_without_graphlabel():
    stamp = [[stamps.Step("up", None, "label", 0)]]
    lines = [
        added_lines.HEADER,
        added_lines.enter_generated(0, stamp, "None"),
        added_lines.enter_op(1, json.dumps(stamp)),
        added_lines.enter_piece(2, "[[], []]"),
        added_lines.note_buffer("None", True, stamp),
        added_lines.LEAVE,
    ]
    subprocess.run([sys.executable, "-I", "-S", "-c", "\n".join(lines)], check=True)
