"""`graphlabel doctor` on the null device, with broken and missing parts, and its verdict on wrong labels."""

import itertools
import os
import re
import subprocess

import pytest
import torch

from cli.doctor import table_lines
from graphlabel._doctor import diagnosis, selftest
from graphlabel._doctor.facts import Bindings, Driver, Facts, Torch
from tests import null_device
from tests.doctor.support import doctor, passed_self_test
from tests.null_device.gpu import bindings_have_ids
from tests.run.support import script
from tests.support import run

pytestmark = null_device.required()

HAS_IDS = torch.__version__ >= "2.12" and bindings_have_ids()


def with_startup(folder, code):
    """The null device, on which each Python process first runs `code`."""
    script(folder, "import sys", code, name="site/sitecustomize.py")
    return null_device.environment() | {"PYTHONPATH": os.pathsep.join([str(null_device.SITE), str(folder / "site")])}


def codes(report):
    """Less those that an old torch or old bindings in this environment would always give."""
    expected = () if HAS_IDS else ("torch_without_ids", "bindings_without_ids")
    return [problem["code"] for problem in report["problems"] if problem["code"] not in expected]


def allowed(report):
    return [source for source, available in report["sources"].items() if available]


@pytest.fixture(scope="module")
def new_driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    script(folder, "raise SystemExit('not the installed torch')", name="torch.py")
    return doctor(null_device.environment(driver=13010, copies="two events"), cwd=folder)


def test_a_new_driver(new_driver):
    report = new_driver
    passed_self_test(report)
    assert (report["format"], report["version"], report["driver"]["cuda"]) == ("graphlabel.doctor", 1, "13.1")
    assert report["torch"]["version"] == torch.__version__
    assert codes(report) == [] and report["sources"]["id"] == HAS_IDS
    # The null device spins for a nanosecond a cycle.
    assert all(spin["mean_ns"] == pytest.approx(spin["cycles"], rel=0.002) for spin in report["self_test"]["labels"])
    assert "no GPU ran" in report["self_test"]["simulated"]


def test_the_oldest_driver_that_works():
    report = doctor(null_device.environment(driver=12030, ids="none", copies="kernel", lost=[0]))
    passed_self_test(report)
    assert codes(report) == ["driver_without_ids"] and allowed(report) == ["structure", "borrowed", "range"]


def test_a_driver_that_is_too_old():
    report = doctor(null_device.environment(driver=12020), "--strict", status=1)
    assert report["driver"]["cuda"] == "12.2"
    assert codes(report) == ["old_driver"]
    assert report["self_test"]["status"] == "skipped" and not {"id", "structure"} & {*allowed(report)}


def test_no_driver():
    report = doctor(null_device.environment(driver=0))
    assert (report["driver"]["cuda"], report["self_test"]["status"]) == (None, "skipped")
    assert "no_driver" in codes(report)


def test_without_torch_the_driver_is_still_examined(tmp_path):
    report = doctor(with_startup(tmp_path, "sys.modules['torch'] = None"))
    assert (codes(report), allowed(report), report["driver"]["cuda"]) == (["no_torch"], [], "13.1")


def test_a_laptop_in_words(tmp_path):
    done = run("doctor", env=with_startup(tmp_path, "sys.modules.update(torch=None, cuda=None)") | {"GRAPHLABEL": "0"})
    assert (done.returncode, done.stderr) == (0, "")
    for words in ("not installed", "Reading traces does not need it", "[no_bindings]", "pip install", "[turned_off]"):
        assert words in " ".join(done.stdout.split())


def test_the_table_says_that_it_is_simulated(new_driver):
    text = " ".join(" ".join(table_lines(new_driver)).split())
    assert "Self-test passed" in text and "no GPU ran" in text
    assert re.search(r"outer/inner 100,000 20 (99.9|100.0|100.1) ok", text)


@pytest.mark.parametrize(
    "code, options, words",
    [
        ("raise OSError('libcudnn.so.9: cannot open')", [], "OSError: libcudnn.so.9"),
        ("import os; os.kill(os.getpid(), 9)", [], "crashed (Killed)"),
        ("import signal; signal.pause()", ["--timeout", "2"], "did not finish in 2 s"),
    ],
)
def test_a_torch_that_fails_crashes_or_hangs(tmp_path, code, options, words):
    script(tmp_path, code, name="torch.py")
    report = doctor(os.environ | {"PYTHONPATH": str(tmp_path)}, *options)
    assert "torch_broken" in codes(report) and words in report["torch"]["error"]


@pytest.mark.parametrize("body, api_version", [("*version = 22", 22), ("__builtin_trap()", None)])
def test_the_cupti_that_is_loaded(tmp_path, body, api_version):
    wheel = "site/nvidia_cuda_cupti_cu12-12.4.127.dist-info"
    script(tmp_path, "Name: nvidia-cuda-cupti-cu12\nVersion: 12.4.127", name=f"{wheel}/METADATA")
    script(tmp_path, "a folder/libcupti.so.12,,", name=f"{wheel}/RECORD")
    library = tmp_path / "site/a folder/libcupti.so.12"
    library.parent.mkdir()
    source = f"int cuptiGetVersion(unsigned *version) {{ {body}; return 0; }}"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    environment = with_startup(tmp_path, f"import ctypes; ctypes.CDLL({str(library)!r}); sys.modules['torch'] = None")
    del environment["LD_PRELOAD"]  # It would load the null device's own CUPTI.
    report = doctor(environment, cwd=tmp_path)
    assert report["cupti"] == {"library": "libcupti.so.12", "version": "12.4.127", "api_version": api_version}
    assert codes(report) == ["no_torch"]


def test_a_driver_that_lists_nodes_out_of_order_fails_the_self_test():
    report = doctor(null_device.environment(node_order="reversed"), status=1)
    assert codes(report) == ["self_test_failed"]
    assert "no kernel got a label" in report["self_test"]["detail"] and "node_order" in report["self_test"]["detail"]


def right_answer(ns_per_cycle=0.55):
    return {"copy": (20, 30_000)} | {
        path: (20, 20 * (int(n * ns_per_cycle) + 2000)) for path, n in selftest.CYCLES.items()
    }


@pytest.mark.parametrize("ns_per_cycle", [0.35, 1, 4.7])
def test_right_labels_pass_at_any_clock_rate(ns_per_cycle):
    assert selftest.judge(right_answer(ns_per_cycle), {"id": 140}).status == "passed"


def test_any_two_labels_swapped_fail():
    for a, b in itertools.combinations(right_answer(), 2):
        found = right_answer()
        found[a], found[b] = found[b], found[a]
        assert selftest.judge(found, {"id": 140}).status == "failed", (a, b)


def test_missing_and_unexpected_labels_fail():
    for path in right_answer():
        assert path in selftest.judge(right_answer() | {path: (0, 0)}, {"id": 120}).detail
    assert "outer/first" in selftest.judge(right_answer() | {"outer/first": (1, 5)}, {"id": 141}).detail
    assert selftest.judge({"": (0, 0)}, {}).detail == "the profiler recorded no GPU events"


GOOD = {
    "torch": {"version": "2.13.0+cu130", "cuda": "13.0", "gpu_available": True, "profiles_gpu": True},
    "driver": {"cuda": "13.1", "usable": True, "node_ids": True},
    "bindings": {"version": "13.1.1"},
}


@pytest.mark.parametrize(
    "changes, code, sources",
    [
        ({"torch": {"version": "2.12.0.dev20260301"}}, None, "id structure annotation borrowed range"),
        ({"torch": {"version": "2.9.1"}}, "torch_without_ids", "structure borrowed range"),
        ({"torch": {"version": "2.4.1"}}, "old_torch", "borrowed range"),
        ({"torch": {"cuda": None, "gpu_available": False}}, "cpu_torch", ""),
        ({"torch": {"gpu_available": False}}, "no_gpu", ""),
        ({"torch": {"cuda": "14.0", "gpu_available": False}}, "torch_needs_newer_driver", ""),
        ({"torch": {"profiles_gpu": False}}, "no_cupti", ""),
        ({"torch": {"cuda": None, "rocm": "7.2"}, "driver": {"cuda": None, "usable": False}}, "rocm", "borrowed range"),
        (
            {"bindings": {"version": "13.0.3"}, "driver": {"node_ids": False}},
            "bindings_without_ids",
            "structure borrowed range",
        ),
        ({"bindings": {"version": "12.6.2"}, "driver": {"usable": False}}, "old_bindings", "borrowed range"),
    ],
)
def test_what_the_versions_allow(changes, code, sources):
    kinds = {"torch": Torch, "driver": Driver, "bindings": Bindings}
    facts = Facts(**{name: kind(**GOOD[name] | changes.get(name, {})) for name, kind in kinds.items()})
    report = diagnosis.report(facts, {})
    assert [problem["code"] for problem in report["problems"]] == ([code] if code else [])
    assert allowed(report) == sources.split()
