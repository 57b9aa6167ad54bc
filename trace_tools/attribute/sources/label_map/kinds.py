"""Sorts nodes and events into classes, so that an event can have come from a node only if both are in one class."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np

from trace_tools.attribute.sources.label_map.spelling import KernelSpelling
from trace_tools.model.labelmap import Graph
from trace_tools.model.trace import Signature
from trace_tools.util.arrays import Interner, Ints, ints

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
