"""Compiles the C++ files of this folder against the installed torch. Each is built on first use, and then cached."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

TORCH_FOLDER = Path(torch.__file__).parent


class CannotBuild(Exception):
    """The message says why."""


def load(name: str, *flags: str) -> ctypes.PyDLL:
    """The library that is built from `name`.cpp. `flags` are added to the compiler's command."""
    library = _library_or_reason(name, flags)
    if isinstance(library, str):
        raise CannotBuild(library)
    return library


@functools.cache
def _library_or_reason(name: str, flags: tuple[str, ...]) -> ctypes.PyDLL | str:
    """A failure is remembered too, as an engine captures hundreds of graphs."""
    source = Path(__file__).with_name(f"{name}.cpp")
    build = f"{torch.__version__} {torch.version.git_version} {platform.machine()} {platform.libc_ver()}"
    digest = hashlib.sha256(build.encode() + source.read_bytes()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "graphlabel")
    target, what = cache / f"{name}-{digest}.so", name.replace("_", " ")
    try:
        return ctypes.PyDLL(str(target)) if os.path.exists(target) else _build(source, target, flags)
    except subprocess.CalledProcessError as error:
        problems = [line for line in error.stderr.splitlines() if "error" in line]
        return f"the {what} did not compile ({next(iter(problems), f'exit status {error.returncode}')})"
    except OSError as error:
        return f"the {what} cannot be built ({error})"


def _build(source: Path, target: Path, flags: tuple[str, ...]) -> ctypes.PyDLL:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        workplace = tempfile.TemporaryDirectory(dir=target.parent)
    except OSError:  # Containers often have a home that is read-only. Then each process compiles for itself.
        workplace = tempfile.TemporaryDirectory()
        target = Path(workplace.name, target.name)
    with workplace as folder:
        built = os.path.join(folder, target.name)
        command = [
            *shlex.split(os.environ.get("CXX") or "c++"),
            *("-std=c++2a", "-shared", "-fPIC", "-DNDEBUG", "-w", f"-I{TORCH_FOLDER / 'include'}"),
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            *(str(source), "-o", built, f"-L{TORCH_FOLDER / 'lib'}", *flags, "-lc10"),
        ]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=True)
        os.replace(built, target)  # In one step, as the ranks of a job all do this at once.
        return ctypes.PyDLL(str(target))
