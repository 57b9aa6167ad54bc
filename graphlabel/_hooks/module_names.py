"""What a module is called, seen from a module that holds it."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Container, Iterator
from types import FrameType

import torch
from torch.nn import Module

from graphlabel._core.frames import NameAndMeta
from graphlabel._torch_private import runtime

AttributePath = tuple[str, ...]


class _PathIndex:
    """The shortest path to each module below one. It holds ids, so it keeps nothing alive."""

    def __init__(self) -> None:
        self.paths: dict[int, AttributePath] = {}
        self.strangers: weakref.WeakSet[Module] = weakref.WeakSet()

    def rebuild(self, root: Module) -> None:
        paths: dict[int, AttributePath] = {id(root): ()}
        pending = deque([root])
        while pending:
            module = pending.popleft()
            for name, child in runtime.children(module).items():
                if isinstance(child, Module) and id(child) not in paths:
                    paths[id(child)] = (*paths[id(module)], name)
                    pending.append(child)
        self.paths = paths


_indexes: weakref.WeakKeyDictionary[Module, _PathIndex] = weakref.WeakKeyDictionary()


def parts_below(holder: Module, module: Module) -> list[NameAndMeta] | None:
    """The path from `holder` down to `module`, or None if it does not hold that module.

    An index is joined to its container: the attribute `model.layers[3].mlp` gives `model`, `layers.3` and `mlp`.
    """
    index = _indexes.get(holder) or _indexes.setdefault(holder, _PathIndex())
    # Models are edited, so a remembered path counts only if it still leads to the module.
    steps = _follow(holder, index.paths.get(id(module)), module)
    if steps is None and module not in index.strangers:
        index.rebuild(holder)
        steps = _follow(holder, index.paths.get(id(module)), module)
    if steps is None:
        index.strangers.add(module)
        return None
    parts: list[NameAndMeta] = []
    for name, parent, child in steps:
        if name != _wrapped_attribute(parent):
            if name.isdigit() and parts:
                name = f"{parts.pop()[0]}.{name}"
            parts.append((name, {"class": class_name(child)}))
    return parts


def module_named(holder: Module, part: str) -> Module | None:
    """The way back from a part, such as `layers.3`, to its module."""
    module: Module | None = holder
    for name in part.split("."):
        module = None if module is None else runtime.children(_unwrapped(module)).get(name)
    return module


def modules_on_the_stack(methods: Container[str]) -> Iterator[tuple[Module, str]]:
    """Each module that is running one of these methods, and the method. Innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name in methods and code.co_varnames[:1] == ("self",):
            module = frame.f_locals.get("self")
            if isinstance(module, Module):
                yield module, code.co_name
        frame = frame.f_back


def stranger_part(module: Module) -> NameAndMeta:
    """Names a module by its class, where the module that calls it does not hold it.

    If it added nothing to the path, its submodules would look like those of its caller.
    """
    return class_name(module), {"class": class_name(module)}


def class_name(module: Module) -> str:
    module = _unwrapped(module)
    return _wrapped_function(module) or type(module).__name__


def _wrapped_function(module: Module) -> str | None:
    """Hugging Face turns functions into modules, each of a new class called `Func`. This name tells them apart."""
    module_class = type(module)
    return getattr(module_class, "kernel_layer_name", None) if module_class.__name__ == "Func" else None


def is_copy_of_function(module: Module, caller: Module) -> bool:
    """Outside compiled code, a `Func` hands its call on to the model's own copy of it. The two are one call."""
    return type(module) is type(caller) and _wrapped_function(module) is not None


def is_generated(module: Module) -> bool:
    """Whether a compiler made this module from the user's code. Such a module is no part of their model."""
    return isinstance(_unwrapped(module), torch.fx.GraphModule)


def _unwrapped(module: Module) -> Module:
    while (name := _wrapped_attribute(module)) and (inner := runtime.children(module)[name]) is not None:
        module = inner
    return module


def only_holds(module: Module) -> bool:
    """Whether it is a `Sequential` with no code of its own, which shows in its children's names: `mlp.0`, `mlp.1`."""
    return (
        type(module).forward is torch.nn.Sequential.forward
        and "forward" not in vars(module)
        and vars(module).get(runtime.COMPILED_CALL) is None
        and all(name.isdigit() for name in runtime.children(module))
    )


def _follow(holder: Module, path: AttributePath | None, module: Module) -> list[tuple[str, Module, Module]] | None:
    if path is None:
        return None
    steps = []
    for name in path:
        child = runtime.children(holder).get(name)
        if child is None:
            return None
        steps.append((name, holder, child))
        holder = child
    return steps if holder is module else None


def _wrapped_attribute(module: Module) -> str | None:
    """Wrappers take no part of their own, so a model has the same paths with and without them."""
    children = runtime.children(module)
    if isinstance(module, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)):
        return "module"
    return next((name for name in runtime.WRAPPED_MODULES if name in children), None)
