"""Lets the equal pieces of a split graph share one compilation, although their labels differ.

vLLM and SGLang cut a model's graph at each attention op. A piece runs from one layer's attention to the next layer's,
so all but the first and the last are equal, and are compiled once. Stamps would tell them apart: one says `layers.3`
and `layers.4` where the next says `layers.4` and `layers.5`, and no common prefix can be taken out.

So in a piece, node number n is stamped "slot n". Its real stamp goes into a table, which stays with the piece's caller:

    caller:  table = [layers.3/o_proj, layers.3/mlp, layers.4/qkv_proj];  piece(...)
    piece:   mm (slot 0);  silu (slot 1);  mm (slot 2)

The slots depend on nothing but the piece's shape, so two pieces are equal with graphlabel if they are equal without.
"""

from __future__ import annotations

import json
from typing import Any

import torch

from graphlabel._hooks.compile import stamps
from graphlabel._hooks.compile.stamps import Step, StepPath

_TABLE = "graphlabel_table"


def number_slots(split: torch.fx.GraphModule) -> None:
    """Moves the stamps in each piece into a table on the node that calls it."""
    if not any(map(stamps.text, stamps.calls_within(split))):
        return
    for call in split.graph.nodes:
        if call.op == "call_module":
            piece: Any = split.get_submodule(call.target)
            nodes = stamps.calls_within(piece)
            call.meta[_TABLE] = _pack([stamps.text(node) for node in nodes])
            for node in piece.graph.nodes:  # An input bears its producer's stamp, which torch 2.16 puts in its key.
                stamps.erase(node)
            for number, node in enumerate(nodes):
                stamps.write(node, [[Step("", None, "slot", number)]])


def table_of(call: torch.fx.Node) -> str | None:
    """The table, if the node calls a piece."""
    table: str | None = call.meta.get(_TABLE)
    return table


def _pack(stamp_per_slot: list[str | None]) -> str:
    """Many nodes have the same stamp, so each is written once."""
    numbers = {stamp: number for number, stamp in enumerate(dict.fromkeys(stamp_per_slot))}
    return json.dumps([list(numbers), [numbers[stamp] for stamp in stamp_per_slot]])


def has_slots(paths: list[StepPath]) -> bool:
    return any(step.kind == "slot" for path in paths for step in path)


def fill_slots(paths: list[StepPath], table: str | None) -> list[StepPath]:
    """The real paths. With no table, as when an engine runs a piece by itself to compile it, they are unknown."""
    if table is None:
        return [[]]
    distinct, number_per_slot = json.loads(table)
    numbers = dict.fromkeys(number_per_slot[path[0].call] for path in paths if path)
    unknown: list[StepPath] = [] if all(paths) else [[]]
    return unknown + [path for number in numbers for path in stamps.parse(distinct[number])]
