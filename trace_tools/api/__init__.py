"""The functions that `graphlabel` re-exports, a module each. Each is imported when it is first used."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trace_tools.api.annotating import annotate as annotate
    from trace_tools.api.diffing import diff as diff
    from trace_tools.api.listing import events as events
    from trace_tools.api.memory_use import Memory as Memory
    from trace_tools.api.memory_use import memory as memory
    from trace_tools.api.reporting import report as report
    from trace_tools.api.results import Diff as Diff
    from trace_tools.api.results import Summary as Summary
    from trace_tools.api.summarizing import summarize as summarize

_HOMES = {
    "Diff": ".results",
    "Memory": ".memory_use",
    "Summary": ".results",
    "diff": ".diffing",
    "events": ".listing",
    "memory": ".memory_use",
    "report": ".reporting",
    "annotate": ".annotating",
    "summarize": ".summarizing",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
