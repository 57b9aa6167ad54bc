"""The names that are left out of every path."""

from __future__ import annotations

import functools
from collections.abc import Callable

from trace_tools.attribute.options import Options
from trace_tools.attribute.steps.engines import is_engine_range
from trace_tools.model.op_info import is_bookkeeping
from trace_tools.model.paths import matcher


def hidden_names(options: Options) -> Callable[[str], bool]:
    """A test for the names that `--hide` matches, torch's own bookkeeping ranges and engines' steps."""
    by_user = matcher(options.hide)

    @functools.cache
    def is_hidden(name: str) -> bool:
        return by_user(name) or is_bookkeeping(name) or options.engine_steps and is_engine_range(name)

    return is_hidden
