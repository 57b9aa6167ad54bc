"""Keeps stamps on the nodes that compilers add or replace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from graphlabel._hooks.compile import stamps
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler

Function = Callable[..., Any]


@contextlib.contextmanager
def replacing(graph: torch.fx.Graph, old_nodes: Iterable[torch.fx.Node]) -> Iterator[None]:
    """Nodes that are added to the graph inside this block get the stamps of all the old nodes."""
    paths = stamps.read(old_nodes)
    created: list[torch.fx.Node] = []
    with compiler.noting_new_nodes(graph, created) if any(paths) else contextlib.nullcontext():
        yield
    for node in created:
        stamps.write(node, paths)


def _replace_pattern(original: Function) -> Function:
    """A rewrite such as `mm` and `add` into `addmm` would drop the stamps, or keep those of one node only."""

    def replace(match: Any, graph: torch.fx.Graph, *args: Any, **kwargs: Any) -> Any:
        with replacing(graph, compiler.matched_nodes(match)):
            return original(match, graph, *args, **kwargs)

    return replace


def _lower_pattern(original: Function) -> Function:
    """Gives a kernel that does the work of a whole pattern, such as the sum of two products, all of its stamps."""

    def apply(self: Any, match: Any, graph: torch.fx.Graph, node: torch.fx.Node) -> Any:
        with replacing(graph, compiler.matched_nodes(match)):
            return original(self, match, graph, node)

    return apply


def _add_in_place_node(original: Function) -> Function:
    """Inductor makes a write to a slice work in place by adding nodes just before it. They get that write's stamp."""

    def add(*args: Any, **kwargs: Any) -> Any:
        node = original(*args, **kwargs)
        if (stamp := stamps.text(node.next)) is not None:
            stamps.write(node, stamps.parse(stamp))
        return node

    return add


def _trace_functional_graph(original: Function) -> Function:
    def trace(*args: Any, **kwargs: Any) -> Any:
        module = original(*args, **kwargs)
        for node in module.graph.nodes:
            if node.target is torch.ops.aten.copy_.default:
                _stamp_write_back(node)
        return module

    return trace


def _stamp_write_back(copy: torch.fx.Node) -> None:
    """Gives the write to a buffer the stamp of the code that asked for it.

    AOTAutograd turns `cache[0].add_(x)` into three nodes. Only the first comes from the user's line:

        new = add(select(cache, 0), x);  whole = select_scatter(cache, new, 0);  copy_(cache, whole)

    The others take its stamp. That must happen now: in `cache.copy_(x)` the first node is soon removed as useless, and
    the value would then lead to whichever module computed `x`.
    """
    added: list[torch.fx.Node] = []
    node: torch.fx.Node | None = copy
    while node is not None and stamps.text(node) is None:
        added.append(node)
        node = compiler.value_passed_on(node)
    if node is not None:
        for each in added:
            stamps.write(each, stamps.parse(stamps.text(node)))


PATCHES = Patches(
    "rewrites of compiled graphs",
    {
        compiler.REPLACE_PATTERN: _replace_pattern,
        compiler.LOWER_PATTERN: _lower_pattern,
        compiler.ADD_IN_PLACE_NODE: _add_in_place_node,
        compiler.TRACE_FUNCTIONAL_GRAPH: _trace_functional_graph,
    },
)
