"""`graphlabel run` and `graphlabel doctor` on a GPU. tests/run makes the same checks on the simulator."""

import os

import pytest

from tests.run import checks

pytestmark = pytest.mark.usefixtures("real_gpu")


def test_every_linear_of_a_llama_has_its_matmuls_and_eager_agrees(tmp_path):
    checks.llama(tmp_path, os.environ)


def test_each_rank_under_torchrun_has_its_own_trace(tmp_path):
    checks.torchrun(tmp_path, os.environ)


def test_doctor_passes_its_self_test():
    report = checks.doctor(os.environ)
    checks.passed_self_test(report)
    assert report["self_test"]["simulated"] is None
    assert report["torch"]["gpus"] and report["cupti"]["library"]


def test_doctor_with_the_gpus_hidden():
    report = checks.doctor(os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert report["self_test"]["status"] == "skipped"
    assert "no_gpu" in [problem["code"] for problem in report["problems"]]
