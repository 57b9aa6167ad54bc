"""Installs the first release beside the checkout, from the project's own history."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

RELEASE = "e453841"
PROBE = Path(__file__).with_name("probe.py")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Calls a function of probe.py with the release in place of the checkout, and returns its result."""
    folder = tmp_path_factory.mktemp("release")
    source, installed = folder / "source.tar", folder / "installed"
    if subprocess.run(["git", "archive", "--prefix=source/", "-o", source, RELEASE], cwd=ROOT).returncode:
        pytest.skip(f"needs a clone whose history holds {RELEASE}")
    install = ["pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", installed]
    subprocess.run([sys.executable, "-m", *install, source], check=True)

    def call(function, *arguments):
        done = subprocess.run(
            [sys.executable, PROBE, installed, function],
            input=json.dumps(arguments, default=str),
            env=os.environ | {"PYTHONPATH": str(installed)},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return call
