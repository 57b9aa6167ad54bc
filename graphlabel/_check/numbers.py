"""Python numbers that a capture has frozen into its kernels, and that change afterwards.

Ops get numbers without their names. So when an op has a number among its arguments, we read the statement that called
it, and remember each variable there that holds a number. For `self.cache[self.position] = key`, that is
`self.position`. Before a replay they are looked up again.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from graphlabel._check import stack
from graphlabel._check.report import Findings, Site
from graphlabel._check.source import VariableName, source_file
from graphlabel._torch_private import runtime

_ON_THE_GPU = (
    "Keep it in a tensor on the GPU, and change that in place, as with fill_ or add_. To index with it, use "
    "index_select or index_copy_. Or capture a graph for each value."
)
_RANDOM_MODULES = ("random", "numpy.random")
_MISSING = object()


class NumberHistory:
    """What all the graphs of a process know together."""

    def __init__(self) -> None:
        #: By live graph and variable, the values that were captured.
        self.captured: weakref.WeakKeyDictionary[Any, dict[Hashable, set[object]]] = weakref.WeakKeyDictionary()
        #: The line that last called a scheduler, by the identity of its optimizer.
        self.scheduled_at: dict[int, Site] = {}

    def is_selector(self, key: Hashable) -> bool:
        """A variable that was captured with several values chooses among graphs, or counts through a loop."""
        return len({value for values in self.captured.values() for value in values.get(key, ())}) > 1


class _FrozenNumber(NamedTuple):
    key: Hashable
    name: VariableName
    value: object
    #: Gives its value now, or `_MISSING`.
    look_up: Callable[[], object]
    site: Site
    #: The files in which it may be assigned.
    files: tuple[str, ...]
    #: The graph has this very value, and the variable is a setting, so a change is sure to be lost.
    is_setting: bool
    remedy: str = _ON_THE_GPU
    #: The identity of the optimizer that it is a setting of.
    optimizer: int | None = None

    @property
    def is_in_a_frame(self) -> bool:
        """Only a local variable leads to it, as to an optimizer's `state["step"]`, whose dict also holds tensors."""
        return isinstance(self.key, tuple) and isinstance(self.key[0], CodeType)


class NumberWatch:
    def __init__(self, findings: Findings, history: NumberHistory, graph: Any) -> None:
        self._findings, self._history = findings, history
        self._captured = history.captured[graph] = defaultdict(set)
        self._frozen: dict[Hashable, _FrozenNumber] = {}
        #: Those that the captured code itself counts up, and where it does.
        self._counters: dict[Hashable, tuple[_FrozenNumber, Site]] = {}
        self._passed_floats: set[float] = set()

    def __len__(self) -> int:
        return len(self._frozen)

    def note_numbers(self, passed: list[Any], site: Site) -> None:
        """An op that was called from the current statement has these numbers among its arguments."""
        self._passed_floats.update(abs(number) for number in passed if type(number) is float)
        frame = next(filter(_may_name_numbers, stack.outwards()), None)
        if frame is not None:
            self._read_statement(frame, passed, site, only=None)

    def _read_statement(self, frame: FrameType, passed: list[Any], site: Site, only: list[object] | None) -> None:
        """A number that came as an argument is followed to the callers, where `only` variables that equal it count."""
        names = source_file(frame.f_code.co_filename).variables_at(frame.f_lineno)
        if not names:
            return
        code, variables = frame.f_code, stack.local_variables(frame)
        is_function = frame.f_code.co_name != "<module>"
        parameters, from_caller = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], []
        for name in names:
            is_local = is_function and name.root in variables
            root = variables[name.root] if is_local else frame.f_globals.get(name.root)
            if issubclass(type(root), torch.Tensor) or root is torch:
                continue
            objects = _follow(root, name.keys)
            value = objects[-1]
            if any(type(each) is ModuleType and each.__name__ in _RANDOM_MODULES for each in objects):
                message = f"{name.text} draws its number once, on the host. Every replay has the same one."
                remedy = 'Draw it on the GPU, as with torch.rand((), device="cuda").'
                self._findings.add("frozen_value", site, message, remedy, certain=False)
            if not _is_number(value) or (only is not None and value not in only):
                continue
            if is_local and not name.keys and name.root in parameters:
                from_caller.append(value)
            key, look_up = _way_back(frame, name, objects, is_local=is_local)
            self._captured[key].add(value)
            if key not in self._frozen and key not in self._counters:
                is_setting = len(objects) > 1 and isinstance(objects[-2], torch.nn.Module) and type(value) is float
                is_setting = is_setting and value in passed
                self._keep(_FrozenNumber(key, name, value, look_up, site, _running_files(), is_setting))
        callers = filter(_may_name_numbers, stack.outwards(frame.f_back)) if from_caller and frame.f_back else iter(())
        if (caller := next(callers, None)) is not None:
            self._read_statement(caller, passed, site, only=from_caller)

    def _keep(self, frozen: _FrozenNumber) -> None:
        """Reads what the running functions do to the variable, since the number that we first see does not tell.

        After `self.step += 1` it is a counter. After `self.length = len(x)` it is a mere temporary, and of no interest.
        """
        for frame in filter(stack.is_users, stack.outwards()):
            assignments = source_file(frame.f_code.co_filename).in_same_function(frame.f_lineno, frozen.name)
            code, name = frame.f_code, frozen.name
            outlives_the_call = name.keys or name.root not in (*code.co_varnames, *code.co_cellvars)
            if not assignments or assignments[0].function is None or not outlives_the_call:
                continue
            regular = [each for each in assignments if each.always_runs]  # Not `if first_call: self.step = 0`.
            if regular and all(each.counts for each in regular):
                self._counters[frozen.key] = frozen, regular[0].site
                return
            if name.root == "self" and not all(each.counts for each in assignments):
                return
        self._frozen[frozen.key] = frozen

    def note_cpu_tensor(self, tensor: torch.Tensor, site: Site, *, is_in_kernel: bool) -> None:
        """A CPU tensor of one element reaches a kernel as a plain number."""
        key = "tensor", tensor.untyped_storage().data_ptr(), tensor.storage_offset()
        if key in self._frozen:
            return
        storage, dtype, offset = weakref.ref(tensor.untyped_storage()), tensor.dtype, tensor.storage_offset()

        def look_up() -> object:
            found = storage()
            return (
                _MISSING
                if found is None
                else torch.empty(0, dtype=dtype, device="cpu").set_(found, offset, (), ()).item()
            )

        name = VariableName("A CPU tensor", "", ())
        self._captured[key].add(value := look_up())
        remedy = "Move that tensor to the GPU before the capture, and go on changing it in place."
        self._frozen[key] = _FrozenNumber(key, name, value, look_up, site, (), is_in_kernel, remedy)

    def note_optimizer(self, optimizer: torch.optim.Optimizer, site: Site) -> None:
        """Call it after a captured step. Another's optimizer may keep a copy on the GPU, so it must pass the number."""
        is_torchs = type(optimizer).step.__module__.startswith("torch.optim")
        for index, group in enumerate(optimizer.param_groups):
            for setting in optimizer.defaults if any(each.grad is not None for each in group["params"]) else ():
                value = _setting(group.get(setting))
                if value is _MISSING:
                    continue
                key = "optimizer", id(optimizer), index, setting
                self._captured[key].add(value)
                text = f"The optimizer's {'learning rate' if setting == 'lr' else setting}"
                remedy = (
                    'Give the optimizer lr=torch.tensor(..., device="cuda"), with capturable=True or fused=True, and '
                    "change that in place with fill_, as torch's schedulers do."
                    if setting == "lr"
                    else "Capture the step again after the change."
                )
                self._frozen[key] = _FrozenNumber(
                    key,
                    VariableName(text, "group", (setting,)),
                    value,
                    _setting_look_up(weakref.ref(optimizer), index, setting),
                    site,
                    _running_files(),
                    is_torchs or value in self._passed_floats,
                    remedy,
                    id(optimizer),
                )

    def finish(self) -> None:
        """A variable that the captured code has changed is a counter, or else a mere temporary."""
        for frozen in list(self._frozen.values()):
            if (now := frozen.look_up()) != frozen.value:
                del self._frozen[frozen.key]
                if now is not _MISSING and (counted_at := _where_counted(frozen)) is not None:
                    self._counters[frozen.key] = frozen, counted_at
        for key, (counter, _) in list(self._counters.items()):
            if counter.name.keys and counter.look_up() is _MISSING and not counter.is_in_a_frame:  # Its object is gone.
                del self._counters[key]
        self._passed_floats.clear()

    def check(self, replay: int, *, thorough: bool) -> None:
        """Call it before each replay."""
        if not thorough:
            return
        if replay > 1:
            for frozen, counted_at in self._counters.values():
                message = (
                    f"{frozen.name.text} was {frozen.value!r} in the capture, and the graph keeps that. The code "
                    "counts it up, but a replay runs no Python, so every replay uses the same value."
                )
                related = [("changed", counted_at), ("replayed", stack.here())]
                self._findings.add("frozen_value", frozen.site, message, frozen.remedy, certain=False, related=related)
            self._counters.clear()
        for frozen in list(self._frozen.values()):
            now = frozen.look_up()
            if now is not _MISSING and now != frozen.value and now == now:  # The last test leaves NaN out.
                del self._frozen[frozen.key]
                if not self._history.is_selector(frozen.key):
                    self._report_change(frozen, now)

    def _report_change(self, frozen: _FrozenNumber, now: object) -> None:
        changes = _where_changed(frozen, frozen.files + _running_files())
        if frozen.optimizer is not None and (scheduled_at := self._history.scheduled_at.get(frozen.optimizer)):
            changes = [scheduled_at]
        role = "changed" if len(changes) == 1 else "perhaps changed"
        self._findings.add(
            "frozen_value",
            frozen.site,
            f"{frozen.name.text} was {_spelt(frozen.value)} in the capture, and is {_spelt(now)} at a replay. "
            "The graph keeps the old value.",
            frozen.remedy,
            certain=frozen.is_setting and not _is_set_by_its_own_module(frozen),
            related=[*((role, site) for site in changes[:3]), ("replayed", stack.here())],
        )


def _may_name_numbers(frame: FrameType) -> bool:
    """torch's own modules hold settings too, such as the `p` of a dropout."""
    is_forward = frame.f_code.co_name == "forward" and stack.module_of(frame).startswith("torch.nn.modules.")
    return is_forward or stack.is_users(frame)


def _running_files() -> tuple[str, ...]:
    return tuple(dict.fromkeys(frame.f_code.co_filename for frame in stack.outwards() if stack.is_users(frame)))


def _is_number(value: object) -> bool:
    return issubclass(type(value), (int, float))


def _follow(root: object, keys: tuple[str | int, ...]) -> list[object]:
    """The objects along a name. It runs none of their code, so a property is as good as missing."""
    objects = [root]
    for key in keys:
        objects.append(_member(objects[-1], key))
    return objects


def _member(holder: Any, key: str | int) -> object:
    kind = type(holder)
    if issubclass(kind, dict) and dict.__contains__(holder, key):
        return dict.__getitem__(holder, key)
    if isinstance(key, int):
        return holder[key] if kind in (list, tuple) and key < len(holder) else _MISSING
    if issubclass(kind, torch.Tensor):
        return _MISSING
    for table in _attribute_tables(holder):
        if key in table:
            return table[key]
    return _MISSING


def _attribute_tables(holder: Any) -> Iterator[Any]:
    if type(holder).__dictoffset__:
        yield (own := object.__getattribute__(holder, "__dict__"))
        if issubclass(type(holder), torch.nn.Module) and own:
            yield runtime.children(holder)
    yield from map(vars, type(holder).__mro__)


def _way_back(
    frame: FrameType, name: VariableName, objects: list[object], *, is_local: bool
) -> tuple[Hashable, Callable[[], object]]:
    """What tells this variable from others, and how to look it up later without keeping any tensor alive."""
    for depth in reversed(range(len(name.keys))):
        holder, keys = objects[depth], name.keys[depth:]
        if type(holder).__weakrefoffset__:
            reference = weakref.ref(holder)
            return (id(holder), keys), lambda: _number_at(reference(), keys)  # noqa: B023
        if _holds_only_plain_values(holder):
            return (id(holder), keys), lambda: _number_at(holder, keys)  # noqa: B023
    if not is_local:
        namespace = frame.f_globals
        return (id(namespace), name), lambda: _number_at(namespace.get(name.root), name.keys)
    code, identity = frame.f_code, id(frame)

    def look_up() -> object:
        """Only a function that both captures and replays still has the variable."""
        running = next((each for each in stack.outwards() if each.f_code is code and id(each) == identity), None)
        return _MISSING if running is None else _number_at(stack.local_variables(running).get(name.root), name.keys)

    return (code, name), look_up


def _holds_only_plain_values(holder: object) -> bool:
    contents = vars(holder) if type(holder) is SimpleNamespace else holder
    values = contents.values() if type(contents) is dict else contents if type(contents) is list else [contents]
    return all(value is None or type(value) in (bool, int, float, str) for value in values)


def _number_at(root: object, keys: tuple[str | int, ...]) -> object:
    value = _follow(root, keys)[-1]
    return value if _is_number(value) else _MISSING


class _GpuTensor(NamedTuple):
    """A setting that lives on the GPU. The graph follows its value, so only its address matters."""

    address: int


def _setting(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return _GpuTensor(value.data_ptr()) if value.is_cuda else value.item() if value.numel() == 1 else _MISSING
    if isinstance(value, tuple | list):
        parts = tuple(map(_setting, value))
        return _MISSING if _MISSING in parts else parts
    return value if _is_number(value) and not isinstance(value, bool) else _MISSING


def _setting_look_up(reference: weakref.ref[torch.optim.Optimizer], index: int, setting: str) -> Callable[[], object]:
    def look_up() -> object:
        groups = getattr(reference(), "param_groups", ())
        return _setting(groups[index].get(setting)) if index < len(groups) else _MISSING

    return look_up


def _spelt(value: object) -> str:
    if isinstance(value, _GpuTensor):
        return f"the GPU tensor at {value.address:#x}"
    return f"{value:.12g}" if isinstance(value, float) else repr(value)


def _where_counted(frozen: _FrozenNumber) -> Site | None:
    """The line that counts it up, unless the same function also starts it afresh."""
    for file in frozen.files if frozen.name.root else ():
        source = source_file(file)
        for counting in (each for each in source.assignments(frozen.name) if each.counts):
            beside = source.in_same_function(counting.site.line, counting.target)
            if counting.function is None or all(each.counts for each in beside if each.always_runs):
                return counting.site
    return None


def _is_set_by_its_own_module(frozen: _FrozenNumber) -> bool:
    """Then it may follow from the inputs, as a scale that depends on their length, and the graph's value be right."""
    assignments = (each for file in frozen.files for each in source_file(file).assignments(frozen.name))
    in_methods = (each.function for each in assignments if each.target.root == "self" and each.function)
    return frozen.optimizer is None and any(function.name != "__init__" for function in in_methods)


def _where_changed(frozen: _FrozenNumber, files: tuple[str, ...]) -> list[Site]:
    """The assignments in the running files, less those that give it its first value."""
    found = []
    for file in dict.fromkeys(files) if frozen.name.root else ():
        assignments = source_file(file).assignments(frozen.name)
        if not frozen.name.keys and assignments and not assignments[0].counts:
            assignments = assignments[1:]
        found += [each.site for each in assignments if each.function is None or each.function.name != "__init__"]
    return found
