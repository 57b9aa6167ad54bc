"""A stamp says where an FX node came from. It travels in the node's custom metadata, which torch copies along.

A stamp is a list of paths: one, until the node replaces several others. A path is a list of steps, outermost first.
The product in `self.mlp.up(x)`, compiled as a part of `Layer.forward`, has this path:

    Step("Layer", {"class": "Layer"}, "root", 0), Step("mlp", {...}, "module", 4), Step("up", {...}, "module", 5),
    Step("my_model:Mlp.forward", None, "line", 1)
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import torch

from graphlabel._torch_private import compiler

_KEY = "graphlabel"
#: The stamp of a node that could be from anywhere: one path, with no steps.
_UNKNOWN = "[[]]"

#: A "root" is the module at which compiled code starts; its place in the model is found when the code runs (`roots`).
#: A "slot" stands for other paths, which the caller of the code supplies (`pieces`).
#: A "line" ends a path, and is no part of a label: it says which line of code made the node (`source_lines`).
StepKind = Literal["label", "module", "root", "slot", "line"]


class Step(NamedTuple):
    name: str
    meta: dict[str, Any] | None
    kind: StepKind
    #: Tells apart the calls of one module, or the entries into one label, in a compiled frame.
    #: For a slot or a line, it is the number of that slot or line.
    call: int = -1


StepPath = Sequence[Step]


def write(node: torch.fx.Node, paths: Sequence[StepPath]) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), _KEY: json.dumps(paths)}


def erase(node: torch.fx.Node) -> None:
    if text(node) is not None:
        node.meta["custom"] = {key: value for key, value in node.meta["custom"].items() if key != _KEY}


def text(node: torch.fx.Node) -> str | None:
    stamp: str | None = node.meta.get("custom", {}).get(_KEY)
    return stamp


def parse(stamp: str | None) -> list[StepPath]:
    return [[Step(*step) for step in path] for path in json.loads(stamp or _UNKNOWN)]


def read(nodes: Iterable[torch.fx.Node]) -> list[StepPath]:
    """The distinct paths of those nodes that compute something."""
    computing = {node for node in nodes if computes(node)}
    stamps = {text(node) for node in computing if not _adds_gradients_of(node, computing)}
    paths = {json.dumps(path): path for stamp in stamps for path in parse(stamp)}
    return [paths[key] for key in sorted(paths)]


def without_lines(paths: Iterable[StepPath]) -> list[StepPath]:
    """The paths that differ in more than their line, in the order given."""
    cut = ([step for step in path if step.kind != "line"] for path in paths)
    return list({json.dumps(path): path for path in cut}.values())


def _adds_gradients_of(node: torch.fx.Node, others: Container[torch.fx.Node]) -> bool:
    """Where a tensor was used twice, autograd adds its two gradients, in a node that has no stamp.

    If the same kernel computes both, as in the backward of `x * x.tanh()`, the sum brings in nothing from elsewhere.
    """
    return compiler.adds_gradients(node) and all(_behind_views(summand) in others for summand in node.all_input_nodes)


def _behind_views(node: torch.fx.Node) -> torch.fx.Node:
    while compiler.only_selects(node):
        node = node.all_input_nodes[0]
    return node


def computes(node: torch.fx.Node) -> bool:
    """Whether the node does work. Inputs and views do none, so their stamps must not widen a kernel's path."""
    return node.op == "call_function" and not compiler.only_selects(node)


def calls_within(module: object) -> list[torch.fx.Node]:
    """The nodes that call something, in a graph module and its subgraphs.

    Inputs are left out because torch may copy the stamp of the node that produced one.
    """
    modules = module.modules() if isinstance(module, torch.nn.Module) else ()
    graphs = [each.graph for each in modules if isinstance(each, torch.fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes if node.op.startswith("call")]
