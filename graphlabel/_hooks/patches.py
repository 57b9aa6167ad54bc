"""Every change that graphlabel makes to torch and nvtx, and its undo."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import inspect
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from graphlabel._core.state import process
from graphlabel._core.warnings import warn_fault
from graphlabel._torch_private import runtime
from graphlabel._torch_private.dynamo_flags import traced_as


class Patches:
    """Replacements that are in place for as long as anyone holds them.

    Keys are `module:attribute`; each value makes the replacement from the original. A module that is not loaded yet is
    patched when it loads, so holding patches for Dynamo does not import it.
    """

    def __init__(self, purpose: str, replacements: Mapping[str, Callable[[Any], Any]]) -> None:
        self.purpose = purpose
        self.replacements = replacements
        self._holders: set[object] = set()
        self._applied: dict[str, tuple[Any, str, Any, Any]] = {}
        self._on_instances: list[tuple[weakref.ref[Any], str, weakref.ref[Any]]] = []

    @property
    def active(self) -> bool:
        return bool(self._holders)

    def hold(self, holder: object) -> None:
        with process.lock:
            first = not self._holders
            self._holders.add(holder)
            if first:
                self._apply()

    def release(self, holder: object) -> None:
        with process.lock:
            if holder in self._holders:
                self._holders.remove(holder)
                if not self._holders:
                    self._undo()

    def held(self) -> contextlib.ExitStack:
        """Holds the patches from now until the result is closed, as by a `with` block.

        Not a generator, which would undo them when the interpreter collects it, half way through shutting down.
        """
        stack = contextlib.ExitStack()
        self.hold(stack)
        stack.callback(self.release, stack)
        return stack

    def suspend(self, suspended: bool) -> None:
        """With True, puts the originals back although the patches are held. With False, puts ours in place again."""
        with process.lock:
            for owner, name, original, ours in self._applied.values() if self._holders else ():
                if inspect.getattr_static(owner, name) is (ours if suspended else original):
                    setattr(owner, name, original if suspended else ours)

    def wrap_on_instance(self, instance: object, name: str, replace: Callable[[Any], Any]) -> None:
        """Replaces a function in one object's `__dict__`, once, until the group is released."""
        with process.lock:
            original = vars(instance)[name]
            if self._holders and not any(ours() is original for _, _, ours in self._on_instances):
                vars(instance)[name] = ours = _disguised(replace(original), original)
                self._on_instances.append((weakref.ref(instance), name, weakref.ref(ours)))

    def _apply(self, only: str | None = None) -> None:
        for target, replace in self.replacements.items():
            module, _, path = target.partition(":")
            if target in self._applied or only not in (None, module):
                continue
            if module not in sys.modules:
                _finder.wait_for(module, self)
                continue
            *owners, name = path.split(".")
            try:
                owner = functools.reduce(getattr, owners, sys.modules[module])
                original = inspect.getattr_static(owner, name)
                function = getattr(owner, name)
                ours = _disguised(replace(function), function)
                if isinstance(original, staticmethod):
                    ours = staticmethod(ours)
                setattr(owner, name, ours)
                self._applied[target] = owner, name, original, ours
            except Exception as error:
                warn_fault(
                    f"cannot follow {self.purpose} with this version of {module.partition('.')[0]}",
                    error,
                    f"patch_{name}",
                )

    def _undo(self) -> None:
        for target, (owner, name, original, ours) in list(self._applied.items()):
            # Where someone has wrapped our replacement it must stay. It does nothing until it is held again.
            if inspect.getattr_static(owner, name) in (ours, original):
                setattr(owner, name, original)
                del self._applied[target]
        for reference, name, replacement in self._on_instances:
            instance, ours = reference(), replacement()
            if instance is not None and ours is not None and vars(instance).get(name) is ours:
                vars(instance)[name] = ours.__wrapped__
        self._on_instances.clear()
        _finder.forget(self)


class NestingPatches(Patches):
    """Patches of a method that calls itself, as that of modules does. Each adds a Python frame to every level.

    A model that is nested deeply enough would overflow the stack only because of those frames. So the recursion limit
    is raised while they are in place. A level has at least three frames of its own, so half as much again is enough.
    """

    def _apply(self, only: str | None = None) -> None:
        super()._apply(only)
        if only is None:
            _recursion_limit.widen()

    def _undo(self) -> None:
        super()._undo()
        _recursion_limit.narrow()


class _RecursionLimit:
    """The program's own limit, plus a half for each group of `NestingPatches` that is in place."""

    def __init__(self) -> None:
        self._groups = 0
        self._theirs = self._ours = 0

    def widen(self) -> None:
        self._set(self._groups + 1)

    def narrow(self) -> None:
        self._set(self._groups - 1)

    def _set(self, groups: int) -> None:
        if sys.getrecursionlimit() != self._ours:  # The program has chosen another since.
            self._theirs = sys.getrecursionlimit()
        self._groups = groups
        # It fails where the stack is already deeper than that, or the limit cannot be any higher.
        with contextlib.suppress(RecursionError, OverflowError):
            sys.setrecursionlimit(self._theirs + groups * (self._theirs // 2))
        self._ours = sys.getrecursionlimit()


_recursion_limit = _RecursionLimit()


def _disguised(ours: Any, original: Any) -> Any:
    """Dynamo traces the original in place of our function, and never compiles ours."""
    if inspect.isfunction(ours) and ours is not original:
        runtime.never_compile(ours.__code__)
        functools.update_wrapper(ours, original)
        if inspect.isfunction(original):
            traced_as(ours)(original)
    return ours


class _ImportWatcher(importlib.abc.MetaPathFinder):
    """On `sys.meta_path` only while some patch waits for its module."""

    def __init__(self) -> None:
        self._waiting: dict[str, set[Patches]] = {}

    def wait_for(self, module: str, patches: Patches) -> None:
        self._waiting.setdefault(module, set()).add(patches)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def forget(self, patches: Patches) -> None:
        self._waiting = {module: rest for module, all_ in self._waiting.items() if (rest := all_ - {patches})}
        if not self._waiting and self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next((spec for spec in others if spec is not None), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader, self._loaded)
        return spec

    def _loaded(self, name: str) -> None:
        with process.lock:
            for patches in self._waiting.pop(name, ()):
                patches._apply(name)


class _NotifyingLoader(importlib.abc.Loader):
    def __init__(self, inner: importlib.abc.Loader, loaded: Callable[[str], None]) -> None:
        self._inner = inner
        self._loaded = loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._inner.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        self._loaded(module.__name__)


_finder = _ImportWatcher()
