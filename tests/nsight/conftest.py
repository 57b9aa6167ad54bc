"""Tests that need the real `nsys`, which is too large for CI. `make test-nsight` runs them."""

import os
import shutil

import pytest


@pytest.fixture(scope="session")
def nsys():
    found = shutil.which(os.environ.get("NSYS") or "nsys")
    if found is None:
        pytest.skip("needs nsys on the PATH, or named in NSYS. conda-forge's nsight-compute=2025.3.1.4 holds one")
    return found
