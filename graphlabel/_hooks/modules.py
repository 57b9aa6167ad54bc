"""Labels by `nn.Module` path. No model is touched: we follow the one method through which all modules are called."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from torch.nn import Module

from .._capture import tracker as _scopes
from .._core.state import ENABLED, Part, local, process
from .._core.warnings import warn_fault, warn_once
from .._torch_private import compiler
from .._torch_private import runtime as core
from . import compile as _compile
from . import profiler as _profiler
from .module_names import is_generated, only_holds, parts_below, stranger_part
from .patches import Patches


class Anchor(NamedTuple):
    """A running module. Those that it calls are named from it."""

    module: Module
    outer: Anchor | None
    #: The backward call in which it was entered.
    task: int


class _Labelled:
    def __init__(self) -> None:
        self.models: dict[object, weakref.ref[Module]] = {}
        #: Holders of `labelling_all`.
        self.everything: set[object] = set()
        #: Something was compiled before we followed modules.
        self.came_late = False
        #: The module from which each was last named. A recomputation calls it again with none of its callers running.
        self.last_holder: weakref.WeakKeyDictionary[Module, weakref.ref[Module]] = weakref.WeakKeyDictionary()


_labelled = _Labelled()


class ModuleLabels:
    """What `label_modules` returns."""

    def __init__(self, model: Module) -> None:
        if ENABLED:
            _profiler.attach()
            _labelled.models[self] = weakref.ref(model)
            PATCHES.hold(self)
            _follow_compiler(self)

    def remove(self) -> None:
        """Stops labelling the model. A second call does nothing."""
        _labelled.models.pop(self, None)
        PATCHES.release(self)
        _release_compiler(self)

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
    """Labels every model, until the result is closed. The patch is in place only while something watches."""
    stack = contextlib.ExitStack()

    def follow() -> None:
        (PATCHES.hold if process.watching else PATCHES.release)(stack)

    _labelled.everything.add(stack)
    _follow_compiler(stack)
    process.listeners.append(follow)
    for undo in (_labelled.everything.remove, _release_compiler, PATCHES.release):
        stack.callback(undo, stack)
    stack.callback(process.listeners.remove, follow)
    follow()
    return stack


def _follow_compiler(holder: object) -> None:
    first = not _labelled.models.keys() - {holder} and not _labelled.everything - {holder}
    if first:
        _labelled.came_late = compiler.has_compiled()
    if _labelled.came_late and compiler.GUARDS_MODULE_CALLS:
        _ASIDE.hold(holder)
    _compile.follow_modules(holder)


def _release_compiler(holder: object) -> None:
    _ASIDE.release(holder)
    _compile.release_modules(holder)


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


@core.untraced
def _enter(module: Module) -> object | None:
    """Makes the module the thread's anchor. Returns the owner of its frame, if it has one."""
    if (_labelled.came_late or not compiler.CARRIES_METADATA) and core.is_compiled(module) and not is_generated(module):
        warn_once(
            "compiled_modules",
            "kernels that were compiled before modules were labelled, or by torch before 2.10, get only the labels "
            "around the compiled code. Call graphlabel.install() before the model first runs, on torch 2.10 or later",
        )
    thread, task = local.thread, core.backward_call_id()
    anchor = thread.anchor if thread.anchor is not None and thread.anchor.task == task else None
    from_afar = False
    if anchor is None:
        holder, from_afar = _holder(module, task)
        if holder is None and not _labelled.everything:
            return None
        anchor = Anchor(module if holder is None else holder, None, task)
        _follow_compiled_modules(anchor.module)
    parts = _name(module, anchor)
    if parts is None:
        thread.anchor = anchor
        return None
    thread.anchor = Anchor(module, anchor, task)
    if not parts:
        return None
    frame = _scopes.new_frame("module", object(), parts)
    # Called from outside its model, as by make_graphed_callables. The replay may well happen inside it.
    frame.outer = from_afar
    _scopes.enter(frame)
    return frame.owner


def _name(module: Module, anchor: Anchor) -> list[Part] | None:
    """None for a module that is to be looked through."""
    parts = parts_below(anchor.module, module)
    if parts is not None:
        if module is not anchor.module:
            _labelled.last_holder[module] = weakref.ref(anchor.module)
        return None if parts and only_holds(module) else parts
    outer = anchor.outer
    while outer is not None:
        if parts := parts_below(outer.module, module):  # Held further out and passed in.
            return [(".".join(name for name, _ in parts), parts[-1][1])]
        outer = outer.outer
    return None if is_generated(module) else [stranger_part(module)]


def _holder(module: Module, task: int) -> tuple[Module | None, bool]:
    """The module to name this one from when we saw no caller enter, and whether that is not running."""
    if task >= 0 and (last := _labelled.last_holder.get(module)) is not None and (holder := last()) is not None:
        return holder, False
    models = [model for reference in list(_labelled.models.values()) if (model := reference()) is not None]
    model = next((model for model in models if parts_below(model, module) is not None), None)
    if model is None and not _labelled.everything:
        return None, False
    caller = _calling_module(module)
    if caller is not None and (_labelled.everything or (model is not None and parts_below(model, caller) is not None)):
        return caller, False
    return model, True


def _calling_module(module: Module) -> Module | None:
    """A module that was entered before we watched, or whose `forward` was called directly."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name in core.MODULE_METHODS and code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, Module) and caller is not module and not only_holds(caller):
                return caller
        frame = frame.f_back
    return None


def _follow_compiled_modules(root: Module) -> None:
    """`Module.compile()` binds the method that we patch, so it may go round the patch."""
    if compiler.is_loaded():
        for module in root.modules():
            if vars(module).get(core.COMPILED_CALL) is not None:
                PATCHES.wrap_on_instance(module, core.COMPILED_CALL, functools.partial(_bound, weakref.ref(module)))


def _bound(reference: weakref.ref[Module], compiled: Callable[..., Any]) -> Callable[..., Any]:
    labelled = _call(lambda _, /, *args, **kwargs: compiled(*args, **kwargs))
    return lambda *args, **kwargs: labelled(reference(), *args, **kwargs)


def _call(original: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        thread, owner = local.thread, None
        outer = thread.anchor
        try:
            owner = _enter(self)
        except Exception as error:
            warn_fault("a module has no label", error)
        try:
            return original(self, *args, **kwargs)
        finally:
            thread.anchor = outer
            if owner is not None:
                _scopes.leave(owner)

    return call


PATCHES = Patches("modules", {core.CALL_MODULE: _call})
_ASIDE = Patches("code that is already compiled", {compiler.SWITCH_DYNAMO: _switch_dynamo})
