"""Give every kernel in a CUDA graph replay the name of the code that it came from."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from graphlabel._core.label import label
from graphlabel._core.state import process as _process

__all__ = [
    "Diff",
    "InputError",
    "Memory",
    "Summary",
    "annotate",
    "capture",
    "check",
    "diff",
    "events",
    "install",
    "label",
    "label_modules",
    "memory",
    "profile",
    "report",
    "save_labels",
    "summarize",
    "uninstall",
]

# Loaded on first use: reading a trace must not need torch, and labelling must not load the readers.
_HOMES = {
    "Diff": "trace_tools.api",
    "InputError": "trace_tools.util.errors",
    "Memory": "trace_tools.api",
    "Summary": "trace_tools.api",
    "annotate": "trace_tools.api",
    "capture": "graphlabel._api.capture",
    "check": "graphlabel._check.entry",
    "diff": "trace_tools.api",
    "events": "trace_tools.api",
    "install": "graphlabel._api.install",
    "label_modules": "graphlabel._api.label_modules",
    "memory": "trace_tools.api",
    "profile": "graphlabel._api.profile",
    "report": "trace_tools.api",
    "save_labels": "graphlabel._api.capture",
    "summarize": "trace_tools.api",
    "uninstall": "graphlabel._api.install",
}

if TYPE_CHECKING:
    from graphlabel._api.capture import capture, save_labels
    from graphlabel._api.install import install, uninstall
    from graphlabel._api.label_modules import label_modules
    from graphlabel._api.profile import profile
    from graphlabel._check.entry import check
    from trace_tools.api import Diff, Memory, Summary, annotate, diff, events, memory, report, summarize
    from trace_tools.util.errors import InputError
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'graphlabel' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return __all__


def _follow_profiler() -> None:
    from graphlabel._hooks import profiler

    profiler.attach()


def _follow_compiler() -> None:
    from graphlabel._hooks import compile

    compile.meet_label()


_process.set_loaders(on_torch_loaded=_follow_profiler, on_compile=_follow_compiler)
