"""Finds the place in the running model at which the paths of compiled code begin.

One compilation serves every instance of a module, so a stamp names only the class of the module that was compiled,
its root. What that step becomes is settled each time the code runs:

- The root is the running module. This is the usual case, and it adds nothing: the module's own call has its label.
- The running module holds the root, but went round `Module.__call__`, as in `torch.compile(self.decoder.forward)`.
  Then it becomes the way from the one to the other, `decoder`.
- Otherwise it is a model that the running module does not own. Its class name is shown, so the two trees stay apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch.nn import Module

from graphlabel._core.frames import Anchor, NameAndMeta
from graphlabel._core.state import local
from graphlabel._hooks.compile.stamps import Step
from graphlabel._hooks.module_names import class_name, is_generated, module_named, modules_on_the_stack, parts_below
from graphlabel._torch_private import runtime

_RUNS_A_ROOT = runtime.MODULE_METHODS | {"__call__"}
_USUAL_CALL = Module.__call__.__code__.co_name
#: In place of a module that we cannot find. It holds nothing, so the modules that it calls get their class names.
_UNKNOWN_MODULE = Module()


class RootPlace(NamedTuple):
    parts: Sequence[NameAndMeta]
    module: Module | None


class _ForwardPlaces:
    """Backward runs with no module on the stack, so it takes a root's parts from the latest forward call."""

    def __init__(self) -> None:
        self._latest: dict[str, Sequence[NameAndMeta]] = {}
        self._held_as: dict[str, Sequence[NameAndMeta]] = {}

    def note(self, root: Step, parts: Sequence[NameAndMeta], held: bool) -> None:
        if held and self._held_as.setdefault(root.name, parts) != parts:
            # It has several instances, and we would not know which of them a backward kernel is for.
            parts = self._held_as[root.name] = _by_class_name(root)
        self._latest[root.name] = parts

    def latest(self, root: Step) -> Sequence[NameAndMeta]:
        return self._latest.get(root.name, ())


_forward = _ForwardPlaces()


def place(root: Step) -> RootPlace:
    """The parts that this root adds to the path just now, by the rules above, and its module if that can be found."""
    anchor, backward_call = local.thread.anchor, runtime.backward_call_id()
    running = None
    if anchor is not None and anchor.task == backward_call and not is_generated(anchor.module):
        running = anchor.module
    if running is None and backward_call >= 0:
        return RootPlace(_forward.latest(root), None)
    instance = None
    if running is None or class_name(running) != root.name:
        instance, entered = _look_up_the_stack(root)
        running = entered if running is None else running
    if running is None or class_name(running) == root.name:
        _forward.note(root, (), held=False)
        return RootPlace((), instance if running is None else running)
    way = None if instance is None else parts_below(running, instance)
    parts = _by_class_name(root) if way is None else way
    _forward.note(root, parts, held=way is not None)
    return RootPlace(parts, instance)


def _by_class_name(root: Step) -> list[NameAndMeta]:
    return [(root.name, root.meta)]


def _look_up_the_stack(root: Step) -> tuple[Module | None, Module | None]:
    """The root's instance if one of its methods is running, and the innermost module that was called the usual way."""
    instance = None
    for module, method in modules_on_the_stack(_RUNS_A_ROOT):
        if is_generated(module):
            continue
        if instance is None and class_name(module) == root.name:
            instance = module
        if method == _USUAL_CALL:
            return instance, module
    return instance, None


def anchor_at(path: Sequence[Step], root_modules: dict[str, Module | None]) -> Anchor | None:
    """The modules that would be running at the end of this path, had the code not been compiled.

    A custom op can call modules, as vLLM's op for a mixture of experts does. They are named from this anchor.
    """
    anchor, backward_call = local.thread.anchor, runtime.backward_call_id()
    for step in path:
        if step.kind != "label":
            module = root_modules[step.name] if step.kind == "root" else _find(step, anchor)
            anchor = Anchor(_UNKNOWN_MODULE if module is None else module, anchor, backward_call)
    return anchor


def _find(step: Step, anchor: Anchor | None) -> Module | None:
    while anchor is not None:
        module = module_named(anchor.module, step.name)
        if module is not None and {"class": class_name(module)} == step.meta:
            return module
        anchor = anchor.outer
    return None
