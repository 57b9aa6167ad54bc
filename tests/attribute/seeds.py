"""The seeds of property tests. `GRAPHLABEL_TEST_ROUNDS=5000 pytest tests/attribute` runs that many of each."""

import os


def seeds(usual):
    return range(int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", usual)))
