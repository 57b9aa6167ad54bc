"""NVTX events in the domain `graphlabel`, for Nsight Systems and other tools. Call these only if TOOL_ATTACHED."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import Any

DOMAIN = "graphlabel"
#: A tool gets into a process by naming its library in this variable. The `nvtx` package has wheels only for Linux.
TOOL_ATTACHED = bool(os.environ.get("NVTX_INJECTION64_PATH")) and importlib.util.find_spec("nvtx") is not None


@functools.cache
def _library() -> Any:
    # Not `nvtx` itself, whose functions `_hooks.ranges` replaces to follow the user's own ranges.
    return importlib.import_module("nvtx.nvtx")


def push(name: str) -> None:
    _library().push_range(name.encode(errors="backslashreplace").decode(), domain=DOMAIN)


def pop() -> None:
    _library().pop_range(domain=DOMAIN)


def mark(text: str) -> None:
    """The package registers each text with the tool once, and from then on sends only its handle."""
    _library().mark(text, domain=DOMAIN)
