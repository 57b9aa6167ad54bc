"""The tutorial's failing capture, run as the tutorial runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import null_device
from tests.support import ROOT

pytestmark = null_device.required()

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


@pytest.mark.parametrize("command", ["python", "graphlabel check"])
def test_the_output_is_quoted_truly(command):
    line, quoted = re.search(rf"\$ (python -m tests.null_device {command} .*?)\n(.*?)```", TUTORIAL, re.DOTALL).groups()
    activated = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "100",
    }
    done = subprocess.run(line.split(), cwd=ROOT, env=activated, capture_output=True, text=True)
    assert done.returncode == 1
    assert [passage for passage in quoted.split("…\n") if passage not in done.stdout + done.stderr] == []


def test_the_code_is_that_of_the_sample():
    assert (
        re.search(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)[1]
        in (ROOT / "samples/broken/first_capture.py").read_text()
    )
