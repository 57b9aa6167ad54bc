"""Compiled functions that torch loads whole. Dynamo never traces them, so we have no chance to stamp anything."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlabel._core.warnings import warn_once
from graphlabel._hooks.compile import added_lines
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler

Function = Callable[..., Any]


def _precompile_key(original: Function) -> Function:
    """Adds our tag to the key under `TORCH_CACHING_PRECOMPILE=1`, which is otherwise the function's name and line."""

    def source_id_from_fn(fn: Function) -> str:
        return f"{original(fn)}-{added_lines.cache_tag()}"

    return source_id_from_fn


def _load_function(original: Function) -> Function:
    """Warns of a saved function that lacks our lines. The program names the file, so we cannot compile it anew."""

    def deserialize(data: bytes, *args: Any, **kwargs: Any) -> Any:
        if added_lines.FUNCTIONS.encode() not in data:
            warn_once(
                "compiled_modules",
                "a compiled function that was saved without graphlabel, or with another version of it, is being "
                "loaded. Its kernels get only the labels around it. Compile and save it again after "
                "graphlabel.install()",
            )
        return original(data, *args, **kwargs)

    return deserialize


PATCHES = Patches(
    "precompiled functions",
    {compiler.PRECOMPILE_KEY: _precompile_key, compiler.LOAD_COMPILED_FUNCTION: _load_function},
)
