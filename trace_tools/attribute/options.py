"""The choices that change which path an event gets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Backward = Literal["forward", "launch"]


@dataclass(frozen=True)
class Options:
    #: Patterns of names to leave out of every path.
    hide: tuple[str, ...] = ()
    #: Whether a backward kernel goes under its forward code, or under the labels around `backward()`.
    backward: Backward = "forward"
    #: Whether `nn.Module: ` events are labels. None: only where labels were borrowed, so that both sides agree.
    modules: bool | None = None
