"""Starts the program. It is always a new interpreter's own main, so that it sees itself as it would without us."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence

from graphlabel._run.settings import VARIABLE, Settings
from trace_tools.util.errors import InputError

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def command_line(program: str, arguments: Sequence[str], *, module: bool) -> list[str]:
    if module:
        return [sys.executable, "-m", program, *arguments]
    if os.path.isfile(program) and not program.endswith(".py") and _is_executable(program):
        return [program if os.sep in program else os.path.join(os.curdir, program), *arguments]
    if program == "-" or _python_can_run(program):
        return [sys.executable, *(["--"] if program.startswith("-") and program != "-" else []), program, *arguments]
    # Our own environment's commands are found even where it is not activated.
    found = shutil.which(program) or shutil.which(program, path=os.path.dirname(sys.executable))
    if found is None:
        cause = "is a folder with no __main__.py" if os.path.isdir(program) else "there is no such script or command"
        raise InputError(program, cause, "Check the path, or put -m before the name of a module")
    return [found, *arguments]


def _python_can_run(path: str) -> bool:
    return os.path.exists(os.path.join(path, "__main__.py") if os.path.isdir(path) else path)


def _is_executable(path: str) -> bool:
    """Some file systems mark every file as executable, so this goes by the content too."""
    if not os.access(path, os.X_OK | os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))


def environment(settings: Settings) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, VARIABLE: settings.dumps()}


def journal_folder() -> tempfile.TemporaryDirectory[str]:
    """Where the program's processes leave word for the command."""
    try:
        return tempfile.TemporaryDirectory(prefix="graphlabel-run-", ignore_cleanup_errors=True)
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise InputError("the temporary folder", cause, "Make room there, or name another in TMPDIR") from None


def cannot_start(command: Sequence[str], error: OSError) -> InputError:
    return InputError(command[0], f"cannot be started ({error.strerror})", "Check its permissions and its #! line")
