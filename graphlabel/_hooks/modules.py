"""Labels each call of a module. No model is touched: we follow the one method through which all modules are called.

A module is named from its anchor, the module that is running when it is called. With `layers.3` as the anchor,
`layers.3.mlp` adds the part `mlp`, and becomes the anchor for as long as it runs.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch.nn import Module

from graphlabel._capture import tracker
from graphlabel._core.frames import Anchor, NameAndMeta
from graphlabel._core.state import local
from graphlabel._core.warnings import warn_fault, warn_once
from graphlabel._hooks.module_names import (
    is_copy_of_function,
    is_generated,
    modules_on_the_stack,
    only_holds,
    parts_below,
    stranger_part,
)
from graphlabel._hooks.patches import NestingPatches
from graphlabel._torch_private import compiler, engines, runtime

_RUNS_A_MODULE = runtime.MODULE_METHODS | engines.MODEL_METHODS


class ModuleTracking:
    """Which models are labelled."""

    def __init__(self) -> None:
        #: The model that each caller asked for. None stands for every model.
        self._models: dict[object, weakref.ref[Module] | None] = {}
        #: Something was compiled before we followed modules.
        self.came_late = False
        #: The module from which each was last named. A recomputation calls it again with none of its callers running.
        self.last_anchor: weakref.WeakKeyDictionary[Module, weakref.ref[Module]] = weakref.WeakKeyDictionary()

    def add(self, holder: object, model: Module | None) -> None:
        if not self._models:
            self.came_late = compiler.has_compiled()
        self._models[holder] = None if model is None else weakref.ref(model)

    def remove(self, holder: object) -> None:
        self._models.pop(holder, None)

    @property
    def all_models(self) -> bool:
        return None in self._models.values()

    def model_holding(self, module: Module) -> Module | None:
        """The model that holds this module, among those that were given to `label_modules`."""
        models = [reference() for reference in list(self._models.values()) if reference is not None]
        return next((model for model in models if model is not None and parts_below(model, module) is not None), None)


tracking = ModuleTracking()


def labelled(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method that calls a module."""

    def call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        thread, owner = local.thread, None
        outer = thread.anchor
        try:
            owner = _enter(self)
        except RecursionError:  # The model itself recurses without end, and is about to learn that.
            pass
        except Exception as error:
            warn_fault("a module has no label", error, "module")
        try:
            return original(self, *args, **kwargs)
        finally:
            thread.anchor = outer
            if owner is not None:
                tracker.leave(owner)

    return call


PATCHES = NestingPatches("modules", {runtime.CALL_MODULE: labelled})


@runtime.untraced
def _enter(module: Module) -> object | None:
    """Makes the module the thread's anchor. Returns the owner of its frame, if it has one."""
    if (
        (tracking.came_late or not compiler.CARRIES_METADATA)
        and runtime.is_compiled(module)
        and not is_generated(module)
    ):
        warn_once(
            "compiled_modules",
            "kernels that were compiled before modules were labelled, or by torch before 2.10, get only the labels "
            "around the compiled code. Call graphlabel.install() before the model first runs, on torch 2.10 or later",
        )
    thread, task = local.thread, runtime.backward_call_id()
    anchor = thread.anchor if thread.anchor is not None and thread.anchor.task == task else None
    outside_its_model = False
    if anchor is None:
        first, outside_its_model = _first_anchor(module, task)
        if first is None and not tracking.all_models:
            return None
        anchor = Anchor(module if first is None else first, None, task)
        _follow_compiled_modules(anchor.module)
    parts = _name(module, anchor)
    if parts is None:
        thread.anchor = anchor
        return None
    thread.anchor = Anchor(module, anchor, task)
    if not parts:
        return None
    frame = tracker.new_frame("module", object(), parts)
    # As when make_graphed_callables captures one layer. The replay may well happen inside the model.
    frame.outer = outside_its_model
    tracker.enter(frame)
    return frame.owner


def _name(module: Module, anchor: Anchor) -> list[NameAndMeta] | None:
    """The parts that this call adds to the path. None for a module that only passes the call on to its children."""
    parts = parts_below(anchor.module, module)
    if parts is not None:
        if module is not anchor.module:
            tracking.last_anchor[module] = weakref.ref(anchor.module)
        return None if parts and only_holds(module) else parts
    outer = anchor.outer
    while outer is not None:
        if parts := parts_below(outer.module, module):  # Held further out and passed in.
            return [(".".join(name for name, _ in parts), parts[-1][1])]
        outer = outer.outer
    return None if is_generated(module) or is_copy_of_function(module, anchor.module) else [stranger_part(module)]


def _first_anchor(module: Module, task: int) -> tuple[Module | None, bool]:
    """Finds an anchor for a module whose caller we did not see begin, and says whether the call is outside it.

    Example: `model.layers[3](x)` is called by itself. The anchor is `model`, so the path is `layers.3`, but `model` is
    not running.
    """
    if task >= 0 and (reference := tracking.last_anchor.get(module)) is not None and (last := reference()) is not None:
        return last, False
    model = tracking.model_holding(module)
    if model is None and not tracking.all_models:
        return None, False
    caller = _calling_module(module)
    if caller is not None and (tracking.all_models or (model is not None and parts_below(model, caller) is not None)):
        return caller, False
    return model, True


def _calling_module(module: Module) -> Module | None:
    """Looks on Python's stack for a caller that began before we watched, or whose `forward` was called directly."""
    return next((caller for caller, _ in modules_on_the_stack(_RUNS_A_MODULE) if _may_name(caller, module)), None)


def _may_name(caller: Module, module: Module) -> bool:
    is_piece_of_graph = is_generated(caller) and is_generated(module)
    return caller is not module and not only_holds(caller) and not is_piece_of_graph


def _follow_compiled_modules(root: Module) -> None:
    """`Module.compile()` binds the method that we patch, so it may go round the patch."""
    if compiler.is_loaded():
        for module in root.modules():
            if vars(module).get(runtime.COMPILED_CALL) is not None:
                PATCHES.wrap_on_instance(module, runtime.COMPILED_CALL, functools.partial(_bound, weakref.ref(module)))


def _bound(reference: weakref.ref[Module], compiled: Callable[..., Any]) -> Callable[..., Any]:
    call = labelled(lambda _, /, *args, **kwargs: compiled(*args, **kwargs))
    return lambda *args, **kwargs: call(reference(), *args, **kwargs)
