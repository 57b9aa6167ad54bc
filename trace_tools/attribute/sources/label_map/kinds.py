"""Sorts nodes and events into classes, so that an event can have come from a node only if both are in one class."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np

from trace_tools.model.labelmap import Graph
from trace_tools.model.trace import Signature
from trace_tools.util.arrays import Interner, Ints, ints

#: The driver may run a copy or a memset as one of its own kernels, such as `memcpy32_post`.
_DRIVER_KERNEL = re.compile(
    r"(?P<memcpy>memcpy\w*|__amd_rocclr_copyBuffer\w*)|(?P<memset>memset\w*|__amd_rocclr_fillBuffer\w*)"
)


def true_kind(kind: str, name: str | None) -> str:
    driver = _DRIVER_KERNEL.fullmatch(name) if kind == "kernel" and name else None
    return driver.lastgroup or kind if driver else kind


class Classes:
    """The classes of one graph. With `shapes`, kernels of one name differ by grid and block, where the map has them."""

    def __init__(self, graph: Graph, shapes: bool) -> None:
        kernels = [node for node in graph.nodes if node.kind == "kernel"]
        self._named = all(node.name or node.raw_name for node in kernels)
        self._spelling = {node.raw_name: node.name for node in kernels if node.raw_name and node.name}
        self._shapes = shapes
        self._shapeless = {self._name(n.name or n.raw_name) for n in kernels if not (n.grid and n.block)}
        numbers: Interner[Hashable] = Interner()
        alike: Interner[tuple[str, str | None, tuple[int, ...] | None, tuple[int, ...] | None]] = Interner()
        first = alike.numbers((n.kind, n.name or n.raw_name, n.grid, n.block) for n in graph.nodes)
        #: The class of each node; -1 for one that gives no event.
        self.of_node: Ints = ints(-1 if key[0] == "other" else numbers[self._key(*key)] for key in alike)[first]
        self.sizes: Ints = np.bincount(self.of_node[self.of_node >= 0], minlength=len(numbers))
        self._numbers = dict(numbers)
        self._of_signature: dict[Signature, int] = {}

    def of_event(self, signature: Signature) -> int:
        """The class of an event, or -1 if the graph has no node like it."""
        if signature not in self._of_signature:
            self._of_signature[signature] = self._numbers.get(self._key(*signature[:4]), -1)
        return self._of_signature[signature]

    def _name(self, name: str | None) -> str | None:
        return self._spelling.get(name, name) if self._named and name else None

    def _key(
        self, kind: str, name: str | None, grid: tuple[int, ...] | None, block: tuple[int, ...] | None
    ) -> Hashable:
        kind = true_kind(kind, name)
        if kind != "kernel":
            return kind
        name = self._name(name)
        return (name, grid, block) if self._shapes and name not in self._shapeless else (name,)
