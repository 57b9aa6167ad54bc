"""Ops that run on the CPU during a capture. They run once, and no replay repeats them."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from graphlabel._check.report import Findings, Site
from graphlabel._torch_private.checking import OpTraits

#: They only turn Python's numbers into a tensor, as in `x * torch.tensor(0.5)`.
_SPELL_A_CONSTANT = frozenset(
    {"lift_fresh", "lift_fresh_copy", "scalar_tensor", "full", "zeros", "ones", "fill_", "zero_"}
    | {"_to_copy", "clone", "copy_", "_pin_memory"}
)


class _Computation(NamedTuple):
    """The first op behind a CPU tensor."""

    name: str
    site: Site
    #: It would not give the same on every run of the code.
    varies: bool


#: A copy from the GPU, which has been reported as a wait. What is computed from it needs no hint of its own.
_MADE_UP = _Computation("", Site("", 0), varies=True)


class CpuWatch:
    """A chain of CPU ops gets one hint, at its start. If it only has constants, it must reach a kernel to get that."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        #: By the storages that the capture has made. None is for a plain constant.
        self._origins: weakref.WeakKeyDictionary[Any, _Computation | None] = weakref.WeakKeyDictionary()
        #: What to report, and where its result was first used.
        self._worth_a_hint: dict[_Computation, Site | None] = {}

    def is_from_before(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() not in self._origins

    def note_made_up(self, tensor: torch.Tensor) -> None:
        self._origins[tensor.untyped_storage()] = _MADE_UP

    def note_op(self, op: OpTraits, inputs: list[torch.Tensor], results: list[torch.Tensor], site: Site) -> None:
        if not op.launches:
            if not inputs or op.name == "lift_fresh" or "empty" in op.name:
                self._origins.update({result.untyped_storage(): None for result in results})
            return
        read = inputs if op.reads_arguments else []
        earlier = [origin for tensor in read if (origin := self._origins.get(tensor.untyped_storage()))]
        origin = max(earlier, key=lambda each: each.varies, default=None)
        varies = op.is_random or any(map(self.is_from_before, read))
        if varies and not (origin and origin.varies):
            origin = _Computation(op.name, site, varies=True)
            self._worth_a_hint.setdefault(origin, None)
        elif origin is None and op.name not in _SPELL_A_CONSTANT:
            origin = _Computation(op.name, site, varies=False)
        self._origins.update({result.untyped_storage(): origin for result in results})

    def note_used(self, tensor: torch.Tensor, site: Site, *, is_in_kernel: bool) -> None:
        origin = self._origins.get(tensor.untyped_storage())
        if origin is None or origin is _MADE_UP:
            return
        if (origin.varies or is_in_kernel) and self._worth_a_hint.get(origin) is None:
            self._worth_a_hint[origin] = site

    def finish(self) -> None:
        for origin, used_at in self._worth_a_hint.items():
            message = f"The op {origin.name} ran on the CPU, once. No replay repeats it"
            message += ", so the graph keeps the value that it had in the capture." if used_at else "."
            remedy = (
                'Compute it on the GPU, with device="cuda" and tensors that live there, or do it before each replay. '
                "If it is meant to be a constant, nothing is wrong."
            )
            self._findings.add("cpu_op", origin.site, message, remedy, certain=False, related=[("used", used_at)])
        self._origins.clear()
