"""Labels inside `torch.compile`.

While Dynamo traces, each FX node is stamped with its path (`_dynamo`). Inductor then writes the stamps of each kernel's
origins around its launch (`_inductor`), where they call `enter_kernel`. Paths start at the compiled frame, so one
compilation serves every layer that shares it.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence

from graphlabel._capture import tracker as _scopes
from graphlabel._core.state import Part, local, process
from graphlabel._core.warnings import warn_fault, warn_once
from graphlabel._torch_private import compiler
from graphlabel._torch_private import runtime as core

from ..module_names import class_name
from . import dynamo as _dynamo
from . import inductor as _inductor

_LABELS = object()
#: By class name, when such a root last ran forward.
_is_stranger: dict[str, bool] = {}
_GROUPS = (_dynamo.STAMPS, _inductor.PATCHES) if compiler.CARRIES_METADATA else ()


def meet_label() -> None:
    """Dynamo has come upon a label."""
    for patches in (_dynamo.LABELS, *_GROUPS):
        patches.hold(_LABELS)
    if not compiler.CARRIES_METADATA:
        warn_once(
            "old_compiler",
            "before torch 2.10 a label inside compiled code does not reach Inductor's kernels. They get the labels "
            "around the compiled code. Upgrade torch, or put the label outside",
        )


def forget_labels() -> None:
    for patches in (_dynamo.LABELS, *_GROUPS):
        patches.release(_LABELS)


def follow_modules(holder: object) -> None:
    for patches in (_dynamo.MODULES, *_GROUPS) if _GROUPS else ():
        patches.hold(holder)


def release_modules(holder: object) -> None:
    for patches in (_dynamo.MODULES, *_GROUPS):
        patches.release(holder)


class _Launch:
    """Generated code drops it after the launch. So does an exception, which is why this is not a second call."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __del__(self) -> None:
        _scopes.leave(self._owner)


def enter_kernel(origins: str) -> _Launch | None:
    """Generated code calls this by name, also code that an earlier process left in the compile cache."""
    return _enter_kernel(origins) if process.watching else None


@core.untraced
def _enter_kernel(origins: str) -> _Launch | None:
    try:
        shared, fused = _resolve(origins, _dynamo.MODULES.active, _shown_roots(origins))
    except Exception as error:
        warn_fault("a compiled kernel has only the labels around it", error)
        return None
    if not shared and not fused:
        return None
    frame = _scopes.new_frame("kernel", object(), shared)
    frame.fused = fused
    _scopes.enter(frame)
    return _Launch(frame.owner)


def _shown_roots(origins: str) -> frozenset[str]:
    """A root has a part only where it is a stranger to the module that is running. Backward follows forward."""
    roots, anchor, task = _roots(origins), local.thread.anchor, core.backward_call_id()
    if anchor is not None and anchor.task == task:
        _is_stranger.update((root, root != class_name(anchor.module)) for root in roots)
    elif task < 0:
        _is_stranger.update(dict.fromkeys(roots, False))
    return frozenset(root for root in roots if _is_stranger.get(root))


@functools.lru_cache(maxsize=1 << 14)
def _roots(origins: str) -> set[str]:
    return {name for path in json.loads(origins) for name, _, kind in path if kind == "root"}


@functools.lru_cache(maxsize=1 << 14)
def _resolve(
    origins: str, modules: bool, roots: frozenset[str]
) -> tuple[list[Part], tuple[tuple[str, ...], ...] | None]:
    """The deepest path that all origins share, and the rest of each if they differ."""

    def shown(name: str, kind: str) -> bool:
        return kind == "label" or (modules and (kind == "module" or name in roots))

    paths = [[(name, meta) for name, meta, kind in path if shown(name, kind)] for path in json.loads(origins)]
    depth = _shared_depth([[name for name, _ in path] for path in paths])
    rests = sorted({tuple(name for name, _ in path[depth:]) for path in paths})
    return paths[0][:depth], tuple(rests) if len(rests) > 1 else None


def _shared_depth(paths: Sequence[Sequence[str]]) -> int:
    levels = list(zip(*paths, strict=False))
    return next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), len(levels))
