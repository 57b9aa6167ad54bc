"""One spelling for a kernel's name, which a label map and a trace may each write in their own way."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from trace_tools.model.labelmap import Graph, Node
from trace_tools.model.trace import Trace


def as_kineto_writes(name: str) -> str:
    """PyTorch's profiler rewrites some names as it exports them: see `handleActivity` in Kineto's output_json.cpp."""
    name = "Kernel" if name == "kernel" else name.replace("\\", "/").replace("\n", "")
    return name if name.isascii() and name.isprintable() else "unknown"


class KernelSpelling:
    """A map has a kernel's demangled name and its raw one. A trace has either: Kineto leaves long names mangled."""

    def __init__(self, graphs: Iterable[Graph], trace: Trace) -> None:
        self._demangled = {n.raw_name: n.name for graph in graphs for n in graph.nodes if n.raw_name and n.name}
        self.of_name = functools.cache(self._spell)

    def of_node(self, node: Node) -> str | None:
        name = node.name or node.raw_name
        return self.of_name(name) if name else None

    def _spell(self, name: str) -> str:
        return as_kineto_writes(self._demangled.get(name, name))
