"""Attributes by which Dynamo treats a function specially. Setting them needs no torch and costs nothing per call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def traced_as(function: Any) -> Callable[[F], F]:
    """Dynamo traces the decorated function wherever compiled code calls `function`."""

    def mark(stand_in: F) -> F:
        function._torchdynamo_inline = stand_in
        return stand_in

    return mark


def constant_when_traced(function: F) -> F:
    """Dynamo runs the function while it traces, and leaves it out of the compiled code."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
