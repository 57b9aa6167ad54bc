"""Programs with one planted bottleneck, on the real CPU side of torch: the first finding must name it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import graphlabel
from tests import null_device

pytestmark = null_device.required()

#: The first finding's code, and some of its words.
CAUSES = {
    "slow_loader": ("data_loader", "main process"),
    "slow_function": ("cpu_pauses", "tokenise"),
    "item": ("synchronisation", ".item()"),
    "to_cpu": ("synchronisation", "a blocking copy to the CPU"),
    "synchronize": ("synchronisation", "cudaDeviceSynchronize"),
    "empty_cache": ("synchronisation", "empty_cache()"),
    "garbage_collection": ("garbage_collection", "gc.collect()"),
    "slow_logging": ("output", "logging"),
    "checkpoints": ("output", "file output"),
    "pageable_copies": ("exposed_copies", "Pageable -> Device"),
    "recompilation": ("compilation", "compilation"),
    "small_kernels": (None, "1,503"),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record(tmp_path_factory.mktemp("planted"))


def record(folder, *names):
    command = [sys.executable, Path(__file__).with_name("programs.py"), folder, *names]
    done = subprocess.run(command, env=null_device.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def without_marks(path):
    trace = json.loads(path.read_text())
    trace["traceEvents"] = [event for event in trace["traceEvents"] if "ProfilerStep#" not in event.get("name", "")]
    path.with_suffix(".unmarked.json").write_text(json.dumps(trace))
    return path.with_suffix(".unmarked.json")


@pytest.mark.parametrize("way", ["eager", "graphed"])
@pytest.mark.parametrize("name", CAUSES)
def test_the_cause_comes_first_and_is_gone_from_the_mended_twin(recorded, tmp_path, name, way):
    try:
        check(recorded, name, way)
    except AssertionError:  # The times are real, and a busy machine can plant a longer pause of its own.
        check(record(tmp_path, name), name, way)


def check(recorded, name, way):
    code, words = CAUSES[name]
    if code is None:
        code, words = ("eager_launches", words) if way == "eager" else ("outside_graphs", "1,500")
    planted, mended = (recorded / f"{name}-{way}-{state}.json" for state in ("planted", "mended"))
    marked, unmarked = graphlabel.summarize(planted), graphlabel.summarize(without_marks(planted))
    for summary in (marked, unmarked):
        assert summary.findings[0].code == code and words in summary.findings[0].message
    assert marked.steps.count + marked.steps.warm_up.count == 6
    assert unmarked.steps.unit in ("inferred", "replay")
    assert unmarked.steps.elapsed.median_ns == pytest.approx(marked.steps.elapsed.median_ns, rel=0.25)
    for trace in (mended, without_marks(mended)):
        summary = graphlabel.summarize(trace)
        assert code not in [finding.code for finding in summary.findings]
        assert summary.steps.elapsed.median_ns >= 30e6
