"""Real programs on the simulator. Their twins are in tests/gpu/test_run.py."""

from tests import simulator
from tests.run import checks


def test_every_linear_of_a_llama_has_its_matmuls_and_eager_agrees(tmp_path):
    checks.llama(tmp_path, simulator.environment())


def test_each_rank_under_torchrun_has_its_own_trace(tmp_path):
    checks.torchrun(tmp_path, simulator.environment())
