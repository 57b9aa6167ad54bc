"""`label_modules`: which models have labels by module path, and for how long. `_hooks/modules.py` makes the labels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from torch.nn import Module

from graphlabel._core.state import ENABLED, process
from graphlabel._hooks import compile as compiled_code
from graphlabel._hooks import engines, profiler
from graphlabel._hooks.modules import PATCHES, tracking
from graphlabel._hooks.patches import Patches
from graphlabel._torch_private import compiler


class ModuleLabels:
    """What `label_modules` returns."""

    def __init__(self, model: Module) -> None:
        if ENABLED:
            profiler.attach()
            _begin(self, model)
            PATCHES.hold(self)

    def remove(self) -> None:
        """Stops labelling the model. A second call does nothing."""
        _end(self)

    def __enter__(self) -> ModuleLabels:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def label_modules(model: Module) -> ModuleLabels:
    """Labels each call of the model's modules with its path in `named_modules()`, from now until `remove()`.

    `model.layers.17.mlp` becomes `model/layers.17/mlp`, with the class in `meta`. The model itself has no part, and
    nor do DDP, FSDP, checkpoint and torch.compile wrappers. The result is also a context manager.
    """
    if not isinstance(model, Module):
        raise TypeError(f"label_modules() takes an nn.Module, not {type(model).__name__}")
    return ModuleLabels(model)


def labelling_all() -> contextlib.ExitStack:
    """Labels every model, until the result is closed. Module calls are patched only while something watches."""
    stack = contextlib.ExitStack()

    def follow() -> None:
        (PATCHES.hold if process.watching else PATCHES.release)(stack)

    _begin(stack, None)
    stack.callback(_end, stack)
    stack.enter_context(process.notifying(follow))
    follow()
    return stack


def _begin(holder: object, model: Module | None) -> None:
    tracking.add(holder, model)
    if tracking.came_late and compiler.GUARDS_MODULE_CALLS:
        _STEP_ASIDE.hold(holder)
    compiled_code.follow_modules(holder)
    engines.PATCHES.hold(holder)


def _end(holder: object) -> None:
    tracking.remove(holder)
    for patches in (PATCHES, _STEP_ASIDE, engines.PATCHES):
        patches.release(holder)
    compiled_code.release_modules(holder)


def _switch_dynamo(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Code that was compiled before we came guards on the unpatched method, so we step aside while any runs.

    A failed guard would compile again, perhaps in the middle of a capture.
    """

    def switch(callback: Any) -> Any:
        if callback is not None:
            PATCHES.suspend(True)
        previous = original(callback)
        if callback is None:
            PATCHES.suspend(False)
        return previous

    return switch


_STEP_ASIDE = Patches("code that is already compiled", {compiler.SWITCH_DYNAMO: _switch_dynamo})
