"""An event's whole path: the ranges around its launch, then its scopes."""

from __future__ import annotations

import numpy as np

from trace_tools.attribute.sources.match import Scopes
from trace_tools.model.paths import Paths
from trace_tools.util.arrays import Ints


def repeated_scopes(scopes: Scopes, around: tuple[str, ...]) -> set[int]:
    """The `outer` scopes that are also among the ranges `around` a replay, and so must not appear again.

    If capture and replay both happen inside `label("engine")`, the path is `engine/mlp`, not `engine/engine/mlp`.
    """
    repeated = set()
    used = {-1: 0}  # how many of the ranges a scope and its ancestors have used up
    for index, scope in enumerate(scopes.graph.scopes):
        parent = scopes.parent[index]
        if scope.outer and parent in used:
            used[index] = used[parent]
            if scope.name in around[used[parent] :]:
                used[index] = around.index(scope.name, used[parent]) + 1
                repeated.add(index)
    return repeated


def scope_paths(scopes: Scopes, prefix: int, paths: Paths) -> Ints:
    """The path of each scope in a replay under the path `prefix`, and last, for index -1, `prefix` itself."""
    repeated = repeated_scopes(scopes, paths.parts[prefix])
    numbers = [prefix] * (len(scopes.parent) + 1)
    for index, (parent, path) in enumerate(zip(scopes.parent, scopes.path, strict=False)):
        numbers[index] = paths.child(numbers[parent], path[-1]) if path and index not in repeated else numbers[parent]
    return np.array(numbers, np.int32)
