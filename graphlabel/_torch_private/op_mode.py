"""Watches ops through a dispatch mode. It needs no compiler, but a few ops pick other kernels under any such mode."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

#: Before this, a dispatch mode fails the guards of compiled code.
DYNAMO_IGNORES_MODES = hasattr(TorchDispatchMode, "ignore_compile_internals")

_stack: Any = torch._C


class OpMode(TorchDispatchMode):
    """Calls back as `op_observer` does, from `start` to `stop`.

    Entering a mode in the usual way would make Dynamo run compiled functions eagerly.
    """

    supports_higher_order_operators = True

    def __init__(self, started: Callable[[str, bytes], object], ended: Callable[[Any, bytes], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._started, self._ended = started, ended

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, result = kwargs or {}, ()
        # The dispatcher leaves out the arguments that have their default, while a call is described by position.
        later = func._schema.arguments[len(args) :] if hasattr(func, "_schema") else ()
        inputs = (*args, *(kwargs.get(argument.name, argument.default_value) for argument in later))
        call = self._started(func.name().partition(".")[0], _described(inputs))
        try:
            return (result := func(*args, **kwargs))
        finally:
            if call is not None:
                self._ended(call, _described(result if isinstance(result, tuple) else (result,)))

    def start(self) -> None:
        _stack._push_on_torch_dispatch_stack(self)

    def stop(self) -> bool:
        """Takes this mode out, also from under those that were entered after it. False if it was not there."""
        modes = [_stack._get_dispatch_stack_at(index) for index in range(_stack._len_torch_dispatch_stack())]
        if self in modes:
            above = modes[modes.index(self) + 1 :]
            for _ in range(len(above) + 1):
                _stack._pop_torch_dispatch_stack(None)
            for mode in above:
                _stack._push_on_torch_dispatch_stack(mode)
        return self in modes


def _described(values: Iterable[Any]) -> bytes:
    return json.dumps(list(map(_argument, values))).encode()


def _argument(value: Any) -> dict[str, Any]:
    """The fields of the label map's `Argument`."""
    if isinstance(value, torch.Tensor):
        shape = [] if value.is_nested else list(map(int, value.shape))
        has_strides = value.layout == torch.strided and not value.is_nested
        strides = list(map(int, value.stride())) if has_strides else None
        return {"shape": shape, "strides": strides, "dtype": str(value.dtype).removeprefix("torch.")}
    if isinstance(value, list | tuple):
        if any(isinstance(item, torch.Tensor) for item in value):
            return {"tensors": list(map(_argument, value))}
        return {"value": str(list(value))}
    return {"value": str(value)} if isinstance(value, int | float) else {}
