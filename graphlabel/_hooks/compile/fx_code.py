"""Labels for the ops that a compile backend calls itself, outside Inductor's code.

Backends such as "cudagraphs", "aot_eager" and the engines' run an FX graph as it is: through the Python function that
FX generates from it, or through `fx.Interpreter`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from graphlabel._core.state import process
from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.compile import added_lines, launches, pieces, stamps
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler, runtime
from graphlabel._torch_private.dynamo_flags import traced_as

Function = Callable[..., Any]


def lines_before(nodes: Iterable[torch.fx.Node]) -> dict[int, str]:
    """By the node's position, the statements that must run before it. Neighbours with one stamp share one label."""
    lines, current = {}, None
    for position, node in enumerate(nodes):
        if not _may_launch(node) and node.op != "output":
            continue
        table = pieces.table_of(node)
        stamp = None if node.op == "output" else table or stamps.text(node)
        if stamp is None and current is not None:
            lines[position] = added_lines.LEAVE
        elif stamp is not None and (table or stamp != current):
            enter = added_lines.enter_piece if table else added_lines.enter_op
            lines[position] = ("" if current is None else f"{added_lines.LEAVE}; ") + enter(position, stamp)
        current = stamp
    return lines


def _may_launch(node: torch.fx.Node) -> bool:
    return node.op.startswith("call") and not compiler.is_view(node)


def put_before(statements: str, line: str) -> str:
    """Puts the statements at the start of the line. New lines would shift the line numbers that tracebacks show."""
    code = line.lstrip()
    return f"{line.removesuffix(code)}{statements}; {code}"


def _generate_forward(original: Function) -> Function:
    def recompile(self: torch.fx.GraphModule) -> Any:
        code = original(self)
        try:
            nodes = list(self.graph.nodes)
            has_pieces = any(map(pieces.table_of, nodes))
            if has_pieces or any(map(stamps.text, nodes)):
                plain = type(self).forward
                make_twin = functools.partial(_labelled_twin, plain, self.code, code, lines_before(nodes))
                type(self).forward = _plain_or_twin(plain, make_twin, always=has_pieces)
        except Exception as error:
            warn_fault("ops of a compiled graph have only the labels around them", error, "compiled_ops")
        return code

    return recompile


def _plain_or_twin(plain: Function, make_twin: Callable[[], Function], *, always: bool) -> Function:
    """A `forward` that runs the twin, a labelled copy of the graph's code, while something watches.

    We cannot edit the graph's own source, because torch hashes it, pickles it and traces it again. Most graphs are only
    steps of a compilation and never run, so the twin is made when it is first needed.
    """
    twin = functools.cache(make_twin)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return (twin() if always or process.watching else plain)(*args, **kwargs)

    runtime.never_compile(forward.__code__)
    functools.update_wrapper(forward, plain)
    traced_as(forward)(plain)
    return forward


@runtime.untraced
def _labelled_twin(plain: Function, source: str, code: Any, before: dict[int, str]) -> Function:
    try:
        lines = source.split("\n")
        for position, number in compiler.first_line_per_node(code, plain).items():
            if position in before:
                lines[number] = put_before(before[position], lines[number])
        namespace = dict(plain.__globals__)
        exec(added_lines.HEADER, namespace)
        exec(compile("\n".join(lines), plain.__code__.co_filename, "exec", dont_inherit=True), namespace)
        twin: Function = namespace[plain.__name__]
        runtime.never_compile(twin.__code__)
    except Exception as error:
        warn_fault("ops of a compiled graph have only the labels around them", error, "compiled_ops")
        return plain
    return twin


class _InterpretedGraph:
    """The positions that `launches` needs. Generated code holds them itself, but an interpreted graph has no code."""

    def __init__(self, nodes: Sequence[torch.fx.Node]) -> None:
        self.positions = {node.name: position for position, node in enumerate(nodes)}
        self.firsts: launches.FirstPositions = {}


_interpreted: weakref.WeakKeyDictionary[torch.fx.Graph, _InterpretedGraph] = weakref.WeakKeyDictionary()


def _interpret_node(original: Function) -> Function:
    def run_node(self: Any, n: torch.fx.Node) -> Any:
        launch = _enter_node(n) if process.watching else None
        try:
            return original(self, n)
        finally:
            if launch is not None:
                launch.leave()

    return run_node


def _enter_node(node: torch.fx.Node) -> launches.OpenLaunch | None:
    stamp = stamps.text(node)
    if stamp is None or not _may_launch(node) or compiler.is_tracing():  # Compilers interpret graphs too.
        return None
    if node.graph not in _interpreted:
        _interpreted[node.graph] = _InterpretedGraph(list(node.graph.nodes))
    graph = _interpreted[node.graph]
    return launches.enter_op(graph.firsts, graph.positions.get(node.name, len(graph.positions)), stamp)


PATCHES = Patches("FX graphs", {compiler.GENERATE_FORWARD: _generate_forward, compiler.INTERPRET_NODE: _interpret_node})
