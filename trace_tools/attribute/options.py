"""The choices that change which path an event gets, and the names that they leave out of every path."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

from trace_tools.attribute.steps.engines import is_engine_range
from trace_tools.model.op_info import is_bookkeeping
from trace_tools.model.paths import matcher

Backward = Literal["forward", "launch"]


class Options(NamedTuple):
    #: Patterns of names to leave out of every path.
    hide: tuple[str, ...] = ()
    #: Whether a backward kernel goes under its forward code, or under the labels around `backward()`.
    backward: Backward = "forward"
    #: Whether `nn.Module: ` events are labels. None: only where labels were borrowed, so that both sides agree.
    modules: bool | None = None
    #: Whether the ranges that vLLM and SGLang put around each step mark steps, and so are no labels.
    engine_steps: bool = True
    #: Whether to add inferred blocks where kernels with no finer labels repeat.
    repeats: bool = False
    #: Whether the result is for people, who have no use for a path per kernel in a very long series of blocks.
    auto: bool = False
    #: The name of the range, op or kernel that marks steps, if the user chose one.
    step_label: str | None = None
    #: Patterns of libraries' NVTX domains whose ranges are labels too, in a Nsight Systems trace.
    nvtx_domains: tuple[str, ...] = ()


def hidden_names(options: Options) -> Callable[[str], bool]:
    """A test for the names that `--hide` matches, torch's own bookkeeping ranges and engines' steps."""
    by_user = matcher(options.hide)

    @functools.cache
    def is_hidden(name: str) -> bool:
        return by_user(name) or is_bookkeeping(name) or options.engine_steps and is_engine_range(name)

    return is_hidden
