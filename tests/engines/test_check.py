"""`graphlabel check` finds nothing in the engines, from their start to the steps of a request."""

import pytest

from tests.engines.recipes import check
from tests.engines.test_sglang import SGLANG, cuda_toolkit
from tests.engines.test_vllm import VLLM
from tests.engines.tiny_models import LLAMA, QWEN_MOE


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("check")


def assert_is_clean(report, log):
    assert (report["faults"], report["notes"]) == ([], [])
    assert report["graphs"] > 1 and report["replays"] > 1
    assert "graphlabel:" not in log


@pytest.mark.parametrize("model", [LLAMA, QWEN_MOE], ids=lambda model: model["model_type"])
def test_vllm(home, model):
    flags = "--moe-backend triton" if model is QWEN_MOE else ""
    assert_is_clean(*check(VLLM, home, f"vllm_{model['model_type']}", model, flags=flags))


def test_sglang(home):
    assert_is_clean(*check(SGLANG, home, "sglang", LLAMA, CUDA_HOME=cuda_toolkit(home / "cuda")))
