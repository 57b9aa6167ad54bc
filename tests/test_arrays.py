"""The tools for integer columns, against plain Python."""

import numpy as np
import pytest

from trace_tools.util.arrays import order_by


@pytest.mark.parametrize("count", [0, 1, 2, 7, 500])
@pytest.mark.parametrize("distinct", [1, 5, 10_000])
def test_rows_are_ordered_by_each_column_in_turn_and_then_by_their_place(count, distinct):
    random = np.random.default_rng(count + distinct)
    first, second, third = random.integers(distinct, size=count), *random.integers(-1, 2, size=(2, count))
    expected = sorted(range(count), key=lambda row: (first[row], second[row], third[row]))
    assert order_by(first, second, third).tolist() == expected
