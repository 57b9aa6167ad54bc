"""Runs Python with the simulator: python -m tests.simulator samples/minimal.py"""

import os
import sys

from . import environment

os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment())
