import pytest

from tests import simulator

pytest.register_assert_rewrite("tests.labelling.fixtures")

# These need the simulator inside their own process. test_simulated.py runs them in one.
collect_ignore = [] if simulator.is_active() else ["simulated"]
