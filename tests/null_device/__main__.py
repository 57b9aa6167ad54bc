"""Runs a command on the null device: python -m tests.null_device python samples/minimal.py

The command may belong to another environment, as in `python -m tests.null_device .venv-vllm/bin/vllm serve ...`.
"""

import os
import shutil
import sys
from pathlib import Path

from . import Unavailable, environment


def main(command):
    if not command:
        sys.exit(__doc__)
    # This Python's own commands come first, so that `python` means this one even if its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    program = shutil.which(command[0], path=path)
    if program is None:
        sys.exit(f"no such command: {command[0]}")
    folder = Path(program).absolute().parent
    python = folder / "python" if (folder.parent / "pyvenv.cfg").exists() else sys.executable
    try:
        os.execve(program, [program, *command[1:]], environment(python))
    except Unavailable as error:
        sys.exit(str(error))


main(sys.argv[1:])
