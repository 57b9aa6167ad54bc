"""A graph of a label map and a replay, each made ready for matching."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Sequence

import numpy as np

from trace_tools.attribute.options import Options
from trace_tools.attribute.sources.label_map.slots import Slots
from trace_tools.attribute.sources.match import Scopes
from trace_tools.model.labelmap import Graph, Node
from trace_tools.model.trace import Signature, Trace
from trace_tools.util.arrays import Bools, Interner, Ints, ints, run_starts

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


# Sorts nodes and events into classes, so that an event can have come from a node only if both are in one class.


#: The driver may run a copy or a memset as one of its own kernels, such as `memcpy32_post`.
_DRIVER_KERNEL = re.compile(
    r"(?P<memcpy>memcpy\w*|__amd_rocclr_copyBuffer\w*)|(?P<memset>memset\w*|__amd_rocclr_fillBuffer\w*)"
)

_Shape = tuple[int, ...] | None


def true_kind(kind: str, name: str | None) -> str:
    driver = _DRIVER_KERNEL.fullmatch(name) if kind == "kernel" and name else None
    return driver.lastgroup or kind if driver else kind


class Classes:
    """The classes of one graph: its copies, its memsets, and its kernels by name.

    With `shapes`, kernels of one name differ by grid and block too, where the map has them. If the map lacks any
    kernel's name, as with an old driver, names count for none.
    """

    def __init__(self, graph: Graph, spelling: KernelSpelling, shapes: bool) -> None:
        kernels = [node for node in graph.nodes if node.kind == "kernel"]
        self._named = all(node.name or node.raw_name for node in kernels)
        self._shapes = shapes
        self._shapeless = {spelling.of_node(n) if self._named else None for n in kernels if not (n.grid and n.block)}
        numbers: Interner[Hashable] = Interner()
        distinct: Interner[tuple[str, str | None, _Shape, _Shape]] = Interner()
        which = distinct.numbers((n.kind, spelling.of_node(n), n.grid, n.block) for n in graph.nodes)
        #: The class of each node; -1 for one that gives no event.
        self.of_node: Ints = ints(-1 if key[0] == "other" else numbers[self._key(*key)] for key in distinct)[which]
        self.sizes: Ints = np.bincount(self.of_node[self.of_node >= 0], minlength=len(numbers))
        self._numbers = dict(numbers)
        self._of_signature: dict[Signature, int] = {}

    def of_event(self, signature: Signature) -> int:
        """The class of an event whose name is spelt as the map's are, or -1 if the graph has no node like it."""
        if signature not in self._of_signature:
            self._of_signature[signature] = self._numbers.get(self._key(*signature[:4]), -1)
        return self._of_signature[signature]

    def _key(self, kind: str, name: str | None, grid: _Shape, block: _Shape) -> Hashable:
        kind = true_kind(kind, name)
        if kind != "kernel":
            return kind
        name = name if self._named else None
        return (name, grid, block) if self._shapes and name not in self._shapeless else (name,)


class ReplayEvents:
    """The events that one replay shows, in start order."""

    def __init__(self, trace: Trace, rows: slice, spelling: KernelSpelling) -> None:
        distinct, self.signature = np.unique(trace.gpu.signature[rows], return_inverse=True)
        shown = (trace.signatures[number] for number in distinct.tolist())
        #: What `signature` indexes, with the names spelt as the map's are.
        self.signatures: Sequence[Signature] = [one._replace(name=spelling.of_name(one.name)) for one in shown]
        self.has_shapes = all(s.grid and s.block for s in self.signatures if s.kind == "kernel")
        self.is_whole_graph = self.signatures[0].kind == "other"
        self.graph_id = trace.gpu.graph_id[rows]
        self.node_id = trace.gpu.node_id[rows]
        #: Whether each event starts later than the one before it.
        self.starts_later: Bools = run_starts(trace.gpu.start[rows])

    def __len__(self) -> int:
        return len(self.signature)

    def classes(self, classes: Classes) -> Ints:
        return ints(map(classes.of_event, self.signatures))[self.signature]

    @functools.cached_property
    def bytes(self) -> Ints:
        return ints(min(max(signature.bytes, -1), 1 << 62) for signature in self.signatures)[self.signature]


class PreparedGraph:
    """A graph that replays may be of. Everything is worked out when it is first needed: most graphs never match."""

    def __init__(self, graph: Graph, spelling: KernelSpelling, options: Options) -> None:
        self.graph = graph
        self.spelling = spelling
        self._options = options
        kinds = [node.kind for node in graph.nodes]
        #: The least and the most events of a replay that lost none. A copy or a memset may give two.
        self.size = len(kinds) - kinds.count("other")
        self.most_events = 2 * self.size - kinds.count("kernel")
        self.opaque = ints(index for index, node in enumerate(graph.nodes) if node.opaque)
        self._classes: dict[bool, Classes] = {}
        self._slots: dict[bool, Slots] = {}

    @functools.cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.graph, self._options)

    @functools.cached_property
    def may_double(self) -> Bools:
        return np.array([node.kind in ("memcpy", "memset") for node in self.graph.nodes], bool)

    @functools.cached_property
    def bytes(self) -> Ints:
        return ints(-1 if node.bytes is None else min(max(node.bytes, -1), 1 << 62) for node in self.graph.nodes)

    @functools.cached_property
    def ids(self) -> tuple[Ints, Ints]:
        """The nodes' ids in order, and the node with each."""
        known = sorted(
            (n.id, index) for index, n in enumerate(self.graph.nodes) if n.id is not None and 0 <= n.id < 1 << 32
        )
        return ints(pair[0] for pair in known), ints(pair[1] for pair in known)

    def classes(self, shapes: bool) -> Classes:
        if shapes not in self._classes:
            self._classes[shapes] = Classes(self.graph, self.spelling, shapes)
        return self._classes[shapes]

    def slots(self, doubled: bool) -> Slots:
        doubled = doubled and self.most_events > self.size
        if doubled not in self._slots:
            nodes = self.graph.nodes
            events = [0 if n.kind == "other" else 2 if doubled and n.kind != "kernel" else 1 for n in nodes]
            self._slots[doubled] = Slots([node.deps for node in nodes], events)
        return self._slots[doubled]
