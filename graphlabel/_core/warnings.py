"""Warnings of the run-time side. Each is given once per process, and none ever interrupts the user's program."""

from __future__ import annotations

import sys
import warnings

given: set[str] = set()


def warn_once(code: str, message: str) -> None:
    if code in given:
        return
    given.add(code)
    try:
        warnings.warn(f"graphlabel: {message} [{code}]", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:
        # Under `-W error`. Raising from here would leave a capture half finished.
        print(warning, file=sys.stderr)


def warn_fault(lost: str, error: Exception) -> None:
    """Reports a failure in our own bookkeeping."""
    warn_once("fault", f"{lost}, because of {type(error).__name__}: {error}. Your program is not affected")
