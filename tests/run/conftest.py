import pytest

pytest.register_assert_rewrite("tests.run.checks", "tests.run.support")
