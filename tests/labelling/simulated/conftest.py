import dataclasses

import pytest

from tests import simulator

if not simulator.is_active():
    pytest.exit("These tests need the simulator: python -m tests.simulator -m pytest tests/labelling/simulated", 4)

from tests.labelling.fixtures import clean_slate  # noqa: F401
from tests.simulator import driver
from tests.simulator.settings import settings


@pytest.fixture(autouse=True)
def well_behaved_simulator():
    before = dataclasses.asdict(settings)
    driver.illegal_calls.value = 0
    yield
    vars(settings).update(before)
    driver.order.value, driver.fail_after.value = 0, -1
    assert driver.illegal_calls.value == 0
