"""The compile backends of vLLM and SGLang: their pieces, the code that vLLM writes to call them, and its caches."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from graphlabel._core.warnings import warn_fault
from graphlabel._hooks.compile import added_lines, dynamo, fx_code, pieces, rewrites
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import engines

Function = Callable[..., Any]

_STATEMENT_OF_NODE = re.compile(r"    (?:(\w+) = |return )")


def _split_graph(original: Function) -> Function:
    def split_graph(*args: Any, **kwargs: Any) -> Any:
        split, items = original(*args, **kwargs)
        try:
            pieces.number_slots(split)
            for module in split.modules():
                if isinstance(module, torch.fx.GraphModule):
                    module.recompile()  # Its labelled twin must have the new stamps.
        except Exception as error:
            warn_fault("the pieces of a model are compiled one by one", error, "pieces")
        return split, items

    return split_graph


def _write_function(original: Function) -> Function:
    """vLLM writes a function that calls the pieces, and one per attention op. Its cache keeps them, with our lines."""

    def write(graph: torch.fx.GraphModule, fn_name: str, *args: Any, **kwargs: Any) -> Any:
        source, *rest = original(graph, fn_name, *args, **kwargs)
        try:
            source = _with_labels(source, fn_name, list(graph.graph.nodes))
        except Exception as error:
            warn_fault("vLLM's compiled kernels have no module paths", error, "vllm_compile")
        return source, *rest

    return write


def _with_labels(source: str, function: str, nodes: list[torch.fx.Node]) -> str:
    """Adds our lines to the last function in `source`, where each node is a line `name = ...` or `return ...`."""
    before = {nodes[position].name: statements for position, statements in fx_code.lines_before(nodes).items()}
    if not before:
        return source
    start = source.rindex(f"\ndef {function}(")
    lines = source[start:].split("\n")
    for number, line in enumerate(lines):
        if (statement := _STATEMENT_OF_NODE.match(line)) and (name := statement[1] or nodes[-1].name) in before:
            lines[number] = fx_code.put_before(before[name], line)
    header = "" if added_lines.HEADER in source else f"\n{added_lines.HEADER}\n"
    return source[:start] + header + "\n".join(lines)


def _call_in_place(original: Function) -> Function:
    """Keeps the stamp of an op when vLLM replaces its functional form by the one that works in place."""

    def insert(self: Any, graph: torch.fx.Graph, node: torch.fx.Node, *args: Any, **kwargs: Any) -> Any:
        with rewrites.replacing(graph, [node]):
            return original(self, graph, node, *args, **kwargs)

    return insert


def _cache_tag() -> str:
    return added_lines.cache_tag() + ("" if dynamo.MODULES.active else "-no-modules")


def _cache_key(original: Function) -> Function:
    """Adds our tag to vLLM's cache key. A hit skips Dynamo, so code cached without labels would never get any."""

    def compile_factors() -> dict[str, object]:
        return {**original(), "graphlabel": _cache_tag()}

    return compile_factors


def _open_cache(original: Function) -> Function:
    """vLLM uses a `cache_dir` that the user chose without any key, so labelled code goes in a folder inside it."""

    def initialize_cache(self: Any, cache_dir: str, disable_cache: bool = False, prefix: str = "") -> Any:
        # vLLM relies on the folder's name ending with the prefix.
        folder = Path(cache_dir.removesuffix(prefix), _cache_tag(), prefix)
        folder.mkdir(parents=True, exist_ok=True)
        return original(self, str(folder), disable_cache, prefix)

    return initialize_cache


PATCHES = Patches(
    "an engine's compile backend",
    {
        engines.SGLANG_SPLIT_GRAPH: _split_graph,
        engines.VLLM_SPLIT_GRAPH: _split_graph,
        engines.VLLM_WRITE_FUNCTION: _write_function,
        engines.VLLM_CALL_IN_PLACE: _call_in_place,
        engines.VLLM_CACHE_KEY: _cache_key,
        engines.VLLM_OPEN_CACHE: _open_cache,
    },
)
