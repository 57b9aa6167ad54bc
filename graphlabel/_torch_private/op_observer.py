"""Calls back at the start and the end of each op, without changing how any op runs.

A `TorchDispatchMode` would be simpler, but under one ATen takes every tensor for a subclass and picks other kernels.
So this is a RecordFunction observer, as the profiler is, and it runs beside any profiler. torch takes those only from
C++: op_observer.cpp is compiled against the installed torch the first time that it is needed, and then cached.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_SOURCE = Path(__file__).with_suffix(".cpp")
_TORCH = Path(torch.__file__).parent


class CannotBuild(Exception):
    """The message says why."""


def start(started: Callable[[str, bytes], object], ended: Callable[[Any, bytes], None]) -> contextlib.ExitStack:
    """Observes this thread, and autograd's threads while they work for it, until the result is closed.

    `started` gets an op's name and inputs. Unless it returns None, `ended` gets its result and the op's outputs.
    Inputs and outputs are JSON: a list of the label map's `Argument`, with C++ names for dtypes.
    """
    library = _library()
    if isinstance(library, str):
        raise CannotBuild(library)
    stack = contextlib.ExitStack()
    for op in _ops_that_skip_the_dispatcher():
        op._enable_pyobj_dispatch(False)
        stack.callback(op._enable_pyobj_dispatch, True)
    handle = library.start_observing(ctypes.py_object(started), ctypes.py_object(ended))
    stack.callback(library.stop_observing, ctypes.c_uint64(handle))
    return stack


def _ops_that_skip_the_dispatcher() -> list[Any]:
    """From torch 2.14 a `torch.library.custom_op` takes a short cut to the same kernel, which no observer sees."""
    ops: list[Any] = [definition._opoverload for definition in list(torch._library.custom_ops.OPDEFS.values())]
    return [op for op in ops if getattr(op, "_pyobj_dispatcher", None) is not None]


@functools.cache
def _library() -> ctypes.PyDLL | str:
    """The observer, or why there is none. A failure is remembered too, as an engine captures hundreds of graphs."""
    build = f"{torch.__version__} {torch.version.git_version} {platform.machine()} {platform.libc_ver()}"
    name = f"op_observer-{hashlib.sha256(build.encode() + _SOURCE.read_bytes()).hexdigest()[:16]}.so"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "graphlabel")
    try:
        library = ctypes.PyDLL(str(cache / name)) if os.path.exists(cache / name) else _build(cache, name)
    except subprocess.CalledProcessError as error:
        problems = [line for line in error.stderr.splitlines() if "error" in line]
        return f"the op observer did not compile ({next(iter(problems), f'exit status {error.returncode}')})"
    except OSError as error:
        return f"the op observer cannot be built ({error})"
    library.start_observing.restype = ctypes.c_uint64
    return library


def _build(cache: Path, name: str) -> ctypes.PyDLL:
    try:
        cache.mkdir(parents=True, exist_ok=True)
        workplace = tempfile.TemporaryDirectory(dir=cache)
    except OSError:  # Containers often have a home that is read-only. Then each process compiles for itself.
        workplace = tempfile.TemporaryDirectory()
        cache = Path(workplace.name)
    with workplace as folder:
        built = os.path.join(folder, name)
        command = [
            *shlex.split(os.environ.get("CXX") or "c++"),
            *("-std=c++2a", "-shared", "-fPIC", "-DNDEBUG", "-w", f"-I{_TORCH / 'include'}"),
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            *(str(_SOURCE), "-o", built, f"-L{_TORCH / 'lib'}", "-ltorch_cpu", "-lc10"),
        ]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=True)
        os.replace(built, cache / name)  # In one step, as the ranks of a job all do this at once.
        return ctypes.PyDLL(str(cache / name))
