"""`graphlabel check` finds nothing in the engines, from their start to the steps of a request."""

import pytest

from tests.engines.recipes import check
from tests.engines.test_sglang import SGLANG, cuda_toolkit
from tests.engines.test_vllm import VLLM
from tests.engines.tiny_models import LLAMA


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("check")


def assert_is_clean(report, log):
    assert (report["faults"], report["notes"]) == ([], [])
    assert report["graphs"] > 1 and report["replays"] > 1
    assert "graphlabel:" not in log


def test_vllm(home):
    assert_is_clean(*check(VLLM, home, "vllm", LLAMA))


def test_sglang(home):
    assert_is_clean(*check(SGLANG, home, "sglang", LLAMA, CUDA_HOME=cuda_toolkit(home / "cuda")))
