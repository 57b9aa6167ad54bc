"""Warnings of the run-time side. Each is given once per process, and none ever interrupts the user's program.

With GRAPHLABEL_DEBUG=1, standard error also gets what a bug report needs: versions, tracebacks and a line per capture.
"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings

_given: set[str] = set()
_debugged: set[str] = set()


def warn_once(code: str, message: str) -> None:
    if code in _given:
        return
    _given.add(code)
    try:
        warnings.warn(f"graphlabel: {message} [{code}]", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:
        # Under `-W error`. Raising from here would leave a capture half finished.
        print(warning, file=sys.stderr)


def warn_fault(lost: str, error: BaseException, kind: str) -> None:
    """Reports a failure in our own bookkeeping. Each `kind` has a code of its own, so that none hides another."""
    advice = "" if is_debugging() else ". To report it, run again with GRAPHLABEL_DEBUG=1"
    cause = f"{type(error).__name__}: {error}"
    warn_once(f"fault_{kind}", f"{lost}, because of {cause}. Your program is not affected{advice} [fault]")
    debug_error(f"{lost} [fault_{kind}]", error)


def is_debugging() -> bool:
    return os.environ.get("GRAPHLABEL_DEBUG") == "1"


def debug(message: str, *, once: bool = False) -> None:
    """A line for a bug report. The first is preceded by the versions in use."""
    if not is_debugging() or (once and message in _debugged):
        return
    lines = [message] if _debugged else [_versions(), message]
    _debugged.add(message if once else "")
    with contextlib.suppress(OSError):
        print("".join(f"graphlabel[{os.getpid()}]: {line}\n" for line in lines), end="", file=sys.stderr, flush=True)


def debug_error(message: str, error: BaseException) -> None:
    """Each different traceback is printed once."""
    if is_debugging():
        import traceback

        debug(f"{message}\n{''.join(traceback.format_exception(error)).rstrip()}", once=True)


def reset() -> None:
    """Lets every warning be given again."""
    _given.clear()
    _debugged.clear()


def _versions() -> str:
    import importlib.metadata
    import platform

    found = [f"Python {platform.python_version()}", platform.platform()]
    for package in ("graphlabel", "torch", "cuda-bindings", "nvtx", "triton", "vllm", "sglang"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{package} {importlib.metadata.version(package)}")
    switches = ("GRAPHLABEL", "GRAPHLABEL_OPS", "GRAPHLABEL_MEMORY")
    found += [f"{name}={value}" for name, value in os.environ.items() if name in switches]
    return ", ".join(found)
