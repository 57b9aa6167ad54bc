"""One spelling for a kernel's name, which a label map and a trace may each write in their own way."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from trace_tools.model.labelmap import Graph, Node
from trace_tools.model.trace import Trace

#: Only Nsight Systems writes `f<(int)4, char *>(T2)` for `f<4, char*>(char*)`.
_NSIGHTS_WAY = re.compile(r"[<, ]\((?:unsigned )?(?:int|bool|long)\)\d|[( ]T\d+\b|<unnamed>|\w \*")
_UNNAMED_NAMESPACE = re.compile(r"<unnamed>::|\(anonymous namespace\)::")


def as_kineto_writes(name: str) -> str:
    """PyTorch's profiler rewrites some names as it exports them: see `handleActivity` in Kineto's output_json.cpp."""
    name = "Kernel" if name == "kernel" else name.replace("\\", "/").replace("\n", "")
    return name if name.isascii() and name.isprintable() else "unknown"


class KernelSpelling:
    """A map has each kernel's demangled name and its raw one, and a trace has either or both.

    Kineto leaves long names mangled. Nsight Systems demangles in its own way, and is matched by the mangled name. If
    that is missing too, template arguments and parameters are left out on both sides.
    """

    def __init__(self, graphs: Sequence[Graph], trace: Trace) -> None:
        pairs = dict.fromkeys((node.raw_name, node.name) for graph in graphs for node in graph.nodes)
        self._known_as = {raw: name for raw, name in pairs if raw and name}
        in_map = {name or raw for raw, name in pairs}
        for shown, raw in trace.mangled_names.items():
            if raw in self._known_as or raw in in_map:
                self._known_as[shown] = self._known_as.get(raw, raw)
        strangers = {signature.name for signature in trace.signatures} - in_map - self._known_as.keys()
        by_nsight = {_function_name(name) for name in strangers if _NSIGHTS_WAY.search(name)}
        self._shortened = by_nsight and by_nsight & {_function_name(name) for name in in_map if name}
        self.of_name = functools.cache(self._spell)

    def of_node(self, node: Node) -> str | None:
        name = node.name or node.raw_name
        return self.of_name(name) if name else None

    def _spell(self, name: str) -> str:
        name = self._known_as.get(name, name)
        if self._shortened and (function := _function_name(name)) in self._shortened:
            return function
        return as_kineto_writes(name)


def _function_name(name: str) -> str:
    """`at::fill` for `void at::fill<4, float>(int, float*)`."""
    return re.split(r"[<(]", _UNNAMED_NAMESPACE.sub("", name), maxsplit=1)[0].rpartition(" ")[2]
